"""The caption scores that `audiocaption evaluate` reports for one system."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from audiocaption_tf.data.tokenizer import is_word, tokenize
from audiocaption_tf.data.vocabulary import Vocabulary
from audiocaption_tf.evaluation.clips import EvaluationClip
from audiocaption_tf.evaluation.metrics import words
from audiocaption_tf.evaluation.scores import ClipScores, score_leave_one_out, score_systems
from audiocaption_tf.runtime.caption import Caption
from audiocaption_tf.runtime.model import Specificity


@dataclass(frozen=True)
class CaptionEvaluation:
    """The results for the clips that have references.

    Attributes:
        summary: What `--format json` prints.
        scores: Each clip's scores at the first condition.
        specificities: Each clip's actual specificity in nats, by numeric target.
    """

    summary: dict[str, Any]
    scores: ClipScores
    specificities: dict[float, list[float]]


def evaluate_predictions(clips: Sequence[EvaluationClip], predictions: list[str], language: str) -> CaptionEvaluation:
    """Score `predictions`, which has one caption for each of `clips`."""
    summary, scores, _ = _score_texts(clips, [predictions], language)
    return CaptionEvaluation(summary, scores, {})


def evaluate_model(
    clips: Sequence[EvaluationClip],
    captions: Mapping[Specificity, Sequence[Caption]],
    vocabulary: Vocabulary,
    language: str,
) -> CaptionEvaluation:
    """Compute the paper's Tables 3 and 4.

    Args:
        clips: Clips with references.
        captions: One caption for each of `clips`, by target specificity. The first target gives the main scores.
        vocabulary: The model's, for the specificity of the references.
        language: `"en"` or `"ja"`.
    """
    texts = ([caption.text for caption in column] for column in captions.values())
    summary, scores, rows = _score_texts(clips, texts, language)
    specificities = {target: [caption.specificity for caption in column] for target, column in captions.items()}
    summary["conditions"] = [
        {"asked": target, **_summarize_specificities(values), **row}
        for (target, values), row in zip(specificities.items(), rows, strict=True)
    ]
    if summary["human"]:
        references = (text for clip in clips if len(clip.references) > 1 for text in clip.references)
        tokenized = (list(filter(is_word, tokenize(text, language))) for text in references)
        summary["human"] |= _summarize_specificities([vocabulary.compute_specificity(tokens) for tokens in tokenized])
    numeric = {target: values for target, values in specificities.items() if not isinstance(target, str)}
    return CaptionEvaluation(summary, scores, numeric)


def _score_texts(
    clips: Sequence[EvaluationClip], conditions: Iterable[Sequence[str]], language: str
) -> tuple[dict[str, Any], ClipScores, list[dict[str, Any]]]:
    """Return the summary and the clip scores of the first of `conditions`, and a table row for each of them."""
    references = [[words(text, language) for text in clip.references] for clip in clips]
    scores = score_systems(([words(text, language) for text in texts] for texts in conditions), references)
    rows = list(map(_build_row, scores))
    human_scores = score_leave_one_out(references)
    human = {"clips": len(human_scores.cider_d), **_build_row(human_scores)} if human_scores else None
    counts = {"clips": len(references), "references": sum(map(len, references))}
    return {**counts, "language": language, **rows[0], "conditions": [], "human": human}, scores[0], rows


def _build_row(scores: ClipScores) -> dict[str, Any]:
    return {**scores.compute_corpus_scores(), "intervals": scores.compute_intervals()}


def _summarize_specificities(specificities: Sequence[float]) -> dict[str, float]:
    return {"specificity_mean": float(np.mean(specificities)), "specificity_sd": float(np.std(specificities))}
