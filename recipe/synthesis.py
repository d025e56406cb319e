"""Synthetic sounds with a known pitch, glide, envelope and timbre. Every `length` is in samples at `SAMPLE_RATE`."""

from collections.abc import Callable

import numpy as np
from scipy import signal

from audiocaption_tf.data.audio_augmentation import draw_log_uniform, generate_noise
from recipe.dataset import SAMPLE_RATE
from recipe.effects import draw_noise

TIMBRES = ("pure", "buzzy", "metallic", "noisy")
WAVETABLE_SIZE = 2048


def synthesize_carrier(
    rng: np.random.Generator, timbre: str, length: int, frequency_hz: float, glide_octaves: float = 0.0
) -> np.ndarray:
    """Return a sound of constant level.

    Args:
        timbre: One of `TIMBRES`.
        frequency_hz: The geometric mean of the first and the last fundamental frequency.
        glide_octaves: The change in pitch from start to end.
    """
    progress = np.linspace(0, 1, length, dtype=np.float32)
    seconds = progress * np.float32(length / SAMPLE_RATE)
    if rng.random() < 0.5:
        pitch_hz = frequency_hz * 2 ** (glide_octaves * (progress - 0.5))
    else:
        pitch_hz = frequency_hz * 2 ** (-glide_octaves / 2) * (1 + (2**glide_octaves - 1) * progress)
    if rng.random() < 0.15:  # vibrato
        pitch_hz *= 1 + rng.uniform(0.003, 0.02) * np.sin(2 * np.pi * rng.uniform(4, 8) * seconds)
    cycles = np.cumsum(np.minimum(pitch_hz, 7600), dtype=np.float64) / SAMPLE_RATE

    def synthesize_partial(ratio: float) -> np.ndarray:
        phase = (2 * np.pi * ratio * cycles).astype(np.float32) + rng.uniform(0, 6)
        return np.asarray(np.sin(phase) * (pitch_hz * ratio < 7900))

    if timbre == "pure":
        return np.asarray(synthesize_partial(1) + rng.choice([0, 0, 0.1]) * synthesize_partial(2))
    if timbre == "buzzy":
        step, rolloff = rng.choice([1, 1, 2]), rng.uniform(0.7, 1.4)
        harmonics = np.arange(1, max(2, min(rng.choice([5, 10, 60]), 7900 / pitch_hz.max())), step)
        phases = np.outer(np.linspace(0, 2 * np.pi, WAVETABLE_SIZE, endpoint=False), harmonics)
        wavetable = (np.sin(phases) @ harmonics**-rolloff).astype(np.float32)
        return np.asarray(wavetable[(cycles * WAVETABLE_SIZE).astype(np.int64) % WAVETABLE_SIZE])
    if timbre == "metallic":
        ratios = np.cumprod([1, *rng.uniform(1.25, 1.9, rng.integers(2, 6))])
        return np.sum([synthesize_partial(ratio) * rng.uniform(0.5, 1) * ratio**-0.7 for ratio in ratios], axis=0)
    cutoff = min(0.9, frequency_hz * draw_log_uniform(rng, 0.15, 0.6) / (SAMPLE_RATE / 2))
    baseband = signal.sosfilt(signal.butter(3, cutoff, output="sos"), generate_noise(length, SAMPLE_RATE, rng, 0))
    return np.asarray(baseband * synthesize_partial(1))


def draw_envelope(rng: np.random.Generator, envelope: str, length: int) -> np.ndarray:
    """Return gains `(length,)` with short ramps at both ends. `envelope` is `steady`, `fades` or `grows`."""
    progress = np.linspace(0, 1, length, dtype=np.float32)
    if envelope == "steady":
        gains = np.ones_like(progress)
    elif rng.random() < 0.6:
        gains = 10 ** (-rng.uniform(18, 60) / 20 * progress)
    else:
        gains = np.maximum((1 - progress) ** rng.uniform(0.9, 2.5), rng.choice([0, 0.05]))
    gains = gains[::-1] if envelope == "grows" else gains
    ramp_samples = min(draw_log_uniform(rng, 8, 500), length / 6)
    return np.asarray(gains * np.clip(np.minimum(progress, 1 - progress) * length / ramp_samples, 0, 1), np.float32)


def synthesize_chord(rng: np.random.Generator, length: int) -> np.ndarray:
    """Return one to three simultaneous harmonic tones plus noise, like a horn or a fan."""
    pitches_hz = draw_log_uniform(rng, 150, 900) * np.cumprod(rng.uniform(1.1, 1.5, rng.integers(1, 4)))
    tones = np.diff(np.sum([synthesize_carrier(rng, "buzzy", length + 1, pitch) for pitch in pitches_hz], axis=0))
    return np.asarray(tones / tones.std() + draw_noise(rng, length, (0, 1.5)) * draw_log_uniform(rng, 0.05, 1.5))


def _synthesize_whistling(rng: np.random.Generator, length: int) -> np.ndarray:
    """Return two to eight notes with vibrato and breath noise."""
    note_count = rng.integers(2, 9)
    positions = np.linspace(0, note_count, length, endpoint=False)  # in notes
    window = np.hanning(rng.integers(400, 2400))
    octaves = signal.fftconvolve(rng.normal(0, 0.22, note_count)[positions.astype(int)], window / window.sum(), "same")
    octaves += rng.uniform(0, 0.03) * np.sin(np.arange(length) * 2 * np.pi * rng.uniform(4, 7) / SAMPLE_RATE)
    tone = np.sin(2 * np.pi * np.cumsum(draw_log_uniform(rng, 900, 2300) * 2**octaves) / SAMPLE_RATE)
    gains = np.abs(np.sin(np.pi * positions)) ** rng.uniform(0.2, 1.5)
    gains *= np.interp(positions, range(note_count), rng.uniform(0.3, 1, note_count))
    breath = generate_noise(length, SAMPLE_RATE, rng, 1) * draw_log_uniform(rng, 0.003, 0.04)
    return np.asarray((tone + 0.05 * tone**2 + breath) * gains, np.float32)


def _interpolate_gains(log_gains: np.ndarray, length: int) -> np.ndarray:
    """Return `length` gains whose natural logarithm passes through the evenly spaced `log_gains`."""
    positions = np.linspace(0, len(log_gains) - 1, length)
    return np.asarray(np.exp(np.interp(positions, np.arange(len(log_gains)), log_gains)))


def _synthesize_wind(rng: np.random.Generator, length: int) -> np.ndarray:
    """Return wind on a microphone: modulated low-pass noise with soft clipping."""
    low_pass = signal.butter(2, draw_log_uniform(rng, 80, 600), fs=SAMPLE_RATE, output="sos")
    noise = signal.sosfilt(low_pass, generate_noise(length, SAMPLE_RATE, rng, 0.7))
    slow_gains = _interpolate_gains(rng.normal(0, 0.7, 4), length)
    noise *= slow_gains * _interpolate_gains(rng.normal(0, rng.uniform(0.2, 0.7), 80), length)
    return np.asarray(np.tanh(noise / noise.std() * draw_log_uniform(rng, 0.15, 1.5)), np.float32)


def _synthesize_hum(rng: np.random.Generator, length: int) -> np.ndarray:
    """Return mains hum: 50, 60, 100 or 120 Hz, with random harmonics."""
    phase = 2 * np.pi * rng.choice([50, 60]) * rng.choice([1, 1, 2]) * np.arange(length, dtype=np.float32) / SAMPLE_RATE
    harmonics = np.arange(1, rng.choice([2, 4, 8, 16]), rng.choice([1, 2]))
    amplitudes = rng.lognormal(0, 0.5, len(harmonics)) * harmonics ** -rng.uniform(0.5, 2)
    return np.asarray(amplitudes @ np.sin(np.outer(harmonics, phase)), np.float32)


def _synthesize_pulses(rng: np.random.Generator, length: int, frequency_hz: float, pattern: list[float]) -> np.ndarray:
    """Return a gated tone. `pattern` lists alternating on and off durations in seconds, and repeats."""
    gate = np.repeat(np.arange(len(pattern)) % 2 == 0, (np.array(pattern) * SAMPLE_RATE).astype(int))
    gains = np.convolve(np.resize(gate, length), np.hanning(rng.integers(8, 100)), "same")
    tone = synthesize_carrier(rng, str(rng.choice(["pure", "buzzy"])), length, frequency_hz)
    return np.asarray(tone * gains, np.float32)


def _synthesize_bell(rng: np.random.Generator, length: int) -> np.ndarray:
    """Return one strike of a minor-third bell. Higher partials decay faster."""
    ratios = np.array([0.5, 1, 1.2, 1.5, 2, 2.5, 2.67, 3, 4, 5.3, 6.6]) * rng.lognormal(0, 0.025, 11)
    frequencies_hz = draw_log_uniform(rng, 150, 1100) * ratios[:, None]
    seconds = np.arange(length, dtype=np.float32) / SAMPLE_RATE
    decays = np.exp(-seconds * draw_log_uniform(rng, 0.4, 2) * ratios[:, None] ** 0.8) * (frequencies_hz < 7800)
    beats = 1 + 0.3 * np.sin(rng.uniform(0, 25, (len(ratios), 1)) * seconds)
    partials = np.sin(2 * np.pi * frequencies_hz * seconds) * decays * beats
    return np.asarray(rng.lognormal(0, 0.6, len(ratios)) @ partials, np.float32)


def _apply_random_envelope(rng: np.random.Generator, samples: np.ndarray) -> np.ndarray:
    envelope = str(rng.choice(["steady", "steady", "fades", "grows"]))
    return np.asarray(samples * draw_envelope(rng, envelope, len(samples)))


def _synthesize_tone(rng: np.random.Generator, length: int) -> np.ndarray:
    length = min(length, int(draw_log_uniform(rng, 0.7, 12) * SAMPLE_RATE))
    timbre, octaves = str(rng.choice(["pure", "pure", "buzzy"])), rng.normal() * rng.choice(2)
    tone = synthesize_carrier(rng, timbre, length, draw_log_uniform(rng, 180, 6000), octaves)
    return _apply_random_envelope(rng, tone)


def _synthesize_beeps(rng: np.random.Generator, length: int) -> np.ndarray:
    pattern = [draw_log_uniform(rng, 0.05, 0.5), draw_log_uniform(rng, 0.15, 3)]
    return _synthesize_pulses(rng, length, draw_log_uniform(rng, 300, 3500), pattern)


def _synthesize_smoke_alarm(rng: np.random.Generator, length: int) -> np.ndarray:
    """Return the three-pulse evacuation signal of ISO 8201."""
    pattern = np.array([0.5, 0.5, 0.5, 0.5, 0.5, 1.5]) * rng.uniform(0.9, 1.1)
    return _synthesize_pulses(rng, length, rng.uniform(2800, 3500), pattern.tolist())


SYNTHESIZERS: dict[str, Callable[[np.random.Generator, int], np.ndarray]] = {
    "hum": _synthesize_hum,
    "tone": _synthesize_tone,
    "beep": _synthesize_beeps,
    "fire alarm": _synthesize_smoke_alarm,
    "bell": _synthesize_bell,
    "whistling": _synthesize_whistling,
    "wind": _synthesize_wind,
    "white noise": lambda rng, length: _apply_random_envelope(rng, draw_noise(rng, length, (-0.3, 1))),
}


def draw_named_sound(rng: np.random.Generator, length: int) -> tuple[str, np.ndarray]:
    """Return the name of a source in `SYNTHESIZERS`, and at most `length` samples that imitate it."""
    name = list(SYNTHESIZERS)[rng.integers(len(SYNTHESIZERS))]
    return name, SYNTHESIZERS[name](rng, length).astype(np.float32)
