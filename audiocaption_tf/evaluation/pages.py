"""Self-contained HTML pages: each embeds its style, script, audio and figures, and may fetch nothing."""

from importlib.resources import read_text
from typing import IO

from audiocaption_tf.web.rendering import load_template

_PACKAGE = "audiocaption_tf.evaluation"


def write_page(file: IO[bytes], name: str, **context: object) -> None:
    """Stream `templates/{name}.html`, with the script `static/{name}.js`, to `file` as UTF-8."""
    style, script = (read_text(_PACKAGE, "static", asset, encoding="utf-8") for asset in ("page.css", f"{name}.js"))
    load_template(_PACKAGE, f"{name}.html").stream(context, style=style, script=script).dump(file, "utf-8", "replace")
