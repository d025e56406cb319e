"""The tensors that an encoder carries from one block of audio to the next, as explicit inputs and outputs."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import KerasTensor, ops

Tensors = dict[str, KerasTensor]


@keras.saving.register_keras_serializable("audiocaption")
class Zeros(keras.layers.Layer):
    """Zeros of the given shape for each item of the input's batch."""

    def __init__(self, shape: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.shape = tuple(shape)

    def call(self, batch: KerasTensor) -> KerasTensor:
        return ops.zeros((ops.shape(batch)[0], *self.shape))

    def compute_output_shape(self, shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return (shape[0], *self.shape)


class StateRegistry:
    """Collects a functional model's state tensors while it is built. Every state starts as zeros.

    With `whole_clip`, the states are constant zeros instead of model inputs.
    """

    def __init__(self, features: KerasTensor, *, whole_clip: bool = False) -> None:
        self._features, self._whole_clip = features, whole_clip
        self.inputs: Tensors = {}
        self.outputs: Tensors = {}

    def get_state(self, name: str, shape: Sequence[int]) -> KerasTensor:
        self.inputs[name] = (
            Zeros(shape)(self._features)
            if self._whole_clip
            else keras.Input(shape, batch_size=self._features.shape[0], name=name)
        )
        return self.inputs[name]

    def set_state(self, name: str, value: KerasTensor) -> KerasTensor:
        self.outputs[name] = value
        return value

    def prepend_context(self, name: str, steps: KerasTensor, count: int) -> KerasTensor:
        """Return `steps` `(batch, n, ...)` after the `count` previous steps, which makes a valid convolution causal.

        If `steps` comes from `split_blocks`, each block is given the end of the previous one.
        """
        context = self.get_state(name, (count, *steps.shape[2:]))
        if steps.shape[0] != context.shape[0]:
            self.set_state(name, steps[-1:, -count:])
            return ops.concatenate([ops.concatenate([context, steps[:-1, -count:]], axis=0), steps], axis=1)
        joined = ops.concatenate([context, steps], axis=1)
        self.set_state(name, joined[:, -count:])
        return joined

    def accumulate_sum(self, name: str, value: KerasTensor) -> KerasTensor:
        """Return the running sum of `value`."""
        return self.set_state(name, self.get_state(name, value.shape[1:]) + value)

    def accumulate_max(self, name: str, value: KerasTensor) -> KerasTensor:
        """Return the running maximum of `value`, which must not be negative."""
        return self.set_state(name, ops.maximum(self.get_state(name, value.shape[1:]), value))


def split_blocks(features: KerasTensor, block_frames: int) -> KerasTensor:
    """Move the consecutive blocks of one fixed-length clip `(1, n, width)` to the batch axis. Other shapes are kept.

    LiteRT quantizes a convolution's input with one scale for each batch item. With a block as an item, the result does
    not depend on how many blocks one call encodes.
    """
    if features.shape[0] != 1 or features.shape[1] in (None, block_frames):
        return features
    return ops.reshape(features, (-1, block_frames, features.shape[2]))


def downsample_mask(mask: KerasTensor, stride: int) -> KerasTensor:
    """Map a frame mask `(batch, n)` to the mask `(batch, n / stride, 1)` of steps of `stride` frames."""
    return ops.expand_dims(mask, -1)[:, ::stride]


def compute_timestamps(
    step_mask: KerasTensor, step_seconds: float, elapsed_seconds: KerasTensor | float = 0.0
) -> KerasTensor:
    """Return the time in seconds `(batch, n, 1)` at the end of each step of `step_mask` `(batch, n, 1)`."""
    return ops.cumsum(step_mask, axis=1) * step_seconds + elapsed_seconds
