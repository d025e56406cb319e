"""The page that `evaluate --report` writes: the scores, the charts, and every clip, worst first."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from audiocaption_tf.errors import AudioError
from audiocaption_tf.evaluation.charts import render_confusion_chart, render_specificity_chart
from audiocaption_tf.evaluation.classification import build_class_table, list_class_notes
from audiocaption_tf.evaluation.clips import EvaluationClip
from audiocaption_tf.evaluation.label_scores import LabelEvaluation
from audiocaption_tf.evaluation.mp3 import encode_mp3_uri
from audiocaption_tf.evaluation.pages import write_page
from audiocaption_tf.evaluation.parallel import map_in_threads
from audiocaption_tf.evaluation.summary import CaptionEvaluation
from audiocaption_tf.evaluation.tables import build_conditions_table, build_scores_table, format_headline
from audiocaption_tf.files import OutputType, open_output

TITLE = "Caption evaluation"
REPORT = OutputType("an evaluation report", f"<title>{TITLE}</title>".encode())


def write_report(
    path: Path,
    summary: Mapping[str, Any],
    clips: Sequence[EvaluationClip],
    texts: Mapping[str, Sequence[str]],
    evaluation: CaptionEvaluation | None,
    labels: LabelEvaluation | None,
) -> None:
    """Write the report with each recording embedded. It names files without their directories.

    Args:
        path: The HTML file to write.
        summary: The JSON of `audiocaption evaluate`.
        clips: The clips to list.
        texts: A caption for each of `clips`, by condition name.
        evaluation: The scores of the clips that have references, if any do.
        labels: The predictions for the clips that have a label, if any do.
    """
    predictions = labels.predictions if labels else {}
    captioned_indices = [index for index, clip in enumerate(clips) if clip.references]
    score_pairs = zip(evaluation.scores.cider_d, evaluation.scores.rouge_l, strict=True) if evaluation else ()
    scores = dict(zip(captioned_indices, score_pairs, strict=True))

    def build_entry(index: int) -> dict[str, object]:
        clip = clips[index]
        try:
            # From level 7, LAME omits noise shaping, which is half of the encoding time.
            audio_uri = encode_mp3_uri(clip.file, sample_rate=24000, bit_rate=32_000, compression_level="7")
        except AudioError:  # predictions are scored without their audio
            audio_uri = None
        return {
            "clip": clip,
            "audio_uri": audio_uri,
            "file_exists": clip.file.is_file(),
            "captions": {name: captions[index] for name, captions in texts.items()},
            "scores": scores.get(index),
            "prediction": predictions.get(index),
        }

    def get_sort_key(index: int) -> tuple[bool, tuple[float, ...]]:
        return index not in predictions or predictions[index].is_correct, scores.get(index, ())

    chart = render_specificity_chart(evaluation.specificities) if evaluation and evaluation.specificities else b""
    with open_output(path, REPORT) as file:
        write_page(
            file,
            "report",
            title=TITLE,
            summary=summary,
            headline=format_headline(summary),
            scores_table=evaluation and build_scores_table(summary),
            conditions_table=evaluation and build_conditions_table(summary),
            specificity_svg=base64.b64encode(chart).decode(),
            class_table=labels and build_class_table(labels.summary),
            class_notes=labels and list_class_notes(labels.summary),
            confusion_svg=labels and base64.b64encode(render_confusion_chart(labels.summary)).decode(),
            entries=map_in_threads(build_entry, sorted(range(len(clips)), key=get_sort_key), "Encoding audio"),
        )
