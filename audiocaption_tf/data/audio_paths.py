"""Resolve the file names in a caption table to audio files."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from audiocaption_tf.runtime.directories import AUDIO_SUFFIXES


def normalize_filename(name: str) -> str:
    """Return `name` in NFC, case-folded and without surrounding whitespace."""
    return unicodedata.normalize("NFC", name).strip().casefold()


def list_audiocaps_stems(youtube_id: str, start: int) -> list[str]:
    """Return the stems that download scripts give to a 10 s clip from second `start`, most specific first."""
    end = start + 10
    suffixes = [
        f"_{start}",
        f"_{start}_{end}",
        f"_{start * 1000}_{end * 1000}",
        f"_{start}.000_{end}.000",
        f"_{start:06}",
    ]
    return [f"{prefix}{youtube_id}{suffix}" for suffix in [*suffixes, ""] for prefix in ("", "Y")]


class AudioPathResolver:
    """Resolves names under `directory`. All spellings of one recording's name give the same absolute path."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory.resolve()
        self._paths_by_name: dict[str, Path] = {}
        self._listings: dict[Path, dict[str, list[Path]]] = {}
        self._paths_by_stem: dict[str, Path] | None = None

    def resolve_path(self, name: str) -> Path:
        """Return the exact match, else the only match after `normalize_filename`, with or without audio suffix."""
        if name not in self._paths_by_name:
            path = self.directory
            parts = Path(name.replace("\\", "/")).parts
            for depth, part in enumerate(parts, 1):
                path = self._resolve_child(path, part)
                if depth < len(parts):
                    path = path.resolve()
            self._paths_by_name[name] = path
        return self._paths_by_name[name]

    def find_by_stem(self, stems: Iterable[str]) -> Path | None:
        """Return the first recording, at any depth, with one of `stems`. Case-sensitive, as YouTube ids are."""
        if self._paths_by_stem is None:
            files = sorted(self.directory.rglob("*"), reverse=True)
            self._paths_by_stem = {file.stem: file for file in files if file.suffix.lower() in AUDIO_SUFFIXES}
        return next((self._paths_by_stem[stem] for stem in stems if stem in self._paths_by_stem), None)

    def _resolve_child(self, directory: Path, name: str) -> Path:
        if directory not in self._listings:
            listing = self._listings.setdefault(directory, defaultdict(list))
            for file in _list_directory(directory):
                listing[normalize_filename(file.name)].append(file)
                if file.suffix.lower() in AUDIO_SUFFIXES:
                    listing[normalize_filename(file.stem)].append(file)
        matches = self._listings[directory].get(normalize_filename(name), [])
        if directory / name in matches:
            return directory / name
        return matches[0] if len(matches) == 1 else directory / name.strip()


def _list_directory(directory: Path) -> list[Path]:
    try:
        return list(directory.iterdir())
    except OSError:
        return []
