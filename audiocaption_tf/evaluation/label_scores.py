"""A model's classification of labeled clips, including the classes that it was not fine-tuned on."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from audiocaption_tf.data.labels import BACKGROUND, resolve_labels
from audiocaption_tf.data.tokenizer import tokenize
from audiocaption_tf.evaluation.classification import Prediction, find_named_label, summarize_classes
from audiocaption_tf.evaluation.clips import EvaluationClip
from audiocaption_tf.evaluation.vocabulary import read_vocabulary
from audiocaption_tf.runtime.caption import Caption
from audiocaption_tf.runtime.model import Model, get_bundled_path


@dataclass(frozen=True)
class LabelEvaluation:
    """`summary` is the JSON under the key `labels`. `predictions` has an entry for each labeled clip, by its index."""

    summary: dict[str, Any]
    predictions: dict[int, Prediction]


def find_known_labels(model: Model, clips: Sequence[EvaluationClip]) -> dict[str, str]:
    """Map each label of `clips` that `model` can output to its class: a source, or else words of the vocabulary."""
    classes = resolve_labels((clip.label for clip in clips if clip.label), model.sources)
    if model.sources:
        return {label: name for label, name in classes.items() if name in (*model.sources, BACKGROUND)}
    known_words = {word.lower() for word in read_vocabulary(model).words}
    return {
        label: name
        for label, name in classes.items()
        if name == BACKGROUND or known_words.issuperset(tokenize(name.replace("_", " ").lower(), model.language))
    }


def evaluate_labels(
    model: Model,
    clips: Sequence[EvaluationClip],
    captions: Sequence[Caption],
    known_labels: Mapping[str, str],
    caption_clips: Callable[[Path, Sequence[EvaluationClip]], Sequence[Caption]],
) -> LabelEvaluation:
    """Compare the class of each caption with its clip's label.

    Args:
        model: The model under test.
        clips: Those without a label are ignored.
        captions: The caption that `model` gives each of `clips`.
        known_labels: From `find_known_labels`. Any other label counts as `BACKGROUND`.
        caption_clips: Runs the model at a path on some clips. It is used for the comparison with the bundled model.
    """
    thresholds: Mapping[str, float] = model.metadata.get("labels", {})  # of the fine-tuned classes
    classes = {*thresholds, *known_labels.values()} - {BACKGROUND}
    predictions = {}
    for index, (clip, caption) in enumerate(zip(clips, captions, strict=True)):
        if clip.label:
            actual = _classify_caption(model, caption, classes)
            confidence = None if actual == BACKGROUND else caption.confidence
            predictions[index] = Prediction(known_labels.get(clip.label, BACKGROUND), actual, confidence)
    summary = summarize_classes(list(predictions.values()), classes, thresholds)
    negative_indices = [index for index in predictions if thresholds and predictions[index].expected not in thresholds]
    if negative_indices:
        false_positive_rate = fmean(predictions[index].actual in thresholds for index in negative_indices)
        summary["other_sounds"] = {"clips": len(negative_indices), "rate": false_positive_rate}
    if indices := [index for index in negative_indices if predictions[index].expected != BACKGROUND]:
        bundled_model, bundled_classes = Model(get_bundled_path(model.language)), classes - thresholds.keys()
        bundled_captions = caption_clips(bundled_model.path, [clips[index] for index in indices])
        summary["bundled_sounds"] = {
            "clips": len(indices),
            "accuracy": fmean(predictions[index].is_correct for index in indices),
            "bundled_accuracy": fmean(
                _classify_caption(bundled_model, caption, bundled_classes) == predictions[index].expected
                for index, caption in zip(indices, bundled_captions, strict=True)
            ),
        }
    return LabelEvaluation(summary, predictions)


def _classify_caption(model: Model, caption: Caption, classes: Collection[str]) -> str:
    """Return the best source of `caption`, or its parent, that is in `classes`; or else `BACKGROUND`."""
    if not model.sources:
        return find_named_label(caption.text, classes, model.language)
    parents: Mapping[str, str] = model.metadata.get("kinds", {})
    names = (name for source in caption.sources for name in (source.name, parents.get(source.name, "")))
    return next((name for name in names if name in classes), BACKGROUND)
