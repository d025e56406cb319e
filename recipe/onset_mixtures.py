"""The event head's training data: mixtures with many onsets, about half of them under speech."""

import numpy as np

from audiocaption_tf.data.audio_augmentation import apply_random_eq, change_speed, db_to_gain, draw_log_uniform
from audiocaption_tf.models.conv_encoder import STEP_SAMPLES
from recipe import effects, mixtures, synthesis
from recipe.dataset import SAMPLE_RATE, AudioDataset
from recipe.mixtures import Mixture, MixtureLayer

STEP_COUNT = 48
MIXTURE_SAMPLES = STEP_COUNT * STEP_SAMPLES
MAX_LAYER_COUNT = 14
SPEECH_PROBABILITY = 0.55


def _draw_layer(
    rng: np.random.Generator, dataset: AudioDataset, start: int, max_length: int, *, is_speech: bool
) -> tuple[MixtureLayer, int]:
    """Return a layer with at most `max_length` samples of one sound from index `start`, and the sound's end index."""
    origin: int | str = dataset.draw_speech_index(rng) if is_speech else dataset.draw_index(rng)
    offset, speed = 0, mixtures.draw_speed(rng, dataset.is_speech[int(origin)])
    if not is_speech and rng.random() < mixtures.SYNTHETIC_PROBABILITY:
        origin, samples = synthesis.draw_named_sound(rng, max_length)
    else:
        recording, crop_length = dataset[int(origin)], int(max_length * speed)
        offset = effects.draw_crop_start(rng, recording, crop_length)
        samples = change_speed(effects.trim_silence(recording[offset : offset + crop_length]), SAMPLE_RATE, speed)
    samples, track = effects.normalize_rms(samples[:max_length]), np.zeros(MIXTURE_SAMPLES, np.float32)
    effects.mix_into(track, samples, start)
    track *= db_to_gain(rng.normal(0, 2 if is_speech else 4))
    positions = offset + mixtures.compute_elapsed_samples(MIXTURE_SAMPLES, start) * speed
    return MixtureLayer(origin, track, positions.astype(int) // STEP_SAMPLES), start + len(samples)


def _draw_layers(rng: np.random.Generator, dataset: AudioDataset) -> list[MixtureLayer]:
    """Return consecutive sounds and, with `SPEECH_PROBABILITY`, continuous speech."""
    layers: list[MixtureLayer] = []
    end, has_speech = 0, rng.random() < SPEECH_PROBABILITY
    while has_speech and end < MIXTURE_SAMPLES and len(layers) < MAX_LAYER_COUNT // 2:
        layer, end = _draw_layer(rng, dataset, end, 6 * SAMPLE_RATE, is_speech=True)
        layers.append(layer)
    start = int(rng.uniform(0, 2) * SAMPLE_RATE)
    while start < MIXTURE_SAMPLES - SAMPLE_RATE // 2 and len(layers) < MAX_LAYER_COUNT:
        max_length = int(draw_log_uniform(rng, 0.9, 3.5) * SAMPLE_RATE)
        layer, end = _draw_layer(rng, dataset, start, max_length, is_speech=False)
        layers.append(layer)
        start = end + int(rng.random() ** 2 * 3 * SAMPLE_RATE)
    return layers


def draw_onset_mixture(rng: np.random.Generator, dataset: AudioDataset) -> Mixture:
    """Return a mixture of `MIXTURE_SAMPLES`, with random reverberation, noise and equalization."""
    layers = _draw_layers(rng, dataset)
    samples = np.sum([layer.samples for layer in layers], axis=0)
    if rng.random() < 0.6:
        samples = effects.add_random_reverb(rng, samples, dataset.impulse_responses, draw_log_uniform(rng, 0.15, 1.5))
    if rng.random() < 0.85:
        samples += effects.draw_noise(rng, MIXTURE_SAMPLES) * db_to_gain(rng.triangular(-65, -35, -10))
    if rng.random() < 0.4:
        samples = apply_random_eq(samples, SAMPLE_RATE, rng)
    return Mixture(mixtures.scale_to_reference_level(samples), layers)
