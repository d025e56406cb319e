"""`audiocaption serve` without a browser: what it serves, writes and rejects."""

import json
import re
import socket
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from audiocaption_tf.cli import main
from audiocaption_tf.runtime.model import get_bundled_path
from audiocaption_tf.web.site import CDN_URL, INSTALL_COMMAND, LITERT_JS_VERSION, PACKAGE_FILES, write_site
from test_support.clients import REPOSITORY_ROOT, run_server


@pytest.fixture(scope="module")
def request_path():
    def send_request(path, **headers):
        connection = HTTPConnection(urlsplit(url).netloc)
        connection.request("GET", path, headers=headers)
        with connection.getresponse() as response:
            return response.status, response.read()

    with run_server() as url:
        assert urlsplit(url).hostname == "127.0.0.1"
        yield send_request


def test_server_returns_unchanged_models(request_path):
    assert request_path("/model.tflite?again") == (200, get_bundled_path().read_bytes())
    assert request_path("/ja/model.tflite") == (200, get_bundled_path("ja").read_bytes())


def test_model_option_serves_only_that_model(tmp_path):
    assert main(["serve", "--model", str(get_bundled_path("ja")), "--out", str(tmp_path)]) == 0
    assert json.loads((tmp_path / "models.json").read_bytes()) == {"ja": ""}
    assert sorted(tmp_path.rglob("*.tflite")) == [tmp_path / "model.tflite", tmp_path / "search/text.tflite"]


def test_index_references_only_pinned_cdn_urls(request_path):
    urls = re.findall(r"https?://[^\s\";]+", request_path("/")[1].decode())
    roots = tuple(f"{CDN_URL}/{package}@{LITERT_JS_VERSION}/" for package in PACKAGE_FILES)
    assert urls
    assert all(url.startswith(roots) for url in urls)


@pytest.mark.parametrize(
    "path", ["/setup.py", "/../site.py", "/%2e%2e/site.py", f"/{REPOSITORY_ROOT}/setup.py", "/assets/"]
)
def test_server_returns_404_outside_site(request_path, path):
    assert request_path(path)[0] == 404


def test_server_rejects_foreign_host_header(request_path):
    assert request_path("/model.tflite", Host="other.test")[0] == 403
    assert request_path("/model.tflite", Host="localhost:1234")[0] == 200


def test_serve_reports_port_in_use(capsys):
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert main(["serve", "--no-browser", "--port", str(server.getsockname()[1])]) == 1
    assert "--port" in capsys.readouterr().err


def test_out_rejects_nonempty_directory(tmp_path, capsys):
    (tmp_path / "index.html").write_text("existing")
    assert main(["serve", "--out", str(tmp_path)]) == 1
    assert "not empty" in capsys.readouterr().err
    assert (tmp_path / "index.html").read_text() == "existing"


def install_runtime(directory):
    for package, names in PACKAGE_FILES.items():
        for name in [*names, "package.json", "private.txt"]:
            path = directory / "node_modules" / package / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps({"version": LITERT_JS_VERSION}))


@pytest.mark.parametrize("subdirectory", ["", "node_modules", "node_modules/@litertjs", "node_modules/@litertjs/core"])
def test_local_runtime_replaces_cdn(tmp_path, subdirectory):
    install_runtime(tmp_path)
    assert main(["serve", "--runtime", str(tmp_path / subdirectory), "--out", str(tmp_path / "page")]) == 0
    assert "https:" not in (tmp_path / "page/index.html").read_text(encoding="utf-8")
    assert len(list((tmp_path / "page").rglob("*.wasm"))) == 2
    assert not list((tmp_path / "page").rglob("private.txt"))


@pytest.mark.parametrize("manifest", ['{"version": "0.2.1"}', "[]", ""])
def test_invalid_runtime_is_rejected_with_documented_command(tmp_path, capsys, manifest):
    install_runtime(tmp_path)
    (tmp_path / "node_modules/@litertjs/core/package.json").write_text(manifest)
    assert main(["serve", "--runtime", str(tmp_path), "--out", str(tmp_path / "page")]) == 1
    assert INSTALL_COMMAND in capsys.readouterr().err
    assert INSTALL_COMMAND in (REPOSITORY_ROOT / "docs/browser.md").read_text(encoding="utf-8")


def test_failed_write_leaves_output_directory_empty(tmp_path):
    with pytest.raises(OSError):
        write_site({"index.html": b"", "model.tflite": b"", "model.tflite/invalid": b""}, tmp_path)
    assert not list(tmp_path.iterdir())
