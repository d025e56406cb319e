"""Tests whether a caption names the source of an ESC-50 clip, with the regular expressions in `esc50/words.csv`."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from recipe.dataset import list_esc50_clips, read_rows


class CategoryClip(NamedTuple):
    file: Path
    category: str
    pattern: str  # matches a lower-case English caption that names the category


def read_patterns(data_directory: Path, language: str = "en") -> dict[str, str]:
    """Return the regular expression of each category."""
    column = "pattern" if language == "en" else "pattern_ja"
    return {row["category"]: row[column] for row in read_rows(data_directory / "esc50/words.csv")}


def find_pattern(pattern: str, caption: str) -> re.Match[str] | None:
    """Return the first match of `pattern` in the lower-case `caption`."""
    return re.search(pattern, caption.lower())


def list_clips(data_directory: Path, *, validation: bool) -> list[CategoryClip]:
    """Return the clips that `list_esc50_clips` selects, with absolute paths."""
    patterns_by_category = read_patterns(data_directory)
    recordings = list_esc50_clips(data_directory.absolute(), validation=validation)
    return [CategoryClip(clip.path, clip.label, patterns_by_category[clip.label]) for clip in recordings]


def compute_match_rate(category_clips: Sequence[CategoryClip], captions: Sequence[str]) -> float:
    """Return the fraction of `captions` that match the pattern of the corresponding clip."""
    pairs = zip(category_clips, captions, strict=True)
    return float(np.mean([bool(find_pattern(clip.pattern, caption)) for clip, caption in pairs]))
