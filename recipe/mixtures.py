"""Random mixtures of recordings and synthetic sounds, with the origin of each step of each layer."""

from typing import NamedTuple

import numpy as np

from audiocaption_tf.data.audio_augmentation import (
    apply_gain,
    apply_random_eq,
    change_speed,
    db_to_gain,
    draw_log_uniform,
)
from audiocaption_tf.models.conv_encoder import STEP_SAMPLES
from recipe import effects, synthesis
from recipe.dataset import SAMPLE_RATE, AudioDataset

STEP_COUNTS = (40, 20, 8, 4)  # the lengths of mixtures: about 10, 5, 2 and 1 s
STEP_COUNT_FRACTIONS = (0.4, 0.35, 0.15, 0.1)
MAX_LAYER_COUNT = 5
SYNTHETIC_PROBABILITY = 0.05
REFERENCE_GAIN = db_to_gain(-16)  # the RMS of the loudest 0.1 s at the reference level


class MixtureLayer(NamedTuple):
    origin: int | str  # the index of a recording, or a key of `synthesis.SYNTHESIZERS`
    samples: np.ndarray  # as long as the mixture, at the layer's relative level
    origin_steps: np.ndarray  # for each step of the mixture, the index of the recording's step


class Mixture(NamedTuple):
    samples: np.ndarray  # at the reference level
    layers: list[MixtureLayer]


def get_step_count(shard_index: int) -> int:
    """Return the length of a shard's mixtures. A golden-ratio sequence meets `STEP_COUNT_FRACTIONS` in few shards."""
    return STEP_COUNTS[np.searchsorted(np.cumsum(STEP_COUNT_FRACTIONS), shard_index * 0.618034 % 1)]


def scale_to_reference_level(samples: np.ndarray) -> np.ndarray:
    return np.asarray(effects.normalize_rms(samples) * REFERENCE_GAIN)


def apply_random_level(rng: np.random.Generator, samples: np.ndarray) -> np.ndarray:
    """Apply a gain from -45 to 14 dB, limited to full scale."""
    return apply_gain(samples, rng.triangular(-45, 2, 14))


def draw_speed(rng: np.random.Generator, is_speech: bool) -> float:
    """Return a speed factor. Its range is narrow for speech, where pitch determines the speaker's label."""
    return float(np.exp(rng.normal(0, 0.03 if is_speech else 0.1)))


def compute_elapsed_samples(length: int, start: int) -> np.ndarray:
    """Return the samples from index `start` to the end of each step of a mixture of `length` samples, at least 0."""
    return (np.arange(STEP_SAMPLES, length + 1, STEP_SAMPLES) - start).clip(0)


def _draw_layer(
    rng: np.random.Generator, dataset: AudioDataset, length: int, span: tuple[float, float], index: int | None
) -> MixtureLayer:
    """Return recording `index`, or a random sound if it is None, within `span`, in fractions of `length` samples."""
    start, stop = (int(fraction * length) for fraction in span)
    origin: int | str = dataset.draw_index(rng) if index is None else index
    offset, speed = 0, 1.0
    if index is None and rng.random() < SYNTHETIC_PROBABILITY:
        origin, samples = synthesis.draw_named_sound(rng, stop - start)
    else:
        if rng.random() < 0.7:
            speed = draw_speed(rng, dataset.is_speech[int(origin)])
        recording, crop_length = dataset[int(origin)], int((stop - start) * speed)
        offset = effects.draw_crop_start(rng, recording, crop_length)
        samples = change_speed(recording[offset : offset + crop_length], SAMPLE_RATE, speed)[: stop - start]
    start += int(rng.random() ** 2 * (stop - start - len(samples)))
    period = len(samples) + int(rng.random() ** 2 * 2 * SAMPLE_RATE) if rng.random() < 0.5 else length
    track = np.zeros(length, np.float32)
    track[start:stop] = np.resize(np.pad(samples, (0, period - len(samples))), stop - start)
    if rng.random() < 0.2:
        track = effects.add_random_reverb(rng, track, dataset.impulse_responses, draw_log_uniform(rng, 0.2, 2))
    positions = offset + compute_elapsed_samples(length, start) % max(period, 1) * speed
    return MixtureLayer(origin, effects.normalize_rms(track), positions.astype(int) // STEP_SAMPLES)


def draw_mixture(rng: np.random.Generator, dataset: AudioDataset, step_count: int) -> Mixture:
    """Return `step_count` steps of one sound, consecutive sounds or overlapping sounds, through a random channel."""
    length, full_span = step_count * STEP_SAMPLES, (0.0, 1.0)

    def draw_scaled_layer(span: tuple[float, float], gain_db: float = 0.0, index: int | None = None) -> MixtureLayer:
        layer = _draw_layer(rng, dataset, length, span, index)
        return layer._replace(samples=layer.samples * db_to_gain(gain_db))

    def draw_span() -> tuple[float, float]:
        start = max(0.0, rng.uniform(-0.6, 0.7))
        return start, min(1.0, start + rng.uniform(0.25, 1.5))

    layout = rng.choice(["single", "sequence", "overlap"], p=[0.4, 0.25, 0.35] if step_count > 8 else [0.75, 0.0, 0.25])
    if layout == "sequence":
        edges = np.cumsum([0, *rng.uniform(1, 2.5, rng.choice([2, 2, 2, 3]))])
        spans = np.stack([edges[:-1], edges[1:] - rng.uniform(0, 0.15)], axis=1) / edges[-1]
        layers = [draw_scaled_layer((start, stop), rng.normal(0, 4)) for start, stop in spans]
    else:
        layers = [draw_scaled_layer(full_span)]
    if layout == "overlap":
        layers.append(draw_scaled_layer(draw_span(), rng.uniform(-10, 8)))
    if rng.random() < 0.25:
        layers.append(draw_scaled_layer(draw_span(), rng.uniform(-8, 12), dataset.draw_speech_index(rng)))
    if rng.random() < 0.15:
        layers.append(draw_scaled_layer(full_span, rng.uniform(-35, -15)))

    samples = np.sum([layer.samples for layer in layers], axis=0)
    if rng.random() < 0.5:
        samples += effects.draw_noise(rng, length) * db_to_gain(rng.triangular(-60, -25, -8))
    if rng.random() < 0.2:
        samples = effects.apply_automatic_gain(rng, samples)
    if rng.random() < 0.6:
        samples = apply_random_eq(samples, SAMPLE_RATE, rng)
    if rng.random() < 0.15:
        clip_level = np.abs(samples).max() * db_to_gain(rng.uniform(-26, -4))
        samples = samples.clip(-clip_level, clip_level)
    return Mixture(scale_to_reference_level(samples).astype(np.float32), layers)
