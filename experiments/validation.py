"""Scores captions of ESC-50's fold 4, as rows of a Markdown table."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from audiocaption_tf.data.table import by_clip, read_table
from audiocaption_tf.evaluation.metrics import words
from audiocaption_tf.evaluation.scores import compute_bleu, score_captions
from recipe import category_patterns

TRAINING_TABLE, VALIDATION_TABLE, RUN_NAME = "train.csv", "fold4.csv", "paper-run"  # in the output directory
TABLE_HEADER = "| Model | c | Specificity | SD | BLEU | Names the source, % |\n|---|---|---|---|---|---|"

type Predictions = Sequence[tuple[str, float]]  # each clip's caption and its specificity in nats


class ValidationSet:
    """The clips of fold 4, and their reference captions in `VALIDATION_TABLE`."""

    def __init__(self, data_directory: Path, output_directory: Path) -> None:
        self.clips = category_patterns.list_clips(data_directory, validation=True)
        rows_by_clip = by_clip(read_table(output_directory / VALIDATION_TABLE))
        self._references = [[words(row.caption) for row in rows] for rows in rows_by_clip.values()]

    def format_row(self, model_name: str, target_specificity: float, runs: Sequence[Predictions]) -> str:
        """Return a row for `TABLE_HEADER`. With several `runs`, a cell is the mean ± half the range."""
        columns = np.array([self._compute_metrics(predictions) for predictions in runs]).T
        cells = [f"{column.mean():.1f}" + f" ± {np.ptp(column) / 2:.1f}" * (len(runs) > 1) for column in columns]
        return f"| {model_name} | {target_specificity or ''} | {' | '.join(cells)} |"

    def _compute_metrics(self, predictions: Predictions) -> list[float]:
        texts, specificities = zip(*predictions, strict=True)
        bleu = compute_bleu(score_captions([words(text) for text in texts], self._references).bleu_counts)
        match_rate = category_patterns.compute_match_rate(self.clips, texts)
        return [np.mean(specificities), np.std(specificities), bleu, 100 * match_rate]
