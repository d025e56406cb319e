"""Jinja2 templates, and the hashes by which a Content Security Policy admits an inline script."""

import base64
import hashlib

from jinja2 import Environment, PackageLoader, StrictUndefined, Template


def load_template(package: str, name: str) -> Template:
    """Load `templates/{name}` of `package`, with autoescaping and the filter `hash_script`."""
    environment = Environment(
        loader=PackageLoader(package), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["hash_script"] = _hash_script
    return environment.get_template(name)


def _hash_script(script: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}"
