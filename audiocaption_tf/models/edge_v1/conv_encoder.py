"""The backbone and the source head: causal convolutions, pooled over time."""

import numpy as np
from keras import KerasTensor, layers, ops

from audiocaption_tf.models.config import ModelConfig
from audiocaption_tf.models.conv_encoder import STEP_FRAMES
from audiocaption_tf.models.streaming_state import StateRegistry


def build_backbone(features: KerasTensor, registry: StateRegistry, config: ModelConfig) -> KerasTensor:
    """Map log-mel features `(batch, 16 n, 64)` to step vectors `(batch, n, encoder_units)`."""

    def apply_layer(layer: type[layers.Layer], x: KerasTensor, name: str, *sizes: int | tuple[int, int]) -> KerasTensor:
        return ops.relu(layer(*sizes, kernel_initializer="he_normal", name=name)(x))

    def stack_recent_steps(name: str, x: KerasTensor, count: int) -> KerasTensor:
        """Concatenate the last `count` steps. A dense layer on them trains twice as fast as a convolution."""
        x = registry.prepend_context(name, x, count - 1)
        return ops.concatenate([x[:, i : i + 1 - count or None] for i in range(count)], axis=-1)

    x = ops.expand_dims(registry.prepend_context("frames", features, STEP_FRAMES - 1) - 1.0, -1)
    for index, channel_count in enumerate(config.channels):
        x = apply_layer(layers.Conv2D, x, f"patch_{index}", channel_count, (3, 3 if index else 4), 2)
    x = layers.Reshape((x.shape[1] or -1, x.shape[2] * x.shape[3]))(x)
    x = apply_layer(layers.Dense, stack_recent_steps("patches", x, 2), "projection", config.encoder_units)
    x = x + apply_layer(layers.Dense, stack_recent_steps("spectra", x, 4), "temporal", config.encoder_units)
    return x + apply_layer(layers.Dense, x, "residual", config.encoder_units)


def accumulate_embedding(
    steps: KerasTensor, features: KerasTensor, step_mask: KerasTensor, registry: StateRegistry
) -> KerasTensor:
    """Return the running sum of the step vectors, weighted by loudness."""
    loudness = layers.MaxPooling1D(STEP_FRAMES)(ops.max(features, axis=-1, keepdims=True))
    return registry.accumulate_sum("embedding", ops.sum(steps * (ops.exp(3.0 * (loudness - 1.0)) * step_mask), axis=1))


def compute_step_logits(steps: KerasTensor, config: ModelConfig) -> tuple[KerasTensor, KerasTensor]:
    """Return the logit and the attention weight of each source at each step, both `(batch, n, sources)`."""
    logits = layers.Dense(len(config.sources), name="source_logits")(steps)
    attention = layers.Dense(len(config.sources), kernel_initializer="zeros", name="source_attention")(steps)
    return logits, ops.exp(5.0 * ops.tanh(attention))


def accumulate_sources(
    logits: KerasTensor,
    attention: KerasTensor,
    seconds: KerasTensor,
    step_mask: KerasTensor,
    speech_source_count: int,
    registry: StateRegistry,
) -> KerasTensor:
    """Return the running sums `(batch, 5, sources)` of attention, attended logits, and presence times 1, t and t².

    Presence is a source's probability, discounted if another source is more probable at that step.
    """
    probabilities = ops.sigmoid(logits)
    is_speech = (np.arange(logits.shape[-1]) < speech_source_count).astype(np.float32)
    best, best_non_speech = (
        ops.max(x, axis=-1, keepdims=True) for x in (probabilities, probabilities[..., speech_source_count:])
    )
    relative_score = probabilities / (best_non_speech + (best - best_non_speech) * is_speech + 1e-6)
    attention, presence = attention * step_mask, probabilities * ops.square(ops.square(relative_score)) * step_mask
    terms = [attention, attention * logits, presence, presence * seconds, presence * ops.square(seconds)]
    return registry.accumulate_sum(
        "sources", ops.reshape(ops.sum(ops.concatenate(terms, -1), axis=1), (-1, 5, logits.shape[-1]))
    )
