"""Fits the gate of a `Fallback`: a classifier that separates the sounds of a caption table from all others."""

from collections.abc import Sequence

import numpy as np

from audiocaption_tf.models.config import ModelConfig
from audiocaption_tf.training.batches import CaptionedClip
from audiocaption_tf.training.bundle import Negatives
from audiocaption_tf.training.classifier import FittedClassifier, LabeledVectors, OperatingPoint, fit_classifier
from audiocaption_tf.training.corpus import MAX_LABELS

GATE_OPERATING_POINT = OperatingPoint(
    negative_odds=1.0, min_threshold=0.0, false_positive_rate=0.05, min_label_rate=0.05
)
MIN_RECALL = 0.9  # cross-validated; it overrides the false positive rate, so a diverse corpus accepts nearly all sounds
MIN_CLIPS_PER_CLASS = 3  # on average, for clips with equal captions to form classes, which separate better than one


def fit_gate(config: ModelConfig, clips: Sequence[CaptionedClip], negatives: Negatives, seed: int) -> FittedClassifier:
    """Return a classifier of cached latents. Its probabilities and threshold are for the sum over its classes."""
    caption_sets, classes = np.unique([repr(sorted(clip.captions)) for clip in clips], return_inverse=True)
    if len(caption_sets) > min(len(clips) / MIN_CLIPS_PER_CLASS, MAX_LABELS):
        classes = np.zeros_like(classes)
    embeddings = [clip.features.load_variants()[:, config.latent_layout.embedding].copy() for clip in clips]
    examples, class_count = LabeledVectors.from_recordings(embeddings, classes), int(classes.max()) + 1
    weights, *probabilities = fit_classifier(examples, negatives.embeddings, class_count, GATE_OPERATING_POINT, seed)
    positive_scores, negative_scores = (array.sum(axis=-1, keepdims=True) for array in probabilities)
    threshold = np.quantile(negative_scores, 1 - GATE_OPERATING_POINT.false_positive_rate)
    if np.isfinite(positive_scores).any():
        threshold = min(threshold, np.nanquantile(positive_scores, 1 - MIN_RECALL))
    weights = weights._replace(thresholds=np.array([threshold], np.float32))
    return FittedClassifier(weights, positive_scores, negative_scores)
