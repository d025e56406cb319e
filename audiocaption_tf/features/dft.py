"""A real DFT as two small matrix products (one Cooley-Tukey split).

TFLite runs these several times faster than its own FFT, which also takes only powers of two.
"""

import numpy as np
import tensorflow as tf


class MatrixDft:
    """Spectra of `size` points. A frame is read as rows of `radix` samples, and is zero-padded if it is shorter."""

    def __init__(self, size: int, radix: int) -> None:
        self.size, self.radix = size, radix
        # A real signal needs only half of the coarse DFT. The bins above size / 2 then mirror the missing ones.
        self.residue_count = size // radix // 2 + 1
        grid = np.arange(self.residue_count)[:, None] + size // radix * np.arange(radix)
        self.bins = np.minimum(grid, size - grid)
        self.bin_weights = 1 / np.bincount(self.bins.ravel())[self.bins]  # some bins occur twice
        self.fine_matrices = np.exp(
            -2j * np.pi / size * np.arange(radix)[:, None] * grid[:, None]
        )  # twiddle factors included

    def compute_spectrum(self, frames: tf.Tensor) -> tf.Tensor:
        """Map `(n, samples)` to `(residue_count, n, 2 * radix)`: the real parts at `bins`, then the imaginary."""
        radix, rows = self.radix, frames.shape[1] // self.radix
        columns = tf.reshape(tf.transpose(tf.reshape(frames, (-1, rows, radix)), (0, 2, 1)), (-1, rows))
        coarse = tf.reshape(tf.matmul(columns, self._build_coarse_matrix(frames.shape[1])), (-1, self.residue_count, 2))
        pairs = tf.reshape(tf.transpose(coarse, (1, 0, 2)), (self.residue_count, -1, 2 * radix))
        return tf.matmul(pairs, _convert_to_real_matrices(self.fine_matrices))

    def compute_inverse(self, spectrum: tf.Tensor, sample_count: int) -> tf.Tensor:
        """Map a result of `compute_spectrum` to the first samples `(n, sample_count)` of each frame."""
        weights = self.bin_weights * np.where(self.bins % (self.size // 2), 2, 1) / self.size
        pairs = tf.matmul(spectrum, _convert_to_real_matrices(self.fine_matrices * weights[:, None]).transpose(0, 2, 1))
        coarse = tf.transpose(tf.reshape(pairs, (self.residue_count, -1, 2)), (1, 0, 2))
        columns = tf.matmul(tf.reshape(coarse, (-1, 2 * self.residue_count)), self._build_coarse_matrix(sample_count).T)
        rows = tf.transpose(tf.reshape(columns, (-1, self.radix, sample_count // self.radix)), (0, 2, 1))
        return tf.reshape(rows, (-1, sample_count))

    def compute_band_power(self, frames: tf.Tensor, filters: np.ndarray) -> tf.Tensor:
        """Map frames `(n, samples)` to their power `(n, bands)` through `filters` `(size / 2 + 1, bands)`."""
        squares = tf.square(self.compute_spectrum(frames))
        power = tf.transpose(squares[..., : self.radix] + squares[..., self.radix :], (1, 0, 2))
        weights = (filters[self.bins] * self.bin_weights[..., None]).reshape(self.bins.size, -1).astype(np.float32)
        return tf.matmul(tf.reshape(power, (-1, self.bins.size)), weights)

    def _build_coarse_matrix(self, sample_count: int) -> np.ndarray:
        """Return the DFT over rows, `(rows, 2 * residue_count)`, with real and imaginary parts interleaved."""
        cycles = np.outer(np.arange(0, sample_count, self.radix), np.arange(self.residue_count)) / self.size
        return np.exp(-2j * np.pi * cycles).astype(np.complex64).view(np.float32)


def _convert_to_real_matrices(matrices: np.ndarray) -> np.ndarray:
    """Convert complex matrices to real ones, whose inputs are interleaved and whose outputs are planar."""
    rows = np.stack([matrices, 1j * matrices], axis=2).reshape(len(matrices), -1, matrices.shape[2])
    return np.concatenate([rows.real, rows.imag], axis=2, dtype=np.float32)
