"""The `paper` front end: 80 MFCCs and the fundamental frequency of 44.1 kHz audio."""

from typing import Any

import keras
import librosa
import numpy as np
import scipy.fft
import tensorflow as tf

from audiocaption_tf.features.dft import MatrixDft
from audiocaption_tf.features.front_end import FrontEnd, get_batch_size

COEFFICIENT_COUNT = 80
MEL_BAND_COUNT = 128
MIN_PERIOD_SAMPLES, MAX_PERIOD_SAMPLES = 11, 511  # 4 kHz down to 86 Hz
TROUGH_THRESHOLD = 0.1


@keras.saving.register_keras_serializable("audiocaption")
class MfccF0(FrontEnd):
    """Table 1's features, each scaled by a constant to a standard deviation of about 1.

    They are librosa's `mfcc` and `yin` without `center` or `top_db`, which depend on the whole clip and cannot stream.
    """

    sample_rate = 44100
    window_samples = 2048
    hop_samples = 512
    block_frames = 48
    feature_count = COEFFICIENT_COUNT + 1

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.frame_dft = MatrixDft(self.window_samples, radix=32)
        self.hop_dft = MatrixDft(2 * self.hop_samples, radix=16)
        self.window = librosa.filters.get_window("hann", self.window_samples).astype(np.float32)
        self.filters = librosa.filters.mel(sr=self.sample_rate, n_fft=self.window_samples, n_mels=MEL_BAND_COUNT).T
        dct_matrix = scipy.fft.dct(np.eye(MEL_BAND_COUNT), norm="ortho")[:, :COEFFICIENT_COUNT]
        self.dct_matrix = (dct_matrix * 10 / np.log(10)).astype(np.float32)

    def transform_frames(self, frames: tf.Tensor) -> tf.Tensor:
        features = self.scale_features(self.compute_mfcc(frames), self.compute_f0(frames))
        return tf.reshape(features, (get_batch_size(frames), -1, self.feature_count))

    def scale_features(self, mfcc: tf.Tensor, f0: tf.Tensor) -> tf.Tensor:
        """Map coefficients `(n, 80)` and frequencies `(n,)` in Hz to features `(n, 81)` near 0."""
        order = np.arange(COEFFICIENT_COUNT, dtype=np.float32)
        scaled_mfcc = (mfcc + np.float32(400) * (order == 0)) * ((1 + order) ** 0.75 / 100)
        return tf.concat([scaled_mfcc, tf.math.log(f0 / 440)[:, None]], axis=1)

    def compute_mfcc(self, frames: tf.Tensor) -> tf.Tensor:
        """Map frames `(batch, n, window_samples)` to coefficients `(batch * n, 80)`."""
        bands = self.frame_dft.compute_band_power(
            tf.reshape(frames * self.window, (-1, self.window_samples)), self.filters
        )
        return tf.matmul(tf.math.log(tf.maximum(bands, 1e-10)), self.dct_matrix)

    def compute_f0(self, frames: tf.Tensor) -> tf.Tensor:
        """Map consecutive frames to `(batch * n,)` in Hz, by YIN (de Cheveigné and Kawahara, 2002)."""
        correlation = self._compute_autocorrelation(frames)
        energy = tf.cumsum(tf.square(tf.reshape(frames[..., :MAX_PERIOD_SAMPLES], (-1, MAX_PERIOD_SAMPLES))), axis=1)
        difference = 2 * (correlation[:, :1] - correlation[:, 1:]) - energy
        lags = np.arange(1, MAX_PERIOD_SAMPLES + 1, dtype=np.float32)
        curve = (difference * lags / (tf.cumsum(difference, axis=1) + 1e-30))[:, MIN_PERIOD_SAMPLES - 1 :]

        # The first trough under the threshold, or else the lowest point.
        following = tf.concat([curve[:, 1:], curve[:, -1:]], axis=1)
        troughs = tf.where(curve <= tf.minimum(following, TROUGH_THRESHOLD), -1.0, curve)
        best = tf.argmin(troughs, axis=1, output_type=tf.int32)

        # Parabolic interpolation refines the period, except at the ends of the range.
        inner = tf.clip_by_value(best, 1, curve.shape[1] - 2)
        before, center, after = tf.unstack(tf.gather(curve, inner[:, None] + [-1, 0, 1], batch_dims=1), 3, axis=1)
        curvature, slope = before + after - 2 * center, (after - before) / 2
        is_refinable = tf.equal(inner, best) & (tf.abs(slope) < tf.abs(curvature))
        return self.sample_rate / (
            tf.cast(best + MIN_PERIOD_SAMPLES, tf.float32) - tf.where(is_refinable, slope / curvature, 0.0)
        )

    def _compute_autocorrelation(self, frames: tf.Tensor) -> tf.Tensor:
        """Return `(batch * n, hop_samples)`, as the sum of each hop's correlations with itself and the next hop.

        Each hop is thus transformed once, not once for every frame that contains it.
        """
        dft, batch_size = self.hop_dft, get_batch_size(frames)
        hops = tf.concat(
            [
                frames[..., : self.hop_samples],
                tf.reshape(frames[:, -1, self.hop_samples :], (batch_size, -1, self.hop_samples)),
            ],
            axis=1,
        )
        spectrum = dft.compute_spectrum(tf.reshape(hops, (-1, self.hop_samples)))
        spectrum = tf.reshape(spectrum, (dft.residue_count, batch_size, -1, 2 * dft.radix))
        real, imaginary = spectrum[..., : dft.radix], spectrum[..., dft.radix :]
        power = tf.square(real) + tf.square(imaginary)
        delay = np.where(dft.bins % 2, -1, 1).astype(np.float32)[:, None, None]  # by one hop, half of the size
        a, b, c, d = real[:, :, :-1], imaginary[:, :, :-1], real[:, :, 1:] * delay, imaginary[:, :, 1:] * delay

        def sum_three_hops(hops: tf.Tensor) -> tf.Tensor:
            return hops[:, :, :-2] + hops[:, :, 1:-1] + hops[:, :, 2:]

        parts = [sum_three_hops(power[:, :, :-1] + a * c + b * d) + power[:, :, 3:], sum_three_hops(a * d - b * c)]
        return dft.compute_inverse(
            tf.reshape(tf.concat(parts, -1), (dft.residue_count, -1, 2 * dft.radix)), self.hop_samples
        )
