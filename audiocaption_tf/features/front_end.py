"""The base class of the front ends. Its framing gives the same frames for a stream as for a whole clip."""

import keras
import numpy as np
import tensorflow as tf


class FrontEnd(keras.layers.Layer):
    """Maps samples `(batch, overlap_samples + n * hop_samples)` to features `(batch, n, feature_count)`.

    A subclass sets the five sizes and implements `transform_frames`. It has no weights.
    """

    sample_rate: int
    window_samples: int
    hop_samples: int
    block_frames: int
    feature_count: int

    @property
    def overlap_samples(self) -> int:
        """The number of samples that a block needs from the previous one."""
        return self.window_samples - self.hop_samples

    @property
    def block_size(self) -> int:
        return self.block_frames * self.hop_samples

    def transform_frames(self, frames: tf.Tensor) -> tf.Tensor:
        """Map unwindowed frames `(batch, n, window_samples)` to features `(batch, n, feature_count)`."""
        raise NotImplementedError

    def call(self, audio: tf.Tensor) -> tf.Tensor:
        # A window is a whole number of hops, so slices do the framing, and TFLite needs no slow gather.
        hops = tf.reshape(audio, (get_batch_size(audio), -1, self.hop_samples))
        count = self.window_samples // self.hop_samples
        return self.transform_frames(tf.concat([hops[:, i : i + 1 - count or None] for i in range(count)], axis=-1))

    def compute_features(self, samples: np.ndarray) -> np.ndarray:
        """Map a whole clip's mono `samples` to `(n, feature_count)`, as a stream of zero-padded blocks would."""
        padded = np.pad(samples.astype(np.float32), (self.overlap_samples, -len(samples) % self.block_size))
        return np.asarray(self.call(tf.constant(padded[None]))[0])


def get_batch_size(x: tf.Tensor) -> int | tf.Tensor:
    """Return the size of the first axis: a constant if it is known, so that an exported graph has static shapes."""
    return x.shape[0] or tf.shape(x)[0]
