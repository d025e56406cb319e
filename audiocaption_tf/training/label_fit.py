"""Fits the weights of a `LabelHead` to labeled recordings, and cross-validates them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from audiocaption_tf.data.labels import BACKGROUND
from audiocaption_tf.evaluation.classification import Prediction
from audiocaption_tf.models.config import ModelConfig
from audiocaption_tf.models.label_head import LabelHead
from audiocaption_tf.models.latent import SLOT_INDEX_COLUMNS, SLOT_SCORE_COLUMNS
from audiocaption_tf.training.bundle import Negatives
from audiocaption_tf.training.classifier import (
    FittedClassifier,
    LabeledVectors,
    OperatingPoint,
    fit_classifier,
    predict_classes,
)
from audiocaption_tf.training.label_cache import EncodedRecording

CLIP_OPERATING_POINT = OperatingPoint(
    negative_odds=0.5, min_threshold=0.3, false_positive_rate=0.03, min_label_rate=0.002
)
STEP_OPERATING_POINT = OperatingPoint(
    negative_odds=10.0, min_threshold=0.7, false_positive_rate=0.002, min_label_rate=0.0004
)
FULL_ALIAS_SCORE = 0.02  # a bundled source with this mean score on a label's clips is replaced entirely


@dataclass(frozen=True)
class LabelFit:
    clip_classifier: FittedClassifier
    step_classifier: FittedClassifier
    source_scores: np.ndarray  # (labels, sources): the bundled model's mean scores on each label's clips
    predictions: list[Prediction]  # cross-validated, for variant 0 of each segment

    def assign_weights(self, head: LabelHead) -> None:
        head.clip_classifier.set_weights(list(self.clip_classifier.weights))
        head.step_classifier.set_weights(list(self.step_classifier.weights))
        is_same_name = np.equal.outer(head.model_config.labels, head.model_config.sources)
        head.aliases.assign(np.minimum(self.source_scores / FULL_ALIAS_SCORE + is_same_name, 1.0))


def fit_labels(
    config: ModelConfig, recordings: Sequence[EncodedRecording], labels: Sequence[str], negatives: Negatives, seed: int
) -> LabelFit:
    """Fit the clip classifier and the step classifier. `labels` has a label or `BACKGROUND` for each recording."""
    class_names, layout, label_count = [*config.labels, BACKGROUND], config.latent_layout, len(config.labels)
    classes = np.array([class_names.index(label) for label in labels])
    latents = LabeledVectors.from_recordings([recording.latents for recording in recordings], classes)
    steps = LabeledVectors.from_recordings([recording.steps for recording in recordings], classes)
    embeddings = latents._replace(vectors=latents.vectors[:, layout.embedding])
    clip_classifier = fit_classifier(embeddings, negatives.embeddings, label_count, CLIP_OPERATING_POINT, seed)
    step_classifier = fit_classifier(steps, negatives.steps, label_count, STEP_OPERATING_POINT, seed)

    slots, score_sums = latents.vectors[:, layout.slots], np.zeros((len(class_names), len(config.sources)), np.float32)
    source_indices = slots[:, SLOT_INDEX_COLUMNS].astype(int)
    np.add.at(score_sums, (latents.classes[:, None], source_indices), slots[:, SLOT_SCORE_COLUMNS])
    source_scores = score_sums[:-1] / np.bincount(latents.classes)[:label_count, None]

    variant_count = recordings[0].latents.shape[1]
    probabilities = clip_classifier.example_probabilities[::variant_count]
    is_validated = np.isfinite(probabilities[:, 0])
    probabilities, expected_classes = probabilities[is_validated], latents.classes[::variant_count][is_validated]
    predicted_classes = predict_classes(probabilities, clip_classifier.weights.thresholds)
    predictions = [
        Prediction(class_names[expected], class_names[actual], float(row.max()) if actual < label_count else None)
        for expected, actual, row in zip(expected_classes, predicted_classes, probabilities, strict=True)
    ]
    return LabelFit(clip_classifier, step_classifier, source_scores, predictions)
