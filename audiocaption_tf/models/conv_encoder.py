"""The edge encoder's backbone: causal convolutions, pooled over time into a unit-length embedding."""

from collections.abc import Iterator

import keras
from keras import KerasTensor, layers, ops

from audiocaption_tf.features.logmel import LogMel
from audiocaption_tf.models.config import ModelConfig
from audiocaption_tf.models.streaming_state import StateRegistry, Tensors, split_blocks

KERNEL_SIZE = 3
RESIDUAL_COUNTS = (0, 1, 2, 1)  # residual convolutions after each strided one
STEP_FRAMES = 2 ** len(RESIDUAL_COUNTS)
STEP_SAMPLES = STEP_FRAMES * LogMel.hop_samples
STEP_SECONDS = STEP_SAMPLES / LogMel.sample_rate
TEMPORAL_BLOCK_COUNT = 3
TEMPORAL_KERNEL_STEPS = 5
ATTENTION_HEAD_COUNT = 8


def build_backbone(
    features: KerasTensor, registry: StateRegistry, config: ModelConfig, *, batch_norm: bool = False
) -> KerasTensor:
    """Map log-mel features `(batch, 16 n, 64)` to step vectors `(batch, n, step_units)`.

    `batch_norm` adds a layer `conv_N_norm` after each convolution `conv_N`, for long training from random weights.
    """
    x = ops.expand_dims(split_blocks(features, LogMel.block_frames), -1)
    for index, (channel_count, stride) in enumerate(_iter_convolutions(config)):
        rank = config.conv_ranks[index] if config.conv_ranks else 0
        y = _apply_convolution(x, registry, index, channel_count, stride, rank, use_bias=not batch_norm)
        y = ops.relu(layers.BatchNormalization(momentum=0.9, name=f"conv_{index}_norm")(y) if batch_norm else y)
        x = y if stride == 2 else x + y
    x = layers.Reshape((x.shape[1] or -1, x.shape[2] * x.shape[3]))(x)
    if x.shape[0] != features.shape[0]:  # undo `split_blocks`
        x = ops.reshape(x, (1, -1, x.shape[2]))

    units = config.step_units
    x = layers.Dense(units, name="projection")(x)
    for index in range(TEMPORAL_BLOCK_COUNT):
        context = registry.prepend_context(f"temporal_{index}_context", x, TEMPORAL_KERNEL_STEPS - 1)
        x = x + layers.DepthwiseConv1D(TEMPORAL_KERNEL_STEPS, name=f"temporal_{index}")(context)
        y = layers.LayerNormalization(epsilon=1e-5, name=f"norm_{index}")(x)
        y = layers.Dense(2 * units, "relu", name=f"expand_{index}")(y)
        x = x + layers.Dense(units, name=f"contract_{index}")(y)
    return layers.LayerNormalization(epsilon=1e-5, name="output_norm")(x)


def _iter_convolutions(config: ModelConfig) -> Iterator[tuple[int, int]]:
    """Yield the channel count and the stride of each convolution."""
    for channel_count, residual_count in zip(config.channels, RESIDUAL_COUNTS, strict=True):
        yield from ((channel_count, stride) for stride in (2, *[1] * residual_count))


def _apply_convolution(
    x: KerasTensor, registry: StateRegistry, index: int, channel_count: int, stride: int, rank: int, *, use_bias: bool
) -> KerasTensor:
    """Apply a 3 x 3 convolution to `(batch, time, frequency, channels)`, which is causal in time.

    With a `rank` above 0, it is factorized: over frequency into `rank` channels, and then over time.
    """
    name, context_steps = f"conv_{index}", KERNEL_SIZE - stride
    initializer = keras.initializers.VarianceScaling(2.0 if stride == 2 else 0.2)
    options = {"use_bias": use_bias, "kernel_initializer": initializer, "name": name}
    if not rank:
        x = registry.prepend_context(f"{name}_context", x, context_steps)
        x = layers.ZeroPadding2D((0, 1))(x if index else x - 1.0)
        return layers.Conv2D(channel_count, KERNEL_SIZE, stride, **options)(x)
    # With a stride of 2, "same" would pad only the high frequencies.
    x, padding = (x, "same") if stride == 1 else (layers.ZeroPadding2D((0, 1))(x), "valid")
    x = layers.Conv2D(rank, (1, KERNEL_SIZE), (1, stride), padding, use_bias=False, name=f"{name}_frequency")(x)
    x = registry.prepend_context(f"{name}_context", x, context_steps)
    return layers.Conv2D(channel_count, (KERNEL_SIZE, 1), (stride, 1), **options)(x)


def accumulate_embedding(steps: KerasTensor, step_mask: KerasTensor, registry: StateRegistry) -> Tensors:
    """Return the running attention sums and the running maximum that `compute_embedding` reads."""
    weights = ops.exp(3.0 * layers.Dense(ATTENTION_HEAD_COUNT, "tanh", name="attention")(steps)) * step_mask
    heads = layers.Reshape((steps.shape[1] or -1, ATTENTION_HEAD_COUNT, steps.shape[2] // ATTENTION_HEAD_COUNT))(steps)
    return {
        "weight_sum": registry.accumulate_sum("weight_sum", ops.sum(weights, axis=1)),
        "weighted_sum": registry.accumulate_sum("weighted_sum", ops.sum(heads * ops.expand_dims(weights, -1), axis=1)),
        "step_max": registry.accumulate_max("step_max", ops.max(ops.relu(steps) * step_mask, axis=1)),
    }


def compute_embedding(states: Tensors, config: ModelConfig) -> KerasTensor:
    """Return the clip's unit-length embedding `(batch, encoder_units)`."""
    mean = layers.Flatten()(states["weighted_sum"] / (ops.expand_dims(states["weight_sum"], -1) + 1e-9))
    hidden = layers.Dense(config.encoder_units, "relu", name="hidden")(ops.concatenate([mean, states["step_max"]], -1))
    embedding = layers.Dense(config.encoder_units, name="embedding")(hidden)
    return embedding * ops.rsqrt(ops.sum(ops.square(embedding), axis=-1, keepdims=True) + 1e-12)
