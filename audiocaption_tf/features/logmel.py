"""The `edge` front end: log-mel frames of 16 kHz audio."""

from typing import Any

import keras
import librosa
import numpy as np
import tensorflow as tf

from audiocaption_tf.features.dft import MatrixDft
from audiocaption_tf.features.front_end import FrontEnd, get_batch_size

FLOOR_DB = -100.0
DB_PER_UNIT = 40.0


def convert_to_features(power: tf.Tensor) -> tf.Tensor:
    """Map band power to features. Digital silence is 0, so a state of zeros equals preceding silence."""
    return tf.math.log(power * 10 ** (-FLOOR_DB / 10) + 1.0) * float(10 / np.log(10) / DB_PER_UNIT)


def convert_to_power(features: tf.Tensor) -> tf.Tensor:
    """Invert `convert_to_features`."""
    return (tf.exp(features * float(DB_PER_UNIT * np.log(10) / 10)) - 1.0) * 10 ** (FLOOR_DB / 10)


@keras.saving.register_keras_serializable("audiocaption")
class LogMel(FrontEnd):
    """64 mel bands every 16 ms. The bands of a frame add up to its mean square."""

    sample_rate = 16000
    window_samples = 512
    hop_samples = 256
    block_frames = 32
    feature_count = 64

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.window = librosa.filters.get_window("hann", self.window_samples).astype(np.float32)
        self.filters = librosa.filters.mel(
            sr=self.sample_rate,
            n_fft=self.window_samples,
            n_mels=self.feature_count,
            fmin=40,
            fmax=7700,
            htk=True,
            norm=None,
        ).T * float(2 / self.window_samples / np.sum(self.window**2))

    def transform_frames(self, frames: tf.Tensor) -> tf.Tensor:
        bands = MatrixDft(self.window_samples, radix=16).compute_band_power(
            tf.reshape(frames * self.window, (-1, self.window_samples)), self.filters
        )
        return convert_to_features(tf.reshape(bands, (get_batch_size(frames), -1, self.feature_count)))
