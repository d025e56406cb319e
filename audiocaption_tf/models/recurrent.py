"""The LSTM that the encoders and the decoder share."""

from collections.abc import Callable
from typing import Any, cast

import keras
import tensorflow as tf
from keras import KerasTensor

from audiocaption_tf.models.streaming_state import StateRegistry

type LoopResult = tuple[tf.Tensor, tf.Tensor, list[tf.Tensor]]  # the last output, all outputs, the last [h, c]


def apply_lstm(steps: KerasTensor, state: list[KerasTensor], name: str) -> tuple[KerasTensor, list[KerasTensor]]:
    """Map `steps` `(batch, n, width)` and `[h, c]` to `(batch, n, units)` and the final `[h, c]`.

    A fixed `n` is unrolled, for export.
    """
    unroll = steps.shape[1] is not None
    layer_class = UnrolledLSTM if unroll else HoistedLSTM
    layer = layer_class(state[0].shape[-1], return_sequences=True, return_state=True, unroll=unroll, name=name)
    outputs, *final_state = layer(steps, initial_state=state)
    return outputs, final_state


def apply_streaming_lstm(steps: KerasTensor, registry: StateRegistry, units: int, name: str) -> KerasTensor:
    """Return the outputs of `apply_lstm`, with `[h, c]` as the states `NAME_h` and `NAME_c` of `registry`."""
    state_names = [f"{name}_h", f"{name}_c"]
    outputs, final_state = apply_lstm(steps, [registry.get_state(each, (units,)) for each in state_names], name)
    for state_name, value in zip(state_names, final_state, strict=True):
        registry.set_state(state_name, value)
    return outputs


class UnrolledLSTM(keras.layers.LSTM):
    """Keras's default LSTM over a fixed number of steps, with the inputs of all of them projected in one product."""

    def inner_loop(
        self, sequences: tf.Tensor, initial_state: list[tf.Tensor], mask: None, training: bool = False
    ) -> LoopResult:
        projected = tf.nn.bias_add(
            tf.matmul(_flatten_steps(tf.transpose(sequences, (1, 0, 2))), self.cell.kernel), self.cell.bias
        )
        (h, c), batch_size, outputs = initial_state, sequences.shape[0], []
        for row in range(0, projected.shape[0], batch_size):
            i, f, g, o = tf.split(
                projected[row : row + batch_size] + tf.matmul(h, self.cell.recurrent_kernel), 4, axis=1
            )
            c = tf.sigmoid(f) * c + tf.sigmoid(i) * tf.tanh(g)
            h = tf.sigmoid(o) * tf.tanh(c)
            outputs.append(h)
        return h, tf.reshape(tf.concat(outputs, axis=1), (batch_size, -1, self.units)), [h, c]


@keras.saving.register_keras_serializable("audiocaption")
class HoistedLSTM(keras.layers.LSTM):
    """Keras's default LSTM, with the same weights and results, that trains faster on a CPU.

    The loop keeps only what depends on the previous step. The input's projection and the weights' gradients are each
    one large matrix product outside it. With a GPU or a mask, Keras's own loop runs, which can use cuDNN.
    """

    def inner_loop(
        self, sequences: tf.Tensor, initial_state: list[tf.Tensor], mask: tf.Tensor, training: bool = False
    ) -> LoopResult:
        if mask is not None or tf.config.get_visible_devices("GPU"):
            return cast(LoopResult, super().inner_loop(sequences, initial_state, mask, training))
        steps = tf.transpose(sequences, (1, 0, 2))
        projected = tf.nn.bias_add(tf.matmul(_flatten_steps(steps), self.cell.kernel), self.cell.bias)
        projected = tf.reshape(projected, (tf.shape(steps)[0], tf.shape(steps)[1], 4 * self.units))
        outputs, h, c = _run_recurrence(projected, tf.convert_to_tensor(self.cell.recurrent_kernel), *initial_state)
        return h, tf.transpose(outputs, (1, 0, 2)), [h, c]


@tf.custom_gradient
def _run_recurrence(
    projected: tf.Tensor, kernel: tf.Tensor, initial_h: tf.Tensor, initial_c: tf.Tensor
) -> tuple[tuple[tf.Tensor, ...], Callable[..., tuple[tf.Tensor, ...]]]:
    """Map projected inputs `(n, batch, 4 units)` to every step's h, and the final h and c."""
    step_count = tf.shape(projected)[0]

    def compute_forward_step(
        t: tf.Tensor, h: tf.Tensor, c: tf.Tensor, activations: list[tf.TensorArray]
    ) -> tuple[Any, ...]:
        i, f, g, o = tf.split(projected[t] + tf.matmul(h, kernel), 4, axis=1)
        i, f, g, o = tf.sigmoid(i), tf.sigmoid(f), tf.tanh(g), tf.sigmoid(o)
        retained = f * c
        c = retained + i * g
        tanh_c = tf.tanh(c)
        h = o * tanh_c
        return (
            t + 1,
            h,
            c,
            [
                activation.write(t, x)
                for activation, x in zip(activations, (h, i, f, g, o, retained, tanh_c), strict=True)
            ],
        )

    activations = [tf.TensorArray(tf.float32, step_count, element_shape=initial_h.shape) for _ in range(7)]
    _, h, c, activations = tf.while_loop(
        lambda t, *_: t < step_count, compute_forward_step, (0, initial_h, initial_c, activations)
    )
    outputs = activations[0].stack()

    def compute_gradients(d_outputs: tf.Tensor, d_h: tf.Tensor, d_c: tf.Tensor) -> tuple[tf.Tensor, ...]:
        transposed = tf.transpose(kernel)

        def compute_backward_step(
            t: tf.Tensor, d_h: tf.Tensor, d_c: tf.Tensor, d_gates: tf.TensorArray
        ) -> tuple[Any, ...]:
            i, f, g, o, retained, tanh_c = (activation.read(t) for activation in activations[1:])
            d_h += d_outputs[t]
            d_c += tf.raw_ops.TanhGrad(y=tanh_c, dy=d_h * o)
            d_i, d_g = tf.raw_ops.SigmoidGrad(y=i, dy=d_c * g), tf.raw_ops.TanhGrad(y=g, dy=d_c * i)
            d_f, d_o = d_c * retained * (1.0 - f), tf.raw_ops.SigmoidGrad(y=o, dy=d_h * tanh_c)
            d_gate = tf.concat([d_i, d_f, d_g, d_o], axis=1)
            return t - 1, tf.matmul(d_gate, transposed), d_c * f, d_gates.write(t, d_gate)

        d_gates = tf.TensorArray(tf.float32, step_count, element_shape=projected.shape[1:])
        _, d_h, d_c, d_gates = tf.while_loop(
            lambda t, *_: t >= 0, compute_backward_step, (step_count - 1, d_h, d_c, d_gates)
        )
        d_projected, previous_h = d_gates.stack(), tf.concat([initial_h[None], outputs[:-1]], axis=0)
        return (
            d_projected,
            tf.matmul(_flatten_steps(previous_h), _flatten_steps(d_projected), transpose_a=True),
            d_h,
            d_c,
        )

    return (outputs, h, c), compute_gradients


def _flatten_steps(steps: tf.Tensor) -> tf.Tensor:
    return tf.reshape(steps, (-1, steps.shape[-1]))
