"""Precision, recall, confusions and calibration for labeled clips, as `train` and `evaluate` report them."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from audiocaption_tf.data.labels import BACKGROUND, normalize_label
from audiocaption_tf.data.tokenizer import tokenize
from audiocaption_tf.evaluation.tables import Table, format_list, format_number, format_table

CALIBRATION_BIN_COUNT = 10
MAX_LISTED_CONFUSIONS = 8


class Prediction(NamedTuple):
    """The labeled and the predicted class of one clip. `confidence` is None if `actual` is `BACKGROUND`."""

    expected: str
    actual: str
    confidence: float | None

    @property
    def is_correct(self) -> bool:
        return self.expected == self.actual


def compute_calibration_error(confidences: ArrayLike, is_correct: ArrayLike) -> float:
    """Return the expected calibration error: the mean gap between confidence and accuracy, in equal-width bins.

    Args:
        confidences: `(clips,)`, from 0 to 1.
        is_correct: `(clips,)` booleans.
    """
    confidences = np.asarray(confidences, float)
    bins = np.minimum(confidences * CALIBRATION_BIN_COUNT, CALIBRATION_BIN_COUNT - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidences - np.asarray(is_correct, float))).sum() / len(confidences))


def find_named_label(text: str, labels: Collection[str], language: str) -> str:
    """Return the longest of `labels` whose words `text` contains, or `BACKGROUND`. For a model without sources."""

    def normalize_phrase(phrase: str) -> str:
        return normalize_label(" ".join(tokenize(phrase, language)))

    padded_text = f" {normalize_phrase(text)} "
    matching_labels = [label for label in labels if f" {normalize_phrase(label)} " in padded_text]
    return max(sorted(matching_labels), key=len, default=BACKGROUND)


def summarize_classes(
    predictions: Sequence[Prediction], labels: Collection[str], thresholds: Mapping[str, float]
) -> dict[str, Any]:
    """Return the JSON summary that docs/evaluation.md specifies under the key `labels`.

    Args:
        predictions: One for each clip.
        labels: Classes that get a row even if no prediction has them.
        thresholds: The decision threshold, from 0 to 1, of each class that has one.
    """
    pair_counts = Counter((expected, actual) for expected, actual, _ in predictions)
    names = [*sorted({*labels, *(name for pair in pair_counts for name in pair)} - {BACKGROUND}), BACKGROUND]
    confusion = np.array([[pair_counts[expected, actual] for actual in names] for expected in names])
    outcomes = [(clip.confidence, clip.is_correct) for clip in predictions if clip.confidence is not None]

    def compute_fraction(count: int, total: int) -> float | None:
        return float(count / total) if total else None

    return {
        "clips": len(predictions),
        "accuracy": compute_fraction(confusion.trace(), len(predictions)),
        "calibration_error": compute_calibration_error(*zip(*outcomes, strict=True)) if outcomes else None,
        "classes": [
            {
                "label": name,
                "clips": int(confusion[index].sum()),
                "precision": compute_fraction(confusion[index, index], confusion[:, index].sum()),
                "recall": compute_fraction(confusion[index, index], confusion[index].sum()),
                "threshold": thresholds.get(name),
            }
            for index, name in enumerate(names)
        ],
        "confusion": confusion.tolist(),
    }


def format_percent(fraction: float | None) -> str:
    return format_number(None) if fraction is None else f"{fraction:.1%}"


def build_class_table(summary: Mapping[str, Any]) -> Table:
    """Tabulate the result of `summarize_classes`. `BACKGROUND` is omitted if it has no clips."""
    return [["Class", "Clips", "Precision", "Recall", "Threshold"]] + [
        [
            row["label"],
            str(row["clips"]),
            format_percent(row["precision"]),
            format_percent(row["recall"]),
            format_number(row["threshold"], 2),
        ]
        for row in summary["classes"]
        if row["clips"] or row["label"] != BACKGROUND
    ]


def list_class_notes(summary: Mapping[str, Any]) -> list[str]:
    """Return the lines under the table: the overall figures, the most frequent confusions and the other sounds."""
    names, confusion = [row["label"] for row in summary["classes"]], np.array(summary["confusion"])
    np.fill_diagonal(confusion, 0)
    cells = sorted(np.argwhere(confusion).tolist(), key=lambda cell: -confusion[*cell])
    confusions = [f"{names[row]} as {names[column]} ({confusion[row, column]})" for row, column in cells]
    notes = [
        f"Accuracy: {format_percent(summary['accuracy'])} of {summary['clips']} clips",
        f"Calibration error: {format_number(summary['calibration_error'], 3)}",
        f"Confusions: {format_list(confusions, MAX_LISTED_CONFUSIONS) or 'none'}",
    ]
    if other := summary.get("other_sounds"):
        notes.append(f"Other sounds given a new name: {format_percent(other['rate'])} of {other['clips']} clips")
    if bundled := summary.get("bundled_sounds"):
        notes.append(
            f"Bundled sounds named correctly: {format_percent(bundled['accuracy'])} of {bundled['clips']} clips; "
            f"by the bundled model, {format_percent(bundled['bundled_accuracy'])}"
        )
    return notes


def format_class_report(summary: Mapping[str, Any]) -> str:
    return "\n".join([format_table(build_class_table(summary)), "", *list_class_notes(summary)])
