"""Factorizes the backbone's convolutions over frequency and time, with the full backbone as the teacher.

The factorization follows Jaderberg, Vedaldi and Zisserman (2014). The other layers keep their weights.
"""

from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from audiocaption_tf.features.logmel import LogMel
from audiocaption_tf.models.config import ModelConfig
from audiocaption_tf.models.conv_encoder import STEP_SAMPLES
from audiocaption_tf.models.weights import get_named_weights, iter_weighted_layers, set_named_weights
from audiocaption_tf.training.loop import TrainingLoop
from audiocaption_tf.training.supervised import build_supervised_task
from audiocaption_tf.training.task import Batch
from recipe import mixtures
from recipe.dataset import AudioDataset
from recipe.encoding import build_student
from recipe.onset_mixtures import draw_onset_mixture
from recipe.optimizer import build_optimizer
from recipe.weights import Arrays

CLIP_STEPS = 20
BATCH_SIZE = 8
CALIBRATION_BATCH_COUNT = 16
LEARNING_RATE = 2e-4
TAG_WEIGHT = 0.5


def build_shard(dataset: AudioDataset, seed: int, clip_count: int) -> Arrays:
    """Return the `features` `(clip_count, frames, 64)` of mixtures at random levels. Odd seeds give onset mixtures."""
    rng, front_end = np.random.default_rng([9, seed]), LogMel()

    def draw_features() -> np.ndarray:
        mixture = draw_onset_mixture(rng, dataset) if seed % 2 else mixtures.draw_mixture(rng, dataset, CLIP_STEPS)
        return front_end.compute_features(
            mixtures.apply_random_level(rng, mixture.samples[: CLIP_STEPS * STEP_SAMPLES])
        )

    return {"features": np.array([draw_features() for _ in range(clip_count)], np.float16)}


def factorize_kernel(kernel: np.ndarray, inputs: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Return kernels `(1, 3, in, rank)` and `(3, 1, rank, out)` whose composition approximates `kernel`.

    They minimize the squared error of the output, if different time steps of the input are uncorrelated.

    Args:
        kernel: `(3, 3, in, out)`, with time as the first axis.
        inputs: Typical patches `(n, 3 * in)` of three adjacent frequencies.
    """
    size, _, input_count, output_count = kernel.shape
    second_moments = inputs.T.astype(np.float64) @ inputs / len(inputs)
    root = np.linalg.cholesky(second_moments + 1e-4 * np.eye(len(second_moments)))
    left, singular_values, right = np.linalg.svd(root.T @ kernel.transpose(1, 2, 0, 3).reshape(size * input_count, -1))
    frequency, time = np.linalg.solve(root.T, left[:, :rank]), singular_values[:rank, None] * right[:rank]
    balance = np.sqrt(time.std() / frequency.std())  # one learning rate then suits both
    time = time.reshape(rank, size, 1, output_count).transpose(1, 2, 0, 3)
    return (frequency * balance).reshape(1, size, input_count, rank), time / balance


def factorize_encoder(
    config: ModelConfig, weights: Arrays, features: np.ndarray, directory: Path, step_count: int
) -> Arrays:
    """Return the named weights of a backbone with `config.conv_ranks`.

    Args:
        weights: Those of a backbone without factorization.
        features: Those of `build_shard`.
        directory: For the checkpoint.
    """
    teacher, student = build_student(replace(config, conv_ranks=())), build_student(config)
    set_named_weights(teacher, weights)

    def draw_batch(rng: np.random.Generator) -> Arrays:
        clips = features[rng.integers(len(features), size=BATCH_SIZE)].astype(np.float32)
        return {"features": clips, "mask": np.ones(clips.shape[:2], np.float32)}

    ranks = {f"conv_{index}": rank for index, rank in enumerate(config.conv_ranks) if rank}
    input_model = keras.Model(teacher.input["features"], {name: teacher.get_layer(name).input for name in ranks})
    batches = (draw_batch(np.random.default_rng([1, seed])) for seed in range(CALIBRATION_BATCH_COUNT))
    layer_inputs, initial_weights = [input_model(batch["features"]) for batch in batches], dict(weights)
    for name, rank in ranks.items():
        kernel = weights[f"{name}/0"]
        windows = [np.lib.stride_tricks.sliding_window_view(each[name], len(kernel), axis=2) for each in layer_inputs]
        patches = np.concatenate([each.swapaxes(3, 4).reshape(-1, kernel[0, ..., 0].size) for each in windows])
        initial_weights[f"{name}_frequency/0"], initial_weights[f"{name}/0"] = factorize_kernel(kernel, patches, rank)
    set_named_weights(student, initial_weights)
    for layer in iter_weighted_layers(student):
        layer.trainable = layer.name.startswith(("conv_", "projection"))

    def compute_loss(batch: Batch) -> tf.Tensor:
        actual, expected = student(batch), teacher(batch)
        step_error = tf.reduce_mean(tf.square(actual["steps"] - expected["steps"]))
        embedding_cosine = tf.reduce_mean(tf.reduce_sum(actual["embedding"] * expected["embedding"], axis=-1))
        relative_error = step_error / tf.reduce_mean(tf.square(expected["steps"]))
        tags = tf.sigmoid(expected["tag_logits"])
        cross_entropy, entropy = (
            tf.nn.sigmoid_cross_entropy_with_logits(tags, outputs["tag_logits"]) for outputs in (actual, expected)
        )
        tag_divergence = tf.reduce_mean(tf.reduce_sum(cross_entropy - entropy, axis=-1))
        return 100 * (relative_error / 2 + 1 - embedding_cosine + TAG_WEIGHT * tag_divergence)  # scaled for the log

    kernels = [weight for weight in student.trainable_weights if weight.name == "kernel"]
    matrices = [kernel for kernel in kernels if not kernel.path.startswith("conv_0")]
    optimizer = build_optimizer(LEARNING_RATE, step_count, 0.0, matrices)
    TrainingLoop(build_supervised_task(student, compute_loss, draw_batch, optimizer, step_count), directory).train()
    return get_named_weights(student)
