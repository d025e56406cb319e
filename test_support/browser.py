"""Headless Chromium and Firefox for the tests and the benchmarks. Neither can resolve a host name.

Playwright drives the system's Firefox over WebDriver BiDi, where `grant_permissions` has no microphone and
`expect_download` misses `<a download>`: use `download_file`. `set_input_files` takes no directory there: use
`choose_directory`.
"""

import base64
import importlib.util
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from test_support.virtual_microphone import VirtualMicrophone

EXECUTABLES = {"chromium": "chromium", "firefox": "firefox-esr"}
TIMEOUT_MS = 90_000
POLL_INTERVAL_MS = 50
# Each browser grants the microphone without a prompt, and feeds it a synthetic tone.
LAUNCH_OPTIONS: dict[str, dict[str, Any]] = {
    "chromium": {
        "args": [
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--no-proxy-server",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--disable-quic",
            "--disable-gpu",
            "--no-first-run",
            "--use-fake-device-for-media-stream",
            "--use-fake-ui-for-media-stream",
        ]
    },
    "firefox": {
        "channel": "moz-firefox",
        "firefox_user_prefs": {
            "network.dns.disabled": True,
            "network.proxy.type": 0,
            "media.navigator.permission.disabled": True,
            "media.navigator.streams.fake": True,
            # Reuse one content process, since starting each one costs CPU time.
            "dom.ipc.processPrelaunch.enabled": False,
            "dom.ipc.keepProcessesAlive.web": 1,
            "dom.ipc.processCount": 1,
            "fission.autostart": False,
        },
    },
}

_download_directories: dict[Any, Path] = {}


def find_missing_dependency(name: str) -> str | None:
    """Return a package or program that `launch_browser(name)` needs and that is not installed, or None."""
    if not importlib.util.find_spec("playwright"):
        return "playwright"
    return next((program for program in (EXECUTABLES[name], "pulseaudio") if not shutil.which(program)), None)


@contextmanager
def launch_browser(name: str) -> Iterator[Any]:
    """Yield a Playwright `Browser` for a key of `EXECUTABLES`. Only one may be open at a time."""
    if dependency := find_missing_dependency(name):
        raise RuntimeError(f"{dependency} is not installed: install the dev extra and run .ci/system")
    from playwright.sync_api import sync_playwright

    # Without an output device, Firefox fails media playback and never starts an AudioContext.
    with (
        closing(VirtualMicrophone(48000)) as audio_server,
        tempfile.TemporaryDirectory() as directory,
        sync_playwright() as playwright,
    ):
        options: dict[str, Any] = {"executable_path": shutil.which(EXECUTABLES[name]), "env": audio_server.env}
        with closing(playwright[name].launch(downloads_path=directory, **options | LAUNCH_OPTIONS[name])) as browser:
            _download_directories[browser] = Path(directory)
            yield browser


def download_file(page: Any, trigger: Callable[[], object]) -> bytes:
    """Call `trigger`, and return the content of the non-empty file that it makes `page` download."""
    directory = _download_directories[page.context.browser]
    existing_paths = set(directory.iterdir())
    trigger()
    for _ in range(TIMEOUT_MS // POLL_INTERVAL_MS):
        match list(set(directory.iterdir()) - existing_paths):
            case [path] if path.suffix not in (".part", ".crdownload") and not path.name.startswith("."):
                if content := path.read_bytes():  # Firefox first creates an empty placeholder
                    return content
        page.wait_for_timeout(POLL_INTERVAL_MS)
    raise TimeoutError(f"no download completed in {TIMEOUT_MS} ms")


def choose_directory(page: Any, selector: str, directory: Path) -> None:
    """Select `directory` in an `<input webkitdirectory>`. In Firefox, a script mocks its `files`."""
    if page.context.browser.browser_type.name == "chromium":
        page.set_input_files(selector, directory)
        return
    contents = {
        path.relative_to(directory.parent).as_posix(): base64.b64encode(path.read_bytes()).decode()
        for path in directory.rglob("*")
        if path.is_file()
    }
    set_files = """(input, contents) => {
      const transfer = new DataTransfer();
      for (const [path, content] of Object.entries(contents)) {
        const file = new File([Uint8Array.fromBase64(content)], path.split("/").at(-1));
        transfer.items.add(Object.defineProperty(file, "webkitRelativePath", { value: path }));
      }
      input.files = transfer.files;
      input.dispatchEvent(new Event("change"));
    }"""
    page.eval_on_selector(selector, set_files, contents)


@contextmanager
def open_page(browser: Any, **options: Any) -> Iterator[Any]:
    """Yield a `Page` with its own storage (`options` go to `new_context`). Raises for any uncaught script error."""
    errors: list[Exception] = []
    with browser.new_context(**options) as context:
        context.set_default_timeout(TIMEOUT_MS)
        context.on("weberror", lambda event: errors.append(event.error))
        yield context.new_page()
    if errors:
        raise RuntimeError(f"the page had uncaught errors: {errors}")
