"""Serves a site from memory on 127.0.0.1. No request reaches the disk."""

import contextlib
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import PurePosixPath
from urllib.parse import unquote

from audiocaption_tf.errors import UsageError

HOST = "127.0.0.1"
# Not from `mimetypes`: on Windows it reads the registry, where .js is often text/plain, which browsers reject.
CONTENT_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".css": "text/css",
    ".js": "text/javascript",
    ".json": "application/json",
    ".wasm": "application/wasm",
}


def create_server(site: dict[str, bytes], port: int) -> ThreadingHTTPServer:
    """Return a bound server, not yet serving, for the result of `build_site`. A `port` of 0 selects a free one."""

    class SiteRequestHandler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            # Prevents DNS rebinding, by which another site could read the model.
            if self.headers.get("Host", "").partition(":")[0].lower() not in (HOST, "localhost"):
                return self.send_error(HTTPStatus.FORBIDDEN)
            name = unquote(self.path.partition("?")[0]).removeprefix("/") or "index.html"
            if name not in site:
                return self.send_error(HTTPStatus.NOT_FOUND)
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", CONTENT_TYPES.get(PurePosixPath(name).suffix, "application/octet-stream"))
            self.send_header("Content-Length", str(len(site[name])))
            self.send_header("Cache-Control", "no-store")  # the next run may serve another model
            self.send_header("X-Content-Type-Options", "nosniff")
            self.end_headers()
            self.wfile.write(site[name])
            return None

        def handle(self) -> None:
            with contextlib.suppress(ConnectionError):  # a tab was closed or reloaded
                super().handle()

        def log_message(self, format: str, *args: object) -> None:
            pass

    try:
        return ThreadingHTTPServer((HOST, port), SiteRequestHandler)
    except (OSError, OverflowError) as error:
        raise UsageError(f"cannot listen on port {port} ({error}): choose another with --port") from error
