"""The page as a set of static files: its own, the models, and LiteRT.js unless that comes from a CDN."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from audiocaption_tf.errors import UsageError
from audiocaption_tf.files import PARTIAL_PREFIX
from audiocaption_tf.runtime import embedding
from audiocaption_tf.runtime.directories import AUDIO_SUFFIXES
from audiocaption_tf.runtime.model import Model
from audiocaption_tf.search import analysis, keywords, ranking
from audiocaption_tf.web.rendering import load_template

LITERT_JS_VERSION = "2.5.3"
CDN_URL = "https://cdn.jsdelivr.net/npm"
# The files that the page loads from each npm package. Browsers without relaxed SIMD use the compat build.
PACKAGE_FILES = {
    "@litertjs/core": [
        "dist/index.js",
        *(
            f"wasm/litert_wasm_{build}.{suffix}"
            for build in ("internal", "compat_internal")
            for suffix in ("js", "wasm")
        ),
    ],
    "@litertjs/wasm-utils": ["dist/index.js"],
}
INSTALL_COMMAND = "npm install --prefix . " + " ".join(f"{package}@{LITERT_JS_VERSION}" for package in PACKAGE_FILES)
STATIC_DIRECTORY = Path(__file__).with_name("static")


class _NpmManifest(msgspec.Struct):
    version: str


def build_site(models: Sequence[Model], runtime_directory: Path | None = None) -> dict[str, bytes]:
    """Return every file of the page, by its relative URL.

    Args:
        models: One for each language. The first is the default, and is at the root of the site.
        runtime_directory: A directory in which npm has installed LiteRT.js, or `None` for the CDN.
    """
    site = {path.name: path.read_bytes() for path in STATIC_DIRECTORY.iterdir()}
    prefixes = {model.language: f"{model.language}/" if index else "" for index, model in enumerate(models)}
    site["models.json"] = json.dumps(prefixes).encode()
    for model in models:
        site[f"{prefixes[model.language]}metadata.json"] = json.dumps(model.metadata).encode()
        site[f"{prefixes[model.language]}model.tflite"] = model.path.read_bytes()
    if any(map(embedding.has_embedding_output, models)):
        site["search/text.tflite"] = embedding.TEXT_ENCODER_PATH.read_bytes()
        site["search/settings.json"] = json.dumps(_build_search_settings()).encode()
    if runtime_directory:
        for package, names in PACKAGE_FILES.items():
            directory = _find_package(runtime_directory, package)
            site |= {f"{package}@{LITERT_JS_VERSION}/{name}": (directory / name).read_bytes() for name in names}
    site["index.html"] = _render_index(models[0].language, uses_cdn=not runtime_directory).encode()
    return site


def write_site(site: dict[str, bytes], directory: Path) -> None:
    """Write the files into a new or empty directory, for any static host. A failed write leaves it empty."""
    if directory.exists() and any(directory.iterdir()):
        raise UsageError(f"{directory} is not empty: pass a new directory to --out")
    directory.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=directory) as staging_directory:
        for name, content in site.items():
            Path(staging_directory, name).parent.mkdir(parents=True, exist_ok=True)
            Path(staging_directory, name).write_bytes(content)
        for path in sorted(Path(staging_directory).iterdir(), key=lambda path: path.name == "index.html"):
            path.move_into(directory)


def _build_search_settings() -> dict[str, object]:
    """Return the constants that the page's search shares with `audiocaption search`."""
    return {
        "suffixes": sorted(AUDIO_SUFFIXES),
        "max_clip_seconds": analysis.MAX_CLIP_SECONDS,
        "min_window_seconds": analysis.MIN_WINDOW_SECONDS,
        "max_window_seconds": analysis.MAX_WINDOW_SECONDS,
        "frame_samples": analysis.FRAME_SAMPLES,
        "span_power_ratio": analysis.SPAN_POWER_RATIO,
        "max_text_bytes": embedding.MAX_TEXT_BYTES,
        "min_known_probability": embedding.MIN_KNOWN_PROBABILITY,
        "text_sources": embedding.load_text_model().source_names,
        "stop_words": sorted(keywords.STOP_WORDS),
        "source_weight": ranking.SOURCE_WEIGHT,
        "keyword_weight": ranking.KEYWORD_WEIGHT,
    }


def _find_package(runtime_directory: Path, package: str) -> Path:
    """`runtime_directory` may be where npm was run, its node_modules, or @litertjs or a package within that."""
    runtime_directory = runtime_directory.absolute()
    for modules in (runtime_directory / "node_modules", runtime_directory, *runtime_directory.parents[:2]):
        with suppress(FileNotFoundError, NotADirectoryError, msgspec.DecodeError):
            manifest = msgspec.json.decode((modules / package / "package.json").read_bytes(), type=_NpmManifest)
            if manifest.version == LITERT_JS_VERSION:
                return modules / package
    raise UsageError(
        f"{runtime_directory} has no {package} {LITERT_JS_VERSION}: in that directory, run {INSTALL_COMMAND}"
    )


def _render_index(language: str, *, uses_cdn: bool) -> str:
    """Render index.html, whose policy lets the page request only its own files and those of LiteRT.js."""
    roots = {package: f"{CDN_URL if uses_cdn else '.'}/{package}@{LITERT_JS_VERSION}/" for package in PACKAGE_FILES}
    return load_template("audiocaption_tf.web", "index.html").render(
        language=language,
        import_map={"imports": {package: f"{root}dist/index.js" for package, root in roots.items()}},
        remote_sources=list(roots.values()) if uses_cdn else [],
    )
