"""Trains the event head: a copy of the source head's per-step classifier, fine-tuned on onsets."""

from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from audiocaption_tf.models.config import ModelConfig
from audiocaption_tf.models.source_head import compute_step_logits
from audiocaption_tf.models.weights import set_named_weights
from audiocaption_tf.training.loop import TrainingLoop
from audiocaption_tf.training.supervised import build_supervised_task
from audiocaption_tf.training.task import Batch
from recipe.optimizer import build_optimizer
from recipe.source_targets import stack_step_examples
from recipe.weights import Arrays

ONSET_BATCH_SIZE, MIXTURE_BATCH_SIZE = 576, 192  # in steps
DROPOUT_RATE = 0.15


def train_event_head(
    config: ModelConfig,
    source_weights: Arrays,
    onset_shards: Sequence[Arrays],
    mixture_shards: Sequence[Arrays],
    checkpoint_directory: Path,
    step_count: int,
) -> Arrays:
    """Return the head's float16 weights by index.

    Args:
        source_weights: The source head's named weights, which initialize the event head.
        onset_shards: From `encode_onset_mixtures`, each with the `targets` of `compute_step_targets`.
        mixture_shards: The same from `encode_mixtures`.
    """
    keras.utils.set_random_seed(0)
    steps = keras.Input((config.step_units,))
    model = keras.Model(steps, compute_step_logits(keras.layers.Dropout(DROPOUT_RATE)(steps), config))
    set_named_weights(model, source_weights)
    onsets, mixtures = stack_step_examples(onset_shards), stack_step_examples(mixture_shards)

    def draw_batch(rng: np.random.Generator) -> Arrays:
        onset_rows = rng.integers(len(onsets["steps"]), size=ONSET_BATCH_SIZE)
        mixture_rows = rng.integers(len(mixtures["steps"]), size=MIXTURE_BATCH_SIZE)
        return {name: np.concatenate([onsets[name][onset_rows], mixtures[name][mixture_rows]]) for name in onsets}

    def compute_loss(batch: Batch) -> tf.Tensor:
        logits = model(tf.cast(batch["steps"], tf.float32), training=True)
        losses = tf.nn.sigmoid_cross_entropy_with_logits(tf.cast(batch["targets"], tf.float32), logits)
        return tf.reduce_mean(tf.reduce_sum(losses, axis=-1))

    optimizer = build_optimizer(2e-3, step_count, weight_decay=0.1)
    task = build_supervised_task(model, compute_loss, draw_batch, optimizer, step_count)
    TrainingLoop(task, checkpoint_directory).train()
    return {str(index): weight.astype(np.float16) for index, weight in enumerate(model.get_weights())}
