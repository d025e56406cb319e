"""Level measurement, cropping and mixing of mono samples. The basic effects are in `data.audio_augmentation`."""

from collections.abc import Sequence

import numpy as np

from audiocaption_tf.data.audio_augmentation import add_reverb, draw_log_uniform, generate_noise
from recipe.dataset import SAMPLE_RATE

FRAME_SAMPLES = 256
LOUDNESS_WINDOW_FRAMES = 6
ONSET_THRESHOLD_DB = -20.0  # relative to the loudest frame
DECAY_SAMPLES = SAMPLE_RATE // 10


def compute_frame_power(samples: np.ndarray) -> np.ndarray:
    """Return the mean square of each `FRAME_SAMPLES` samples. The last frame is zero-padded."""
    frames = np.pad(samples, (0, -len(samples) % FRAME_SAMPLES)).reshape(-1, FRAME_SAMPLES)
    return np.asarray(np.einsum("ij,ij->i", frames, frames) / FRAME_SAMPLES + 1e-12)


def normalize_rms(samples: np.ndarray) -> np.ndarray:
    """Scale `samples` so that the loudest `LOUDNESS_WINDOW_FRAMES` frames, about 0.1 s, have an RMS of 1."""
    window = np.full(LOUDNESS_WINDOW_FRAMES, 1 / LOUDNESS_WINDOW_FRAMES)
    return np.asarray(samples / float(np.sqrt(np.convolve(compute_frame_power(samples), window).max())))


def find_active_span(frame_power: np.ndarray, threshold_db: float) -> tuple[int, int]:
    """Return the start and stop indices of the frames that exceed `threshold_db`, relative to the loudest."""
    indices = np.flatnonzero(frame_power > frame_power.max() * 10 ** (threshold_db / 10))
    return indices[0], indices[-1] + 1


def trim_silence(samples: np.ndarray) -> np.ndarray:
    """Return `samples` from the first to the last frame above `ONSET_THRESHOLD_DB`, plus `DECAY_SAMPLES`."""
    start, stop = find_active_span(compute_frame_power(samples), ONSET_THRESHOLD_DB)
    return samples[start * FRAME_SAMPLES : stop * FRAME_SAMPLES + DECAY_SAMPLES]


def draw_crop_start(rng: np.random.Generator, samples: np.ndarray, length: int) -> int:
    """Return the start index of `length` samples around a frame that is drawn by its power."""
    cumulative_weights = np.cumsum(compute_frame_power(samples) ** 0.8)
    center = np.searchsorted(cumulative_weights, rng.random() * cumulative_weights[-1]) * FRAME_SAMPLES
    return int(np.clip(center - rng.uniform(0.05, 0.85) * length, 0, max(0, len(samples) - length)))


def crop_loud_region(rng: np.random.Generator, samples: np.ndarray, length: int) -> np.ndarray:
    """Return at most `length` samples that probably contain the labeled sound."""
    return samples[draw_crop_start(rng, samples, length) :][:length]


def add_random_reverb(
    rng: np.random.Generator, samples: np.ndarray, impulse_responses: Sequence[np.ndarray], wet_gain: float
) -> np.ndarray:
    """Apply `add_reverb` with one of `impulse_responses`."""
    return add_reverb(samples, impulse_responses[int(rng.integers(len(impulse_responses)))], wet_gain)


def draw_noise(rng: np.random.Generator, length: int, exponent_range: tuple[float, float] = (0, 2)) -> np.ndarray:
    """Return `length` samples of `generate_noise` with a random exponent; by default, from white to brown."""
    return generate_noise(length, SAMPLE_RATE, rng, rng.uniform(*exponent_range))


def apply_automatic_gain(rng: np.random.Generator, samples: np.ndarray) -> np.ndarray:
    """Simulate a camera's automatic gain control: a compressor with an instant attack and a random release time."""
    power = compute_frame_power(samples)
    release = np.exp(np.arange(len(power)) / draw_log_uniform(rng, 4, 60))
    peak_envelope = np.maximum.accumulate(power * release) / release
    frame_gains = (peak_envelope / peak_envelope.max() + 1e-3) ** -rng.uniform(0.1, 0.4)
    gains = np.interp(np.arange(len(samples)), np.arange(len(power)) * FRAME_SAMPLES, frame_gains)
    return np.asarray(samples * gains.astype(np.float32))


def mix_into(track: np.ndarray, samples: np.ndarray, start: int) -> None:
    """Add `samples` to `track` in place from index `start`, truncated at the end of `track`."""
    truncated = samples[: max(0, len(track) - start)]
    track[start : start + len(truncated)] += truncated
