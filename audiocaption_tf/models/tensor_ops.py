"""Tensor operations in a form that converts to few builtin TFLite ops. Booleans are the floats 0 and 1."""

import numpy as np
import tensorflow as tf


def encode_one_hot(indices: tf.Tensor, size: int) -> tf.Tensor:
    """Map int32 `indices` `(...)` to float32 `(..., size)`."""
    return tf.cast(indices[..., None] == np.arange(size, dtype=np.int32), tf.float32)


def is_positive(x: tf.Tensor) -> tf.Tensor:
    """Return 1 where `x` > 0, else 0. XNNPACK does not delegate comparisons."""
    return tf.minimum(tf.nn.relu(x) * 1e30, 1.0)


def select(condition: tf.Tensor, if_true: tf.Tensor, if_false: tf.Tensor) -> tf.Tensor:
    """Return `tf.where` for a `condition` of 0 or 1. XNNPACK does not delegate selects."""
    return condition * if_true + (1 - condition) * if_false
