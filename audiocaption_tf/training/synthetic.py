"""Random synthetic sounds, as out-of-distribution examples."""

import numpy as np

from audiocaption_tf.data.audio_augmentation import draw_log_uniform


def synthesize_sound(sample_rate: int, rng: np.random.Generator) -> np.ndarray:
    """Return 1 to 4 s of white, colored or band-limited noise, or of a gliding tone; steady, gated or decaying."""
    time = np.arange(round(rng.uniform(1, 4) * sample_rate)) / sample_rate
    pitch_hz, noise = draw_log_uniform(rng, 60, 5000), rng.normal(size=len(time))
    if rng.random() < 0.6:
        octaves = np.log2((np.fft.rfftfreq(len(time), 1 / sample_rate) + 20) / pitch_hz)
        responses = [np.ones_like(octaves), 2 ** (-rng.random() * octaves), np.exp(-np.square(octaves))]
        samples = np.fft.irfft(np.fft.rfft(noise) * responses[rng.integers(len(responses))], len(time))
    else:
        cycles = np.cumsum(pitch_hz * 2 ** (rng.choice([0.0, 0.0, -0.3, 0.3]) * time)) / sample_rate
        samples = np.sin(2 * np.pi * cycles) if rng.random() < 0.5 else cycles % 1 - 0.5
    phase = time * rng.uniform(0.5, 6) % 1
    envelopes = [np.ones_like(time), np.ones_like(time), phase < 0.5, np.exp(-20 * phase)]
    samples = samples / np.abs(samples).max() * envelopes[rng.integers(len(envelopes))] + 1e-3 * noise
    return np.asarray(samples * 10 ** rng.uniform(-2.5, -0.2), np.float32)
