"""The attribute branch of the edge encoder: count, pitch, glide, envelope and duration.

A network that classifies sources learns to ignore all of these, so a small LSTM tracks level and pitch separately.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import keras
import numpy as np
from keras import KerasTensor, layers, ops

from audiocaption_tf.features.logmel import LogMel
from audiocaption_tf.models.config import ModelConfig
from audiocaption_tf.models.recurrent import apply_streaming_lstm
from audiocaption_tf.models.streaming_state import StateRegistry, Tensors, compute_timestamps, downsample_mask

STEP_FRAMES = 4
STEP_SECONDS = STEP_FRAMES * LogMel.hop_samples / LogMel.sample_rate
BAND_COUNT = LogMel.feature_count
LOW_BAND_COUNT = 24  # inner bands below 1.2 kHz
FRAME_DESCRIPTOR_COUNT = 7
LSTM_UNITS = 64
HEAD_COUNT = 12  # attention heads, each of which weights the steps differently
COUNTER_COUNT = 8  # sums of a per-step probability, of which the first is trained to count onsets
VALUE_COUNT = 16  # learned values that each head averages


@keras.saving.register_keras_serializable("audiocaption")
class FrameDescriptors(layers.Layer):
    """Maps log-mel frames `(batch, 4 n, 64)` to descriptors `(batch, n, 94)`.

    A step has seven values for each of its four frames (level, pitch, and five of spectral shape), then its mean
    spectrum relative to the peak, and the rate at which its low and its high bands shift in frequency.
    """

    def call(self, features: KerasTensor) -> KerasTensor:
        peak = ops.max(features, axis=-1, keepdims=True)
        relative = features - peak
        band_positions = np.linspace(-2, 2, BAND_COUNT, dtype=np.float32)
        powers = np.stack([np.ones(BAND_COUNT, np.float32), band_positions, band_positions**2], axis=1)
        sharp, broad = (ops.matmul(ops.exp(relative * sharpness), powers) for sharpness in (12.0, 3.0))
        means = ops.concatenate([sharp[..., 1:] / sharp[..., :1], broad[..., 1:] / broad[..., :1]], axis=-1)
        frames = ops.concatenate([(peak - 1.5) * 3.0, means, ops.log(sharp[..., :1]), ops.log(broad[..., :1])], axis=-1)

        batch_size = ops.shape(features)[0]
        steps = ops.reshape(ops.maximum(relative, -1.0), (batch_size, -1, STEP_FRAMES * BAND_COUNT))
        spectra = [steps[..., index * BAND_COUNT : (index + 1) * BAND_COUNT] for index in range(STEP_FRAMES)]
        first_half, second_half = spectra[0] + spectra[1], spectra[2] + spectra[3]
        spectrum = (first_half + second_half) / STEP_FRAMES
        # One-dimensional optical flow: the change over time, regressed on the slope over frequency.
        slope = spectrum[..., 2:] - spectrum[..., :-2]
        weighted_slope = slope * ops.exp(4.0 * spectrum[..., 1:-1])
        band_groups = np.eye(2, dtype=np.float32).repeat([LOW_BAND_COUNT, BAND_COUNT - 2 - LOW_BAND_COUNT], axis=0)
        covariance = ops.matmul(weighted_slope * (first_half - second_half)[..., 1:-1], band_groups)
        shift = covariance / (ops.matmul(weighted_slope * slope, band_groups) + 0.03)
        frames = ops.reshape(frames, (batch_size, -1, STEP_FRAMES * FRAME_DESCRIPTOR_COUNT))
        return ops.concatenate([frames, spectrum * 2.0 + 1.0, ops.tanh(shift * 3.0) * 2.0], axis=-1)

    def compute_output_shape(self, shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return (shape[0], shape[1] and shape[1] // STEP_FRAMES, STEP_FRAMES * FRAME_DESCRIPTOR_COUNT + BAND_COUNT + 2)


def accumulate_attributes(
    features: KerasTensor, mask: KerasTensor, registry: StateRegistry, elapsed_seconds: KerasTensor | float = 0.0
) -> tuple[Tensors, KerasTensor]:
    """Return the states that `compute_attribute_logits` reads, and the counters' logits `(batch, n, COUNTER_COUNT)`.

    Args:
        features: Log-mel frames `(batch, 4 n, 64)`.
        mask: `(batch, 4 n)`, 0 on padding.
        elapsed_seconds: The duration `(batch, 1, 1)` of the audio before `features`.
    """
    descriptors, step_mask = FrameDescriptors()(features), downsample_mask(mask, STEP_FRAMES)
    seconds = compute_timestamps(step_mask, STEP_SECONDS, elapsed_seconds)
    last_frame = (STEP_FRAMES - 1) * FRAME_DESCRIPTOR_COUNT
    level, pitch = (descriptors[..., index : index + 1] for index in (last_frame, last_frame + 1))
    inputs = layers.Dense(LSTM_UNITS, "relu", name="attribute_input")(descriptors)
    outputs = apply_streaming_lstm(
        ops.concatenate([inputs, level, pitch], axis=-1), registry, LSTM_UNITS, "attribute_lstm"
    )

    # Each head accumulates the weighted sums that a regression of level and pitch on time needs.
    learned = layers.Dense(HEAD_COUNT + COUNTER_COUNT + VALUE_COUNT, name="attribute_output")(outputs)
    level_gains = np.linspace(0, 3, HEAD_COUNT, dtype=np.float32)
    weights = ops.exp(4.0 * ops.tanh(learned[..., :HEAD_COUNT]) + level * level_gains) * step_mask
    counter_logits = learned[..., HEAD_COUNT : HEAD_COUNT + COUNTER_COUNT]
    values = ops.tanh(learned[..., HEAD_COUNT + COUNTER_COUNT :])
    variables = ops.concatenate([seconds, level, pitch], axis=-1)
    terms = ops.concatenate(
        [step_mask, variables, variables * seconds, ops.square(level), ops.square(pitch), values], axis=-1
    )
    sums = {
        "attribute_moments": ops.matmul(ops.transpose(weights, (0, 2, 1)), terms),
        "attribute_counts": ops.sum(ops.sigmoid(counter_logits) * step_mask, axis=1),
    }
    return {name: registry.accumulate_sum(name, value) for name, value in sums.items()}, counter_logits


def compute_attribute_logits(states: Tensors, config: ModelConfig) -> KerasTensor:
    """Return the logits of each group of `config.attributes` in order, each beginning with that of no attribute."""
    moments, counts = states["attribute_moments"], states["attribute_counts"]
    means = moments[..., 1:] / (moments[..., :1] + 1e-20)
    time, variables = means[..., :1], means[..., :3]
    squares = ops.concatenate([means[..., 3:4], means[..., 6:8]], axis=-1)
    deviations = ops.sqrt(ops.relu(squares - ops.square(variables)) + 1e-3)
    slopes = (means[..., 4:6] - variables[..., 1:] * time) / deviations[..., :1]
    lag = (time - time[:, 3:4]) / (deviations[:, 3:4, :1] + 0.1)
    statistics = [
        variables[..., 1:],
        ops.log(deviations) * 0.5,
        ops.tanh(slopes * 4.0),
        slopes / deviations[..., 1:],
        ops.tanh(lag),
    ]
    inputs = [
        layers.Flatten()(ops.concatenate(statistics, axis=-1)),
        layers.Flatten()(means[:, 2::4, 8:]),
        ops.log(counts + 0.5),
        ops.minimum(counts, 7.0) - 2.0,
    ]
    hidden = layers.Dense(128, "relu", name="attribute_hidden_0")(ops.concatenate(inputs, axis=-1))
    hidden = layers.Dense(96, "relu", name="attribute_hidden_1")(hidden)
    return layers.Dense(sum(len(group) + 1 for group in config.attributes), name="attribute_logits")(hidden)


def compute_attribute_probabilities(logits: KerasTensor, config: ModelConfig) -> KerasTensor:
    """Return the probability `(batch, attributes)` of each attribute, without each group's class of no attribute."""
    return apply_group_softmax(logits, [len(group) for group in config.attributes])


def apply_group_softmax(logits: KerasTensor, group_sizes: Sequence[int]) -> KerasTensor:
    """Apply a softmax to each group of `1 + size` columns, and drop its first column."""
    edges = np.cumsum([0, *(size + 1 for size in group_sizes)]).tolist()
    return ops.concatenate([ops.softmax(logits[:, start:stop])[:, 1:] for start, stop in pairwise(edges)], axis=-1)
