"""Distills CLAP's audio embedding and YAMNet's tags into the encoder's backbone, on random mixtures."""

from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from audiocaption_tf.data.audio_augmentation import db_to_gain
from audiocaption_tf.features.logmel import LogMel
from audiocaption_tf.models.config import ModelConfig
from audiocaption_tf.models.conv_encoder import STEP_SAMPLES
from audiocaption_tf.training.loop import TrainingLoop
from audiocaption_tf.training.supervised import build_supervised_task
from audiocaption_tf.training.task import Batch
from recipe import mixtures
from recipe.dataset import AudioDataset
from recipe.encoding import build_student
from recipe.optimizer import build_optimizer
from recipe.teachers import TAG_WINDOW_SAMPLES, Teachers
from recipe.weights import Arrays, fold_batch_norm

TAG_STRIDE = 4  # in steps; the teacher's window ends with the last step of each stride
COSINE_WEIGHT, TAG_WEIGHT, TEMPERATURE = 3.0, 0.15, 0.06


def _compute_tag_targets(mixture: mixtures.Mixture, teachers: Teachers) -> np.ndarray:
    """Return `(windows, tags)`. Each layer is also tagged alone, so that a masked sound still has its tag."""

    def tag_windows(samples: np.ndarray) -> np.ndarray:
        windows = samples.reshape(-1, TAG_STRIDE * STEP_SAMPLES)[:, -TAG_WINDOW_SAMPLES:]
        return np.stack([teachers.tag_window(window) for window in windows])

    tags, is_sound = tag_windows(mixture.samples), np.not_equal(teachers.tag_names, "Silence")
    for layer in mixture.layers if len(mixture.layers) > 1 else ():
        is_audible = layer.samples.reshape(len(tags), -1).std(axis=1, keepdims=True) > db_to_gain(-26)
        layer_tags = tag_windows(layer.samples * mixtures.REFERENCE_GAIN)
        tags = np.maximum(tags, 0.9 * layer_tags * is_audible * is_sound)
    return tags


def build_shard(dataset: AudioDataset, teachers: Teachers, seed: int, mixture_count: int) -> Arrays:
    """Return mixtures of one length: `features` at a random level, and the teachers' `embedding` and `tags`."""
    rng, front_end = np.random.default_rng([0, seed]), LogMel()
    drawn_mixtures = [mixtures.draw_mixture(rng, dataset, mixtures.get_step_count(seed)) for _ in range(mixture_count)]
    batches = np.array_split(np.stack([mixture.samples for mixture in drawn_mixtures]), mixture_count // 32 + 1)
    shard = {
        "features": [
            front_end.compute_features(mixtures.apply_random_level(rng, mixture.samples)) for mixture in drawn_mixtures
        ],
        "embedding": np.concatenate([teachers.embed_audio(batch) for batch in batches]),
        "tags": [_compute_tag_targets(mixture, teachers) for mixture in drawn_mixtures],
    }
    return {name: np.array(rows, np.float16) for name, rows in shard.items()}


def train_encoder(
    config: ModelConfig,
    shards: Sequence[Path],
    text_embeddings: np.ndarray,
    checkpoint_directory: Path,
    step_count: int,
) -> Arrays:
    """Return the named weights of the backbone, the pooling and the tag layer.

    Args:
        shards: Files of `build_shard`. Each is one batch.
        text_embeddings: `(captions, encoder_units)`. The student learns to rank them as the teacher does.
    """
    keras.utils.set_random_seed(0)
    model = build_student(config, batch_norm=True)
    scaled_texts = tf.constant(text_embeddings / TEMPERATURE, tf.float32)

    def draw_batch(rng: np.random.Generator) -> Arrays:
        with np.load(shards[int(rng.integers(len(shards)))]) as shard:
            return {name: array.astype(np.float32) for name, array in shard.items()}

    def compute_loss(batch: Batch) -> tf.Tensor:
        outputs = model({"features": batch["features"], "mask": tf.ones_like(batch["features"][..., 0])}, training=True)
        cosine = tf.reduce_sum(outputs["embedding"] * batch["embedding"], axis=-1)
        student, teacher = (
            tf.nn.log_softmax(tf.matmul(arrays["embedding"], scaled_texts, transpose_b=True))
            for arrays in (outputs, batch)
        )
        divergence = tf.reduce_sum(tf.exp(teacher) * (teacher - student), axis=-1)
        logits = outputs["tag_logits"][:, TAG_STRIDE - 1 :: TAG_STRIDE]
        tag_loss = tf.reduce_sum(tf.nn.sigmoid_cross_entropy_with_logits(batch["tags"], logits), axis=-1)
        return tf.reduce_mean(COSINE_WEIGHT * (1 - cosine) + divergence) + TAG_WEIGHT * tf.reduce_mean(tag_loss)

    adamw_layers = ("conv_0", "temporal", "tags", "attention")
    matrices = [
        weight for weight in model.weights if weight.name == "kernel" and not weight.path.startswith(adamw_layers)
    ]
    optimizer = build_optimizer(2e-3, step_count, 0.1, matrices)
    task = build_supervised_task(model, compute_loss, draw_batch, optimizer, step_count)
    TrainingLoop(task, checkpoint_directory).train()
    return fold_batch_norm(model)
