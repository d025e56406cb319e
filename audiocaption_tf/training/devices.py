"""The `tf.distribute` strategy of a run: one device, all of a machine's GPUs, or the workers of `TF_CONFIG`."""

import os
import zlib

import tensorflow as tf

from audiocaption_tf.errors import UsageError


def choose_strategy() -> tf.distribute.Strategy:
    """Return the strategy for the visible devices. Call it before any TensorFlow operation."""
    gpus = tf.config.get_visible_devices("GPU")
    if gpus:
        tf.config.experimental.enable_op_determinism()
    if os.environ.get("TF_CONFIG"):
        try:
            return tf.distribute.MultiWorkerMirroredStrategy()
        except (ValueError, TypeError, AttributeError) as error:
            raise UsageError(f"TF_CONFIG does not describe a cluster: {error}") from error
    return tf.distribute.MirroredStrategy() if len(gpus) > 1 else tf.distribute.get_strategy()


def format_devices(strategy: tf.distribute.Strategy) -> str:
    return f"{strategy.num_replicas_in_sync} {'GPU' if tf.config.get_visible_devices('GPU') else 'CPU'}"


def is_chief(strategy: tf.distribute.Strategy) -> bool:
    """Return whether this process writes the run directory."""
    return bool(strategy.extended.should_checkpoint) if _is_cluster(strategy) else True


def is_equal_on_all_workers(strategy: tf.distribute.Strategy, text: str) -> bool:
    """Return whether every worker passed the same `text`. Blocks until all workers have called it."""
    if not _is_cluster(strategy):
        return True
    checksum = zlib.crc32(text.encode())
    all_checksums = strategy.gather(strategy.run(tf.function(lambda: tf.constant([checksum], tf.int64))), axis=0)
    return bool(tf.reduce_all(all_checksums == checksum))


def _is_cluster(strategy: tf.distribute.Strategy) -> bool:
    return isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)
