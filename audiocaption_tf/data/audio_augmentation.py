"""Audio effects and feature masks that do not invalidate a recording's caption. Waveforms are mono `(n,)` arrays."""

import numpy as np
import soxr
from scipy import fft, signal

EQ_RANGE_LOG2_HZ = (6, 13)  # 64 to 8,192 Hz
EQ_PADDING_SAMPLES = 512  # limits the wraparound of the circular convolution
NOISE_CORNER_HZ = 50  # the spectrum of generated noise is flat below this frequency
MAX_FREQUENCY_MASK_FRACTION = 1 / 5
MAX_TIME_MASK_FRACTION = 1 / 8


def db_to_gain(decibels: float) -> float:
    return float(10 ** (decibels / 20))


def draw_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def change_speed(samples: np.ndarray, sample_rate: int, factor: float) -> np.ndarray:
    """Resample, so that pitch is multiplied by `factor` and duration is divided by it."""
    return np.asarray(soxr.resample(samples, sample_rate * factor, sample_rate, quality="LQ"))


def apply_random_eq(
    samples: np.ndarray,
    sample_rate: int,
    rng: np.random.Generator,
    *,
    band_count: int = 8,
    gain_std_db: float = 3.5,
    limit_bandwidth: bool = True,
) -> np.ndarray:
    """Filter `samples` with a random zero-phase frequency response.

    Args:
        band_count: The number of gains, evenly spaced over `EQ_RANGE_LOG2_HZ` and interpolated linearly.
        gain_std_db: The standard deviation of each gain.
        limit_bandwidth: Whether a high-pass and a low-pass filter may be applied too.
    """
    fft_size = fft.next_fast_len(len(samples) + EQ_PADDING_SAMPLES, real=True)
    frequencies_hz = np.arange(1, fft_size // 2 + 2, dtype=np.float32) * (sample_rate / fft_size)
    gains = 10 ** (rng.normal(0, gain_std_db, band_count) / 20)
    response = np.interp(np.log2(frequencies_hz), np.linspace(*EQ_RANGE_LOG2_HZ, band_count), gains).astype(np.float32)
    if limit_bandwidth and rng.random() < 0.35:
        response /= 1 + (draw_log_uniform(rng, 50, 400) / frequencies_hz) ** rng.uniform(2, 6)
    if limit_bandwidth and rng.random() < 0.25:
        response /= 1 + (frequencies_hz / draw_log_uniform(rng, 3200, 7500)) ** 30
    return np.asarray(fft.irfft(fft.rfft(samples, fft_size) * response, fft_size)[: len(samples)])


def add_reverb(samples: np.ndarray, impulse_response: np.ndarray, wet_gain: float) -> np.ndarray:
    """Add the convolution with `impulse_response`, scaled to an L2 norm of `wet_gain`. The length is unchanged."""
    kernel = impulse_response * (wet_gain / float(np.linalg.norm(impulse_response)))
    kernel[0] += np.copysign(1, kernel[0])  # the dry signal, in phase with the direct path
    return np.asarray(signal.fftconvolve(samples, kernel)[: len(samples)])


def generate_noise(sample_count: int, sample_rate: int, rng: np.random.Generator, exponent: float) -> np.ndarray:
    """Return noise of RMS 1 whose power density is frequency ** -`exponent`: 0 is white, 1 is pink and 2 is brown."""
    fft_size = fft.next_fast_len(sample_count, real=True)
    spectrum = rng.standard_normal(2 * (fft_size // 2 + 1), np.float32).view(np.complex64)
    frequencies_hz = np.arange(len(spectrum), dtype=np.float32) * (sample_rate / fft_size)
    spectrum *= np.maximum(frequencies_hz, NOISE_CORNER_HZ) ** np.float32(-exponent / 2)
    samples = fft.irfft(spectrum, fft_size)[:sample_count]
    return np.asarray(samples / samples.std())


def apply_gain(samples: np.ndarray, gain_db: float) -> np.ndarray:
    """Scale `samples` by `gain_db`, or by less if the peak would exceed 1."""
    return np.asarray(samples * min(db_to_gain(gain_db), 1 / (np.abs(samples).max() + 1e-9)))


def augment_waveform(samples: np.ndarray, sample_rate: int, rng: np.random.Generator) -> np.ndarray:
    """Return float32 samples with a random speed, padding, equalization, reverberation, noise floor and level.

    The duration changes by up to 8%, plus up to 1 s of padding at each end. The peak is at most 1.
    """
    samples = change_speed(samples.astype(np.float32), sample_rate, np.exp(rng.uniform(-0.08, 0.08)))
    samples = np.pad(samples, (rng.random(2) ** 3 * sample_rate).astype(int) + 1)
    samples = apply_random_eq(samples, sample_rate, rng, band_count=6, gain_std_db=3, limit_bandwidth=False)
    samples = add_reverb(samples, _draw_impulse_response(sample_rate // 2, rng), 0.6 * rng.random() ** 2)
    noise = generate_noise(len(samples), sample_rate, rng, exponent=0)
    samples = samples + noise * samples.std() * db_to_gain(rng.uniform(-60, -20))
    return apply_gain(samples, rng.uniform(-15, 5))


def _draw_impulse_response(sample_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return exponentially decaying noise, without a direct path."""
    response = rng.normal(size=sample_count) * np.exp(-np.linspace(0, rng.uniform(6, 25), sample_count))
    response[0] = 0
    return response.astype(np.float32)


def apply_spec_augment(features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return `features` `(frames, width)` with one frequency band and one time span set to their columns' means."""
    frame_count, width = features.shape
    time_mask = _draw_mask(frame_count, MAX_TIME_MASK_FRACTION, rng)
    frequency_mask = _draw_mask(width, MAX_FREQUENCY_MASK_FRACTION, rng)
    return np.where(time_mask[:, None] | frequency_mask, features.mean(axis=0), features)


def _draw_mask(size: int, max_fraction: float, rng: np.random.Generator) -> np.ndarray:
    """Return `size` booleans that are true in one random interval of at most `max_fraction` of them."""
    length = rng.integers(int(size * max_fraction), endpoint=True)
    start = rng.integers(size - length, endpoint=True)
    mask = np.zeros(size, bool)
    mask[start : start + length] = True
    return mask
