"""Trains the attribute branch to track level and pitch, on scenes whose attributes are known."""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from audiocaption_tf.features.logmel import LogMel
from audiocaption_tf.models import temporal_encoder
from audiocaption_tf.models.streaming_state import StateRegistry
from audiocaption_tf.models.weights import get_named_weights
from audiocaption_tf.training.loop import TrainingLoop
from audiocaption_tf.training.supervised import build_supervised_task
from audiocaption_tf.training.task import Batch
from recipe import attributes
from recipe.encoding import CONFIG
from recipe.optimizer import build_optimizer
from recipe.scenes import MAX_SCENE_FRAMES
from recipe.weights import Arrays

BUCKET_FRAMES = (96, 192, 352, MAX_SCENE_FRAMES)
BATCH_SIZE = 48
GROUP_SIZES = [len(group) + 1 for group in CONFIG.attributes]
GROUP_WEIGHTS = {"count": 1.5, "glide": 2.0, "envelope": 1.5, "timbre": 0.5, "background": 0.3, "length": 0.5}
ONSET_WEIGHT = 0.4


def _build_attribute_model() -> keras.Model:
    features, mask = keras.Input((None, LogMel.feature_count)), keras.Input((None,))
    states, counter_logits = temporal_encoder.accumulate_attributes(
        features, mask, StateRegistry(features, whole_clip=True)
    )
    return keras.Model([features, mask], [temporal_encoder.compute_attribute_logits(states, CONFIG), counter_logits])


def train_attributes(shards: list[Path], checkpoint_directory: Path, step_count: int) -> Arrays:
    """Return the branch's named weights. `shards` are those of `scenes.build_shard`."""
    keras.utils.set_random_seed(0)
    features, onsets, frame_counts, targets = (
        np.concatenate([np.load(shard)[key] for shard in shards])
        for key in ("features", "onsets", "frames", "attributes")
    )
    starts, buckets = np.cumsum(frame_counts) - frame_counts, np.searchsorted(BUCKET_FRAMES, frame_counts)
    model = _build_attribute_model()

    def draw_batch(rng: np.random.Generator) -> Arrays:
        bucket = rng.choice(buckets)
        rows, offsets = rng.choice(np.flatnonzero(buckets == bucket), BATCH_SIZE), np.arange(BUCKET_FRAMES[bucket])
        mask = offsets < frame_counts[rows, None]
        indices, stride = starts[rows, None] + offsets * mask, temporal_encoder.STEP_FRAMES
        onset_targets = np.where(mask, onsets[indices // stride], -1)[:, ::stride, None]
        batch = {"features": features[indices], "mask": mask, "onsets": onset_targets, "targets": targets[rows]}
        return {name: array.astype(np.float32) for name, array in batch.items()}

    def compute_loss(batch: Batch) -> tf.Tensor:
        logits, counter_logits = model([batch["features"], batch["mask"]])
        group_targets, group_logits = tf.split(batch["targets"], GROUP_SIZES, -1), tf.split(logits, GROUP_SIZES, -1)
        loss = sum(
            -GROUP_WEIGHTS.get(name, 1) * tf.reduce_sum(group_targets[index] * tf.nn.log_softmax(group_logits[index]))
            for index, name in enumerate(attributes.GROUPS)
        )
        onset_loss = tf.nn.sigmoid_cross_entropy_with_logits(batch["onsets"], counter_logits[..., :1])
        return (loss + ONSET_WEIGHT * tf.reduce_sum(tf.where(batch["onsets"] >= 0, onset_loss, 0.0))) / BATCH_SIZE

    optimizer = build_optimizer(5e-3, step_count)
    task = build_supervised_task(model, compute_loss, draw_batch, optimizer, step_count)
    TrainingLoop(task, checkpoint_directory).train()
    return get_named_weights(model)
