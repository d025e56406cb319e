"""Class labels: their spelling, their words in a caption, and directories that are named after them."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

from audiocaption_tf.data.tokenizer import is_word, tokenize
from audiocaption_tf.errors import AudioWarning, DataError, emit_warning
from audiocaption_tf.runtime.directories import AUDIO_SUFFIXES, find_audio_files

BACKGROUND = "background"  # the class that must not trigger any other
BACKGROUND_KEYS = (BACKGROUND, "background noise")
SPLIT_NAMES = frozenset({"train", "training", "test", "testing", "val", "valid", "validation", "dev", "eval"})
MAX_LABEL_CHARACTERS = 60


def normalize_label(label: str) -> str:
    """Return the key under which spellings are equal: `Door_Slam` is `door slam`."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", label).casefold()).strip()


def resolve_labels(labels: Iterable[str], sources: Iterable[str] = ()) -> dict[str, str]:
    """Map each spelling in `labels` to one name: that of the same source in `sources`, or else the first spelling."""
    names = {normalize_label(name): name for name in sources} | dict.fromkeys(BACKGROUND_KEYS, BACKGROUND)
    return {label: names.setdefault(normalize_label(label), label) for label in labels}


def find_label_error(label: str) -> str | None:
    """Return why `label` cannot name a source, or None."""
    if not is_word(label) or not label.isprintable():
        return f"the label {label!r} must have a letter or a digit, and only printable characters"
    if re.search('[,;|"]', label):
        return f'the label {label!r} contains , ; | or ", but a recording takes one label'
    if len(label) > MAX_LABEL_CHARACTERS:
        return f"the label has more than {MAX_LABEL_CHARACTERS} characters"
    return None


def build_label_phrase(label: str, language: str) -> list[str]:
    """Return the tokens of the noun phrase for `label`. The English one suits singular, plural and mass nouns."""
    text = label.replace("_", " ").strip()
    if language == "ja":
        return tokenize(text, language) + ([] if text.endswith(("音", "声")) else ["の", "音"])
    words = [word.lower() if word.istitle() and len(word) > 1 else word for word in text.split()]
    return tokenize(" ".join(["the", *words[words[0] in ("the", "a", "an") and len(words) > 1 :]]), language)


def build_label_caption(label: str, language: str) -> list[str]:
    """Return the tokens of the shortest training caption for a recording that has only `label`."""
    return build_label_phrase(label, language) + (["が", "聞こえる"] if language == "ja" else ["can", "be", "heard"])


def iter_class_files(directory: Path) -> Iterator[tuple[Path, str]]:
    """Yield each recording under `directory` with the name of its top-level directory, or "" if it is in none."""
    subdirectories = [
        path for path in sorted(directory.iterdir()) if path.is_dir() and not path.name.startswith((".", "__MACOSX"))
    ]
    if splits := [path for path in subdirectories if path.name.lower() in SPLIT_NAMES and _has_subdirectory(path)]:
        raise DataError(f"{directory} contains splits, not classes; name one of: {', '.join(map(str, splits))}")
    for path in subdirectories:
        if not (files := find_audio_files(path)):
            emit_warning(AudioWarning(f"{path} contains no recordings, so it is not a class"))
        yield from ((file, path.name) for file in files)
    yield from ((path, "") for path in sorted(directory.glob("[!.]*")) if path.suffix.lower() in AUDIO_SUFFIXES)


def _has_subdirectory(directory: Path) -> bool:
    return any(path.is_dir() and not path.name.startswith(".") for path in directory.iterdir())
