"""Thresholds scores into the discrete part of the latent: up to three sources in order of time, and attributes."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import KerasTensor, ops

from audiocaption_tf.models.source_head import HALF_WIDTH
from audiocaption_tf.models.streaming_state import Tensors
from audiocaption_tf.models.temporal_encoder import apply_group_softmax
from audiocaption_tf.models.tensor_ops import encode_one_hot

SLOT_COUNT = 3
SLOT_FLAGS = ("best", "follows", "brief", "lasting", "throughout", "early", "midway", "late")
CANDIDATE_COUNT = 5
MAX_PRESENCE_STEPS = 10.0  # without a limit, every source would score high in a long recording
SHORT_CLIP_SECONDS = 4.0  # in a shorter clip, each step has a higher weight


@keras.saving.register_keras_serializable("audiocaption")
class SlotSelector(keras.layers.Layer):
    """Maps pooled source sums, attribute logits and the duration to `slots`, `flags`, `sources` and `confidence`.

    `slots` is `(batch, SLOT_COUNT, sources + len(SLOT_FLAGS))`: one-hot sources in order of time, then rows of zeros.
    `flags` are the thresholded attributes. The weights were set by calibration, not by gradient descent.

    Args:
        group_sizes: The number of attributes in each group. The first attribute is silence, which excludes all else.
        kinds: Pairs of a source and a more general one, which is selected when its kinds are probable only in sum.
        speech_source_count: How many of the first sources are speech.
        has_priors: Whether `call` also takes the two results of `source_prior`. They apply unless a source is certain.
    """

    def __init__(
        self,
        group_sizes: Sequence[int],
        kinds: Sequence[Sequence[int]] = (),
        speech_source_count: int = 0,
        has_priors: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.group_sizes, self.kinds = tuple(group_sizes), tuple(map(tuple, kinds))
        self.speech_source_count = speech_source_count

        def add_constant(name: str, values: list[float]) -> keras.Variable:
            return self.add_weight((len(values),), keras.initializers.Constant(values), name=name, trainable=False)

        # The coefficients of a source's logit, of its log presence, and of 1.
        self.calibration = add_constant("calibration", [1.0, 0.0, 0.0])
        # For the best source, for another with an interval of its own, and for one that overlaps a better source.
        self.source_thresholds = add_constant("source_thresholds", [0.3, 0.4, 0.6])
        self.attribute_thresholds = add_constant("attribute_thresholds", [0.5] * sum(group_sizes))
        if has_priors:  # the two priors' weights, and the logit at which those are halved
            self.prior_weights = add_constant("prior_weights", [0.0] * 3)

    def call(
        self, sums: KerasTensor, attribute_logits: KerasTensor, seconds: KerasTensor, *priors: KerasTensor
    ) -> Tensors:
        probabilities = apply_group_softmax(attribute_logits, self.group_sizes)
        attributes = _is_greater(probabilities, self.attribute_thresholds)
        is_audible = 1.0 - attributes[:, :1]
        step_weight = ops.sqrt(SHORT_CLIP_SECONDS / ops.clip(seconds, 0.5, SHORT_CLIP_SECONDS))
        presence = ops.log(ops.minimum(sums[:, 2] * step_weight, MAX_PRESENCE_STEPS) + 0.3)
        logit_weight, presence_weight, offset = (self.calibration[index] for index in range(3))
        logits = sums[:, 1] / (sums[:, 0] + 1e-9) * logit_weight + presence * presence_weight + offset
        if priors:
            best_logit = ops.max(logits[:, self.speech_source_count :], axis=-1, keepdims=True)
            prior = priors[0] * self.prior_weights[0] + priors[1] * self.prior_weights[1]
            logits += prior * ops.sigmoid(self.prior_weights[2] - best_logit)
        scores, moments = self._merge_kinds(ops.sigmoid(logits) * is_audible, sums[:, 2:])
        best_score = ops.max(scores, axis=-1, keepdims=True)
        silence_confidence = probabilities[:, :1] * attributes[:, :1]
        return {
            "slots": self._select_slots(scores, moments, ops.expand_dims(seconds, 1)),
            # Saved graphs refer to these outputs by their alphabetical order.
            "flags": ops.concatenate([attributes[:, :1], attributes[:, 1:] * is_audible], axis=-1),
            "sources": scores,
            "confidence": best_score * _is_greater(best_score, self.source_thresholds[0]) + silence_confidence,
        }

    def _merge_kinds(self, scores: KerasTensor, moments: KerasTensor) -> tuple[KerasTensor, KerasTensor]:
        for general in sorted({general for _, general in self.kinds}):
            is_general = np.eye(scores.shape[-1], dtype=np.float32)[general]
            kind_indices = [kind for kind, parent in self.kinds if parent == general]
            is_kind = np.isin(range(len(is_general)), kind_indices).astype(np.float32)
            is_ambiguous = _is_greater(self.source_thresholds[1], ops.max(scores * is_kind, axis=-1, keepdims=True))
            log_absent = ops.sum(ops.log(1.0001 - scores) * (is_kind + is_general), axis=-1, keepdims=True)
            scores = scores * (1.0 - is_general) + is_general * ops.relu(1.0 - ops.exp(log_absent)) * is_ambiguous
            moments = moments + is_general * ops.sum(moments * is_kind, axis=-1, keepdims=True)
        return scores, moments

    def _select_slots(self, scores: KerasTensor, moments: KerasTensor, seconds: KerasTensor) -> KerasTensor:
        candidates = _select_top(scores, CANDIDATE_COUNT)
        fields = ops.matmul(candidates, _transpose(ops.concatenate([scores[:, None], moments], axis=1)))
        score, weight, time_sum, square_sum = ops.split(fields, 4, axis=-1)
        center = time_sum / (weight + 1e-9)
        deviation = ops.sqrt(ops.relu(square_sum / (weight + 1e-9) - ops.square(center)) + 0.01)

        # A weak candidate that overlaps a better one is probably another name for the same sound.
        is_better = np.tri(CANDIDATE_COUNT, k=-1, dtype=np.float32)
        overlaps = _is_greater(deviation + _transpose(deviation), ops.abs(center - _transpose(center)))
        speech_mask = (np.arange(candidates.shape[-1]) < self.speech_source_count).astype(np.float32)
        is_speech = ops.sum(candidates * speech_mask, -1, keepdims=True)
        competes = overlaps * is_better * (1.0 - _transpose(is_speech) * (1.0 - is_speech))
        best, separate, overlapping = (self.source_thresholds[index] for index in range(3))
        threshold = best + (separate - best) * is_better[:, :1]
        threshold += (overlapping - separate) * ops.max(competes, axis=-1, keepdims=True)
        is_selected = _is_greater(score, threshold)
        better_count = ops.sum(_transpose(is_selected) * is_better, axis=-1, keepdims=True)
        is_selected *= _is_greater(SLOT_COUNT - 0.5, better_count)

        order = _select_top((is_selected * 1e4 - center)[..., 0], SLOT_COUNT)
        fields = ops.matmul(order, ops.concatenate([is_selected, center, deviation], -1))
        is_selected, center, deviation = ops.split(fields, 3, axis=-1)
        flags = [order[..., :1], *_compute_timing_flags(center, deviation, seconds)]
        return ops.concatenate([ops.matmul(order, candidates), *flags], axis=-1) * is_selected


def _compute_timing_flags(center: KerasTensor, deviation: KerasTensor, seconds: KerasTensor) -> list[KerasTensor]:
    """Return `SLOT_FLAGS[1:]`, each `(batch, SLOT_COUNT, 1)`, from each slot's mean time and its deviation."""
    previous_end = ops.concatenate([center[:, :1] + 1e4, (center + deviation)[:, :-1]], axis=1)
    start, end = center - HALF_WIDTH * deviation, center + HALF_WIDTH * deviation
    is_long_clip = _is_greater(seconds, 3.0)
    spans_middle = _is_greater(end, 0.45 * seconds) * _is_greater(0.55 * seconds, start)
    is_central = _is_greater(0.12 * seconds, ops.abs(center - 0.5 * seconds)) * _is_greater(0.15 * seconds, deviation)
    return [
        _is_greater(center - deviation, previous_end),
        _is_greater(1.1, end - start) * is_long_clip,
        _is_greater(end - start, 2.0) * _is_greater(ops.minimum(0.6 * seconds, 5.5), end - start),
        _is_greater(end - start, 0.8 * seconds) * is_long_clip,
        _is_greater(0.45 * seconds, end) * is_long_clip,
        is_central * spans_middle * is_long_clip,
        _is_greater(start, 0.55 * seconds) * is_long_clip,
    ]


def _is_greater(first: KerasTensor, second: KerasTensor) -> KerasTensor:
    return ops.cast(ops.greater(first, second), "float32")


def _transpose(matrices: KerasTensor) -> KerasTensor:
    return ops.transpose(matrices, (0, 2, 1))


def _select_top(values: KerasTensor, count: int) -> KerasTensor:
    """Return one-hot rows `(batch, count, n)` for the largest of `values` `(batch, n)`, largest first."""
    return encode_one_hot(ops.top_k(values, count)[1], values.shape[-1])
