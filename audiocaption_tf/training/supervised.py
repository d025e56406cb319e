"""The task of fitting a model to targets with one loss, as in distillation and the bundled model's classifiers."""

import math
from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from audiocaption_tf.training.task import Batch, Task

CLIP_NORM = 5.0
STEPS_PER_EPOCH = 500


class SupervisedTrainer(keras.Model):
    """Minimizes `compute_loss(batch)`, a scalar, over the weights of `model`, on one replica."""

    def __init__(self, model: keras.Model, compute_loss: Callable[[Batch], tf.Tensor]) -> None:
        super().__init__(name="trainer")
        self.model, self.compute_batch_loss = model, compute_loss
        self.mean_loss = keras.metrics.Mean("loss")
        self.built = True

    @property
    def metrics(self) -> list[keras.Metric]:
        return [self.mean_loss]

    def train_step(self, batch: Batch) -> dict[str, tf.Tensor]:
        with tf.GradientTape() as tape:
            loss = self.compute_batch_loss(batch)
        # TensorFlow cannot create the zero gradient of a Keras variable, only that of its `value`.
        values = [variable.value for variable in self.trainable_variables]
        gradients = tape.gradient(loss, values, unconnected_gradients="zero")
        self.optimizer.apply(tf.clip_by_global_norm(gradients, CLIP_NORM)[0], self.trainable_variables)
        return {"loss": self.mean_loss(loss)}


def build_supervised_task(
    model: keras.Model,
    compute_loss: Callable[[Batch], tf.Tensor],
    draw_batch: Callable[[np.random.Generator], dict[str, np.ndarray]],
    optimizer: keras.Optimizer,
    step_count: int,
) -> Task[int]:
    """Return a task of `step_count` batches, each drawn with a generator that is seeded by the step's index."""
    trainer = SupervisedTrainer(model, compute_loss)
    trainer.compile(optimizer, jit_compile=False, auto_scale_loss=False)
    optimizer.build(trainer.trainable_variables)
    return Task(
        trainer=trainer,
        plan_epoch=lambda epoch: range(step_count)[epoch * STEPS_PER_EPOCH :][:STEPS_PER_EPOCH],
        load_batch=lambda step, _replica, _replica_count: draw_batch(np.random.default_rng(step)),
        epoch_count=math.ceil(step_count / STEPS_PER_EPOCH),
    )
