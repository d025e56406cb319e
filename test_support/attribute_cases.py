"""Sounds with an unambiguous count, pitch, glide or envelope. They are synthesized independently of `recipe.scenes`."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import signal

from audiocaption_tf.data.audio_augmentation import db_to_gain, draw_log_uniform
from recipe.dataset import SAMPLE_RATE
from test_support.event_clips import extract_event

# For each group and value, the pattern of an English or Japanese caption that states it.
ATTRIBUTE_PATTERNS = {
    "count": {
        "once": "once|1回",
        "twice": "twice|2回",
        "three times": "three times|3回",
        "four times": "four times|4回",
    },
    "pitch": {"high-pitched": "high-pitched|甲高い|高音の", "low-pitched": "low-pitched|低い|低音の"},
    "glide": {"rises": "rises|上が[りる](?!音)", "falls": "falls in pitch|下が[りる]"},
    "envelope": {"fades": "fades|小さくな|消えて", "grows louder": "grows louder|大きくな"},
}
COUNT_NAMES = dict(enumerate(ATTRIBUTE_PATTERNS["count"], 1))
IMPULSIVE_CATEGORIES = (
    *("dog", "door_wood_knock", "coughing", "sneezing", "water_drops"),
    *("mouse_click", "frog", "car_horn", "crow"),
)
FRAME_SAMPLES, FFT_SIZE = 320, 1024


class AttributeCase(NamedTuple):
    group: str  # a key of `ATTRIBUTE_PATTERNS`
    expected: str  # a value of that group, or "steady"
    samples: np.ndarray  # at `SAMPLE_RATE`


def _build_case(rng: np.random.Generator, group: str, expected: str, samples: np.ndarray) -> AttributeCase:
    """Return a case of `samples` with random padding, a random peak level and noise at -80 dBFS."""
    padded = np.pad(samples / np.abs(samples).max(), rng.integers(0, SAMPLE_RATE, 2)) * db_to_gain(rng.uniform(-30, -3))
    return AttributeCase(group, expected, (padded + rng.normal(0, 1e-4, len(padded))).astype(np.float32))


def _draw_count_case(rng: np.random.Generator, event: np.ndarray) -> AttributeCase:
    count, gap = int(rng.integers(1, 5)), rng.uniform(0.2, 0.9) * SAMPLE_RATE
    events = [np.pad(event * rng.uniform(0.7, 1), (0, int(gap * rng.uniform(0.85, 1.15)))) for _ in range(count)]
    return _build_case(rng, "count", COUNT_NAMES[count], np.concatenate(events))


def _iter_envelope_cases(rng: np.random.Generator, samples: np.ndarray) -> Iterator[AttributeCase]:
    decay = np.linspace(1, 0.02, len(samples)) if rng.random() < 0.5 else np.geomspace(1, 0.02, len(samples))
    for expected, gains in (("fades", decay), ("grows louder", decay[::-1]), ("steady", 1.0)):
        yield _build_case(rng, "envelope", expected, samples * gains)


def _synthesize_chirp(rng: np.random.Generator, seconds: float, start_hz: float, end_hz: float) -> np.ndarray:
    time = np.arange(int(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    samples = signal.chirp(time, start_hz, seconds, end_hz, str(rng.choice(["linear", "logarithmic"])))
    if rng.random() < 0.5 and max(start_hz, end_hz) < 2500:
        samples = samples + 0.5 * samples**2 + 0.4 * samples**3 - 0.25
    return np.asarray(samples * signal.windows.tukey(len(time), 0.01 / seconds))


def iter_synthetic_cases(rng: np.random.Generator, round_count: int = 60) -> Iterator[AttributeCase]:
    """Yield nine cases of tones and noise in each round: two each of count, pitch and glide, and three of envelope."""
    for _ in range(round_count):
        frequency_hz, seconds = draw_log_uniform(rng, 150, 3000), rng.uniform(1, 5)
        noise, burst_length = rng.normal(size=int(seconds * SAMPLE_RATE)), SAMPLE_RATE // 4
        yield _draw_count_case(rng, _synthesize_chirp(rng, rng.uniform(0.08, 0.5), frequency_hz, frequency_hz))
        yield _draw_count_case(rng, noise[:burst_length] * np.geomspace(1, rng.choice([1e-4, 1e-2]), burst_length))
        for expected, pitch_hz in (("low-pitched", rng.uniform(70, 220)), ("high-pitched", rng.uniform(2000, 6000))):
            yield _build_case(rng, "pitch", expected, _synthesize_chirp(rng, seconds, pitch_hz, pitch_hz))
        range_hz = (frequency_hz, min(7000, frequency_hz * rng.uniform(1.5, 5)))
        for expected, (start_hz, end_hz) in (("rises", range_hz), ("falls", range_hz[::-1])):
            yield _build_case(rng, "glide", expected, _synthesize_chirp(rng, rng.uniform(0.5, 4), start_hz, end_hz))
        carrier = noise if rng.random() < 0.4 else _synthesize_chirp(rng, seconds, frequency_hz, frequency_hz)
        yield from _iter_envelope_cases(rng, carrier)


def iter_real_cases(rng: np.random.Generator, clips: list[tuple[str, np.ndarray]]) -> Iterator[AttributeCase]:
    """Yield suitable `clips` unchanged (pitch), cut and repeated (count), or with a varying gain or speed.

    Args:
        clips: Pairs of an ESC-50 category and samples at `SAMPLE_RATE`.
    """
    for category, clip in clips:
        event = extract_event(clip)
        frequencies_hz, power = signal.welch(event, SAMPLE_RATE, nperseg=512)
        cumulative_power = np.cumsum(power * (frequencies_hz > 60)) / np.sum(power * (frequencies_hz > 60))
        if cumulative_power[frequencies_hz <= 300][-1] > 0.9:
            yield AttributeCase("pitch", "low-pitched", clip)
        elif cumulative_power[frequencies_hz <= 1800][-1] < 0.1:
            yield AttributeCase("pitch", "high-pitched", clip)
        if category in IMPULSIVE_CATEGORIES and (impulse := _find_single_impulse(clip)) is not None:
            yield from (_draw_count_case(rng, impulse) for _ in range(2))
        excerpt = event[: 4 * SAMPLE_RATE]
        if len(event) > 4.5 * SAMPLE_RATE and np.ptp(20 * np.log10(excerpt.reshape(16, -1).std(axis=1))) < 4:
            yield from _iter_envelope_cases(rng, excerpt)
        if (tone := _find_constant_tone(event)) is not None:
            for expected, speeds in (("rises", (0.7, 1.4)), ("falls", (1.4, 0.7))):
                positions = np.cumsum(np.geomspace(*speeds, len(tone)))
                yield _build_case(rng, "glide", expected, np.interp(positions, np.arange(len(tone)), tone))


def _find_single_impulse(samples: np.ndarray) -> np.ndarray | None:
    """Return the loudest span between two dips of 25 dB, if it is at most 1 s long and has a single peak."""
    frames = samples[: len(samples) // FRAME_SAMPLES * FRAME_SAMPLES].reshape(-1, FRAME_SAMPLES)
    levels_db = 20 * np.log10(frames.std(axis=1) + 1e-9)
    peak, dips = levels_db.argmax(), np.flatnonzero(levels_db < levels_db.max() - 25)
    first, last = dips[dips < peak].max(initial=0), dips[dips > peak].min(initial=10**6)
    peak_count = len(signal.find_peaks(levels_db[first : last + 1], prominence=8)[0])
    return (
        frames[first : last + 1].ravel() if (last - first) * FRAME_SAMPLES <= SAMPLE_RATE and peak_count <= 1 else None
    )


def _find_constant_tone(samples: np.ndarray) -> np.ndarray | None:
    """Return the first 2 s, if their strongest partial is prominent, above 200 Hz, and mostly at one frequency."""
    excerpt, first_bin = samples[: 2 * SAMPLE_RATE], 4
    spectra = signal.spectrogram(excerpt, nperseg=FFT_SIZE)[2][first_bin:]
    if len(samples) < SAMPLE_RATE or np.median(spectra.max(axis=0) / spectra.sum(axis=0)) < 0.1:
        return None
    peaks_hz = (spectra.argmax(axis=0) + first_bin) * SAMPLE_RATE / FFT_SIZE
    is_loud = spectra.max(axis=0) > spectra.max() * 10 ** (-15 / 10)
    is_constant = (np.abs(peaks_hz / np.median(peaks_hz) - 1) < 0.05) & is_loud
    return excerpt if np.median(peaks_hz) > 200 and is_constant.mean() > 0.5 else None
