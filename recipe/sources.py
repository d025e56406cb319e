"""The sources that the bundled model can name.

`sources.csv`, which is model-labelled, has a row for each: its general source (`kind_of`), its ESC-50 category, its
AudioSet classes, a pattern for the `labels` of other recordings, and a pattern for its `mentions` in captions.
"""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from recipe.dataset import read_rows

ROWS = read_rows(Path(__file__).with_name("sources.csv"))
NAMES = tuple(row["name"] for row in ROWS)
INDICES = {name: index for index, name in enumerate(NAMES)}
# Pairs of the indices of a subtype and of its general source, as in `ModelConfig.kinds`.
KINDS = tuple((index, INDICES[row["kind_of"]]) for index, row in enumerate(ROWS) if row["kind_of"])
GENERAL = {NAMES[subtype]: NAMES[general] for subtype, general in KINDS}
VOICES = ("man speaking", "woman speaking", "child speaking")


def find_patterns(column: str, texts: Sequence[str]) -> np.ndarray:
    """Return `(texts, sources)`: 1 + the offset at which a source's pattern in `column` first matches, or else 0."""
    searches = [re.compile(row[column] or "(?!)").search for row in ROWS]
    offsets = {
        text: np.array([(match.start() + 1 if (match := search(text)) else 0) for search in searches], np.int16)
        for text in {text.lower() for text in texts}
    }
    return np.stack([offsets[text.lower()] for text in texts])


def map_classes(scores: np.ndarray, class_names: Sequence[str]) -> np.ndarray:
    """Map non-negative AudioSet scores `(..., classes)` to their maximum for each source `(..., sources)`."""
    columns = [np.flatnonzero(np.isin(class_names, row["audioset"].split("|"))) for row in ROWS]
    return np.stack([scores[..., indices].max(axis=-1, initial=0) for indices in columns], axis=-1)


def propagate_to_general(scores: np.ndarray) -> np.ndarray:
    """Return `scores` `(..., sources)` with each general source raised to the maximum of its subtypes."""
    scores = scores.copy()
    for subtype, general in KINDS:
        scores[..., general] = np.maximum(scores[..., general], scores[..., subtype])
    return scores
