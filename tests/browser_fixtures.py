"""Fixtures for the browser tests. A test module imports them; each test that uses one runs in both browsers."""

import pytest

from test_support.browser import EXECUTABLES, find_missing_dependency, launch_browser, open_page


@pytest.fixture(scope="module", name="browser", params=EXECUTABLES)
def browser_fixture(request):
    if dependency := find_missing_dependency(request.param):
        pytest.skip(f"needs {dependency}: install the dev extra and run .ci/system")
    with launch_browser(request.param) as browser:
        yield browser


@pytest.fixture(name="page")
def page_fixture(browser):
    with open_page(browser) as page:
        yield page
