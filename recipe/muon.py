"""The Muon optimizer (Jordan et al., 2024). Unlike `keras.optimizers.Muon`, it also applies to convolution kernels."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

MOMENTUM = 0.95
NEWTON_SCHULZ_COEFFICIENTS, NEWTON_SCHULZ_STEPS = (3.4445, -4.775, 2.0315), 5


def orthogonalize(matrix: tf.Tensor) -> tf.Tensor:
    """Return `matrix` with its singular values set to about 1, by Newton-Schulz iteration."""
    if matrix.shape[0] < matrix.shape[1]:
        return tf.transpose(orthogonalize(tf.transpose(matrix)))
    result, (linear, cubic, quintic) = matrix / (tf.norm(matrix) + 1e-7), NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = tf.matmul(result, result, transpose_a=True)
        result = result @ (linear * tf.eye(gram.shape[0]) + cubic * gram + quintic * gram @ gram)
    return result


class Muon(keras.optimizers.AdamW):
    """Orthogonalized momentum for the kernels in `matrices`, scaled to AdamW's update RMS, and AdamW for the rest."""

    def __init__(self, *args: Any, matrices: Sequence[keras.Variable], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._kernel_momenta = {
            id(kernel.value): self.add_variable_from_reference(kernel, "velocity") for kernel in matrices
        }

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: tf.Tensor) -> None:
        if (velocity := self._kernel_momenta.get(id(variable))) is None:
            super().update_step(gradient, variable, learning_rate)
            return
        velocity.assign(velocity * MOMENTUM + gradient)
        matrix = tf.reshape(gradient + MOMENTUM * velocity, (-1, variable.shape[-1]))
        step = orthogonalize(matrix) * (0.2 * max(matrix.shape) ** 0.5)
        variable.assign_sub(tf.reshape(step, variable.shape) * learning_rate)
