"""The edge encoder's source head: a probability for each source at each step and for the clip, and its time span."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import KerasTensor, layers, ops

from audiocaption_tf.models.config import ModelConfig
from audiocaption_tf.models.conv_encoder import STEP_SECONDS
from audiocaption_tf.models.latent import SLOT_COUNT
from audiocaption_tf.models.streaming_state import StateRegistry, Tensors
from audiocaption_tf.models.tensor_ops import encode_one_hot

HALF_WIDTH = math.sqrt(3)  # of a uniform span, in standard deviations
MAX_SECONDS = 30.0  # a longer duration gives the same latent
CONFIDENCE_ODDS = 3.0  # that a source with a score of 0.5 is present, in validation recordings
EVENT_THRESHOLD = 0.7  # the detector's default for a source without a calibrated one
PRIOR_LOGIT = -5.0
PRIOR_STEPS = 0.5  # discounts a source that is probable at a single step


def _build_classifier(x: KerasTensor, config: ModelConfig, name: str) -> KerasTensor:
    hidden = layers.Dense(config.source_units, "relu", name=f"{name}_hidden")(x)
    initializer = keras.initializers.Constant(PRIOR_LOGIT)
    return layers.Dense(len(config.sources), bias_initializer=initializer, name=f"{name}_logits")(hidden)


def compute_step_logits(steps: KerasTensor, config: ModelConfig) -> KerasTensor:
    """Map step vectors `(batch, n, step_units)` to the logit `(batch, n, sources)` that each source is active."""
    return _build_classifier(steps, config, "step_source")


def compute_embedding_logits(embedding: KerasTensor, config: ModelConfig) -> KerasTensor:
    """Map unit-length embeddings `(batch, encoder_units)` to the logit `(batch, sources)` that each source occurs."""
    return _build_classifier(embedding * math.sqrt(config.encoder_units), config, "clip_source")


def accumulate_sources(probabilities: KerasTensor, timestamps: KerasTensor, registry: StateRegistry) -> Tensors:
    """Return `source_moments` `(batch, 4, sources)`: the sums of p, p², p² t and p² t² over the steps.

    `probabilities` `(batch, n, sources)` is 0 on padding. Squaring it keeps a low, constant p out of the time span.
    """
    weights, timestamps = ops.square(probabilities), timestamps - STEP_SECONDS / 2
    terms = ops.concatenate([probabilities, weights, weights * timestamps, weights * ops.square(timestamps)], axis=-1)
    moments = ops.reshape(ops.sum(terms, axis=1), (-1, 4, probabilities.shape[-1]))
    return {"source_moments": registry.accumulate_sum("source_moments", moments)}


def compute_clip_probabilities(embedding_logits: KerasTensor, moments: KerasTensor) -> KerasTensor:
    """Return the probability `(batch, sources)` that each source occurs, from the embedding and from the steps."""
    by_embedding = ops.sigmoid(embedding_logits)
    by_steps = moments[:, 1] / (moments[:, 0] + PRIOR_STEPS)  # the mean of p, weighted by p
    # The embedding dilutes a source that fills only part of the clip, so confident steps count for more than half.
    return (by_embedding + by_steps) / 2.0 + (1.0 - by_embedding) * ops.square(by_steps) / 4.0


@keras.saving.register_keras_serializable("audiocaption")
class SourceSlots(layers.Layer):
    """Selects the `SLOT_COUNT` best sources of a clip, with the fields of `SLOT_FIELDS`. It applies no threshold.

    `kinds` holds pairs of the index of a source and the index of a more general one. A general source scores only the
    probability that its most probable kind leaves unexplained.
    """

    def __init__(self, kinds: Sequence[Sequence[int]] = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.kinds = tuple(map(tuple, kinds))

    def call(self, probabilities: KerasTensor, moments: KerasTensor, seconds: KerasTensor) -> Tensors:
        """Return `scores` `(batch, sources)` and `slots` `(batch, SLOT_COUNT, len(SLOT_FIELDS))`."""
        scores = self._subtract_kinds(probabilities)
        top_scores, indices = ops.top_k(scores, SLOT_COUNT)
        one_hot = encode_one_hot(indices, scores.shape[-1])
        weight, time_sum, square_sum = ops.unstack(ops.matmul(one_hot, ops.transpose(moments[:, 1:], (0, 2, 1))), 3, -1)
        center = time_sum / (weight + 1e-12)
        half_span = HALF_WIDTH * ops.sqrt(ops.relu(square_sum / (weight + 1e-12) - ops.square(center)) + 0.01)
        start, end = ((center + sign * half_span) / (seconds + 1e-3) for sign in (-1.0, 1.0))
        fields = [ops.cast(indices, "float32"), top_scores, start, end, compute_log_seconds(2.0 * half_span)]
        return {"scores": scores, "slots": ops.stack(fields, axis=-1)}

    def _subtract_kinds(self, probabilities: KerasTensor) -> KerasTensor:
        if not self.kinds:
            return probabilities
        is_kind = np.zeros((probabilities.shape[-1],) * 2, np.float32)
        is_kind[*np.transpose(self.kinds)[::-1]] = 1
        general_indices = np.flatnonzero(is_kind.any(axis=1))
        best_kind = ops.max(ops.expand_dims(probabilities, 1) * is_kind[general_indices], axis=-1)
        return ops.relu(probabilities - ops.matmul(best_kind, np.eye(len(is_kind), dtype=np.float32)[general_indices]))


def compute_confidence(scores: KerasTensor) -> KerasTensor:
    """Return the probability `(batch, 1)` that the best source is present, by Platt scaling of its score."""
    best = ops.max(scores, axis=-1, keepdims=True)
    weight = CONFIDENCE_ODDS * ops.square(best)
    return weight / (weight + ops.square(1.0 - best))


def compute_log_seconds(seconds: KerasTensor) -> KerasTensor:
    return ops.log(ops.clip(seconds, 0.1, MAX_SECONDS))
