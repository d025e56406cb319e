"""Precision and recall of the sound classes that captions name, against those that their references name."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from recipe.dataset import read_rows


class SoundCounts(NamedTuple):
    predicted: int  # named by the caption
    correct: int  # predicted, and a reference names it or a `close_to` sound
    expected: int  # named by most references
    recalled: int  # expected and predicted


class SoundLexicon:
    """A table with the columns `sound`, `pattern` and `close_to` (sounds, separated by spaces)."""

    def __init__(self, path: Path) -> None:
        self._rows = {row["sound"]: row for row in read_rows(path)}

    def _find_sounds(self, text: str) -> set[str]:
        return {sound for sound, row in self._rows.items() if re.search(row["pattern"], text.lower())}

    def count_sounds(self, caption: str, references: Sequence[str]) -> SoundCounts:
        predicted = self._find_sounds(caption)
        votes = Counter(sound for reference in references for sound in self._find_sounds(reference))
        expected = {sound for sound, count in votes.items() if count > len(references) / 2}
        correct = [sound for sound in predicted if votes.keys() & {sound, *self._rows[sound]["close_to"].split()}]
        return SoundCounts(len(predicted), len(correct), len(expected), len(expected & predicted))

    def score_captions(self, captions: Sequence[str], references: Sequence[Sequence[str]]) -> tuple[float, float]:
        """Return the precision and the recall over all captions."""
        total = SoundCounts(*map(sum, zip(*map(self.count_sounds, captions, references, strict=True), strict=True)))
        return total.correct / max(total.predicted, 1), total.recalled / max(total.expected, 1)
