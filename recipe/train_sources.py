"""Trains the source head on the frozen encoder's outputs for mixtures, and on mapped caption embeddings."""

from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from audiocaption_tf.models import source_head
from audiocaption_tf.models.config import ModelConfig
from audiocaption_tf.models.weights import get_named_weights
from audiocaption_tf.training.loop import TrainingLoop
from audiocaption_tf.training.supervised import build_supervised_task
from audiocaption_tf.training.task import Batch
from recipe.caption_pool import draw_text_embeddings
from recipe.optimizer import build_optimizer
from recipe.source_targets import stack_step_examples
from recipe.weights import Arrays

STEP_BATCH_SIZE, CLIP_BATCH_SIZE, TEXT_BATCH_SIZE = 768, 192, 64
DROPOUT_RATE = 0.15


def build_source_model(config: ModelConfig) -> keras.Model:
    """Map step vectors `(n, step_units)` and embeddings `(m, encoder_units)` to the logits of each."""
    steps, embedding = keras.Input((config.step_units,)), keras.Input((config.encoder_units,))
    dropout_steps, dropout_embedding = (keras.layers.Dropout(DROPOUT_RATE)(inputs) for inputs in (steps, embedding))
    logits = [
        source_head.compute_step_logits(dropout_steps, config),
        source_head.compute_embedding_logits(dropout_embedding, config),
    ]
    return keras.Model([steps, embedding], logits)


def train_sources(
    config: ModelConfig,
    shards: Sequence[Arrays],
    pool: Arrays,
    mapped_captions: Arrays,
    checkpoint_directory: Path,
    step_count: int,
) -> Arrays:
    """Return the head's named weights.

    Args:
        shards: From `encode_mixtures`, each with the `targets` of `compute_step_targets`.
        pool: From `build_caption_pool`.
        mapped_captions: From `fit_text_to_audio`.
    """
    keras.utils.set_random_seed(0)
    model = build_source_model(config)
    step_examples = stack_step_examples(shards)
    embeddings = np.concatenate([shard["embedding"] for shard in shards])
    clip_targets = np.concatenate([shard["targets"].astype(np.float32).max(axis=1) for shard in shards])

    def draw_batch(rng: np.random.Generator) -> Arrays:
        step_rows = rng.integers(len(step_examples["steps"]), size=STEP_BATCH_SIZE)
        clip_rows = rng.integers(len(embeddings), size=CLIP_BATCH_SIZE)
        text_rows = rng.integers(len(pool["labels"]), size=TEXT_BATCH_SIZE)
        return {
            "steps": step_examples["steps"][step_rows],
            "step_targets": step_examples["targets"][step_rows],
            "embedding": np.concatenate([embeddings[clip_rows], draw_text_embeddings(rng, mapped_captions, text_rows)]),
            "clip_targets": np.concatenate([clip_targets[clip_rows], pool["labels"][text_rows]]),
        }

    def compute_loss(batch: Batch) -> tf.Tensor:
        batch = {name: tf.cast(array, tf.float32) for name, array in batch.items()}
        outputs = model([batch["steps"], batch["embedding"]], training=True)
        pairs = zip((batch["step_targets"], batch["clip_targets"]), outputs, strict=True)
        mean_loss = sum(tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(*pair)) for pair in pairs)
        return mean_loss * len(config.sources)

    optimizer = build_optimizer(3e-3, step_count, weight_decay=0.1)
    task = build_supervised_task(model, compute_loss, draw_batch, optimizer, step_count)
    TrainingLoop(task, checkpoint_directory).train()
    return get_named_weights(model)
