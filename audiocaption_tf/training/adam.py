"""Adam through TensorFlow's fused kernel."""

from collections.abc import Sequence

import keras
import tensorflow as tf

type LearningRate = float | keras.optimizers.schedules.LearningRateSchedule

BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-7  # the defaults of `keras.optimizers.Adam`


class FusedAdam(keras.optimizers.Optimizer):
    """The updates and the variables of `keras.optimizers.Adam`, with one operation for each weight instead of a dozen.

    It has no gradient clipping or weight decay. Call `build` before `apply`.
    """

    def __init__(self, learning_rate: LearningRate = 1e-3) -> None:
        super().__init__(learning_rate)

    def build(self, variables: Sequence[keras.Variable]) -> None:
        super().build(variables)
        moments = zip(*self.add_optimizer_variables(variables, ["momentum", "velocity"]), strict=True)
        self.moments_by_id = dict(zip(map(id, variables), moments, strict=True))

    def apply(self, gradients: Sequence[tf.Tensor], variables: Sequence[keras.Variable]) -> None:
        """Apply `gradients`, summed over the replicas, to any subset of the variables that were given to `build`."""
        gradients = tf.distribute.get_replica_context().all_reduce("SUM", gradients)
        step, learning_rate = tf.cast(self.iterations + 1, tf.float32), tf.convert_to_tensor(self.learning_rate)
        beta_1_power, beta_2_power = tf.pow(BETA_1, step), tf.pow(BETA_2, step)
        for gradient, variable in zip(gradients, variables, strict=True):
            momentum, velocity = self.moments_by_id[id(variable)]
            tf.raw_ops.ResourceApplyAdam(
                var=variable.value.handle,
                m=momentum.value.handle,
                v=velocity.value.handle,
                beta1_power=beta_1_power,
                beta2_power=beta_2_power,
                lr=learning_rate,
                beta1=BETA_1,
                beta2=BETA_2,
                epsilon=EPSILON,
                grad=gradient,
            )
        self.iterations.assign_add(1)
