"""The acoustic attributes of a sound, measured on its clean samples as soft targets.

A measurement is a list of votes for the values of one group, and a value's probability is its fraction of the votes.
A vote for `NONE` is for omitting the attribute, so the model learns to state only unambiguous ones.
"""

import numpy as np
from scipy import fft, ndimage, signal

from recipe.dataset import SAMPLE_RATE
from recipe.effects import FRAME_SAMPLES, compute_frame_power

NONE = ""
GROUPS = {
    "silence": ("silent",),
    "count": ("once", "twice", "three times", "four times", "many times"),
    "pitch": ("low", "middle", "high"),
    "glide": ("rises", "falls"),
    "envelope": ("steady", "fades", "grows"),
    "length": ("moment", "second", "couple", "few", "several"),
    "timbre": ("tonal", "metallic", "noisy"),
    "background": ("quiet", "hiss"),
}
NAMES = tuple(name for group in GROUPS.values() for name in group)
LENGTH_EDGES_SECONDS = (0.5, 1.5, 2.8, 5.5)
FRAME_SECONDS = FRAME_SAMPLES / SAMPLE_RATE
FFT_SIZE = 1024
MAX_SPECTRUM_COUNT = 32

type AttributeVotes = dict[str, list[str]]


def encode_votes(votes: AttributeVotes) -> np.ndarray:
    """Return each group's probabilities, `NONE` first, concatenated. A missing group is zeros, which have no loss."""
    return np.array(
        [
            votes[group].count(name) / len(votes[group]) if group in votes else 0
            for group, names in GROUPS.items()
            for name in (NONE, *names)
        ],
        np.float32,
    )


def classify_count(event_count: int) -> str:
    """Return the value of the `count` group, or `NONE` for 0."""
    return GROUPS["count"][min(event_count, 5) - 1] if event_count else NONE


def classify_length(seconds: float) -> str:
    """Return the value of the `length` group."""
    return GROUPS["length"][np.searchsorted(LENGTH_EDGES_SECONDS, seconds)]


def compute_levels_db(samples: np.ndarray) -> np.ndarray:
    """Return each frame's smoothed level in dB, relative to the loudest frame."""
    power = ndimage.uniform_filter1d(compute_frame_power(samples).astype(np.float64), 3).clip(1e-12)
    return np.asarray(10 * np.log10(power / power.max()))


def measure_attributes(samples: np.ndarray) -> AttributeVotes:
    """Return the votes of every group except `background`, for mono samples at `SAMPLE_RATE`."""
    levels_db = compute_levels_db(samples)
    active_frames = _find_active_frames(levels_db)
    start, stop = active_frames[0], active_frames[-1] + 1
    seconds = (stop - start) * FRAME_SECONDS
    padded_levels_db = np.concatenate([[levels_db.min()], levels_db, [levels_db.min()]])
    strong_peaks, all_peaks = (
        signal.find_peaks(padded_levels_db, height, distance=6, prominence=prominence)[0] - 1
        for height, prominence in ((-11, 16), (-20, 10))
    )
    is_repeated = len(strong_peaks) > 1
    envelope = _measure_envelope(levels_db[strong_peaks] if is_repeated else levels_db[start:stop], is_repeated)
    count = [classify_count(len(strong_peaks)), classify_count(len(all_peaks))]
    if count[0] != count[1]:
        count += [NONE, NONE]
    if not is_repeated and seconds > 3.5 and envelope != ["fades"]:
        count = [NONE]
    spectra = _compute_spectra(samples, np.flatnonzero(levels_db > -25))
    tonality = _compute_tonality(spectra)
    return {
        "silence": [NONE],
        "count": count,
        "pitch": _measure_pitch(spectra.sum(axis=0)),
        "glide": _measure_glide(spectra) if tonality > 0.5 and not is_repeated else [NONE],
        "envelope": envelope if seconds > 0.35 else [NONE],
        "length": [classify_length(seconds * factor) for factor in (0.9, 1, 1.1)],
        "timbre": ["tonal" if tonality > 0.7 else "noisy" if tonality < 0.12 else NONE],
    }


def has_constant_pitch(samples: np.ndarray) -> bool:
    """Return whether most frames are loud, and both halves of them have the same prominent partials."""
    levels_db = compute_levels_db(samples)
    loud_frames = np.flatnonzero(levels_db > -15)
    if len(loud_frames) < max(25, 0.6 * len(levels_db)):
        return False
    spectra = _compute_spectra(samples, loud_frames)
    halves = [np.mean(half / half.sum(axis=1, keepdims=True), axis=0) for half in np.array_split(spectra, 2)]
    return _compute_tonality(np.sqrt(halves[0] * halves[1])[None]) > 0.12


def measure_background(samples: np.ndarray) -> list[str]:
    """Return the votes of the `background` group, from the level and the constancy of the noise floor."""
    levels_db = compute_levels_db(samples)
    floor_db = np.percentile(levels_db, 25)
    is_stationary = np.mean(np.abs(levels_db - floor_db) < 3) > 0.35
    return ["quiet" if floor_db < -42 else "hiss" if is_stationary and -30 < floor_db < -12 else NONE]


def _find_active_frames(levels_db: np.ndarray) -> np.ndarray:
    """Return the indices of the frames above the noise floor, or of all frames if there is no distinct floor."""
    floor_db = np.percentile(levels_db, 5)
    return np.flatnonzero(levels_db > (max(floor_db + 6, -32) if floor_db < -14 else -32))


def _measure_envelope(levels_db: np.ndarray, is_repeated: bool) -> list[str]:
    """Compare the thirds of `levels_db`: the levels of the peaks if `is_repeated`, and otherwise of the frames."""
    if len(levels_db) < 3:
        return [NONE]
    thirds_db = np.array([10 * np.log10(np.mean(10 ** (part / 10))) for part in np.array_split(levels_db, 3)])
    for name, (loud_db, middle_db, quiet_db) in (("fades", thirds_db), ("grows", thirds_db[::-1])):
        if loud_db - quiet_db > 4.5 and loud_db - middle_db > -1 and middle_db - quiet_db > 1:
            return [name] if loud_db - quiet_db > (11 if is_repeated else 7) else [name, NONE, NONE]
    return ["steady" if not is_repeated and np.ptp(thirds_db) < 3 and levels_db.std() < 4 else NONE]


def _compute_spectra(samples: np.ndarray, frame_indices: np.ndarray) -> np.ndarray:
    """Return power spectra centered on up to `MAX_SPECTRUM_COUNT` of `frame_indices`, high-passed at 70 Hz."""
    selection = np.linspace(0, len(frame_indices) - 1, min(len(frame_indices), MAX_SPECTRUM_COUNT)).astype(int)
    padded = np.pad(samples, ((FFT_SIZE - FRAME_SAMPLES) // 2, FFT_SIZE))
    windows = padded[frame_indices[selection, None] * FRAME_SAMPLES + np.arange(FFT_SIZE)] * np.hanning(FFT_SIZE)
    frequencies_hz = fft.rfftfreq(FFT_SIZE, 1 / SAMPLE_RATE)
    return np.asarray(np.abs(fft.rfft(windows)) ** 2 * (frequencies_hz**4 / (frequencies_hz**4 + 70.0**4)) + 1e-14)


def _compute_tonality(spectra: np.ndarray) -> float:
    """Return the fraction of the power that is in bins 12 dB above the geometric mean of their neighbors."""
    local_mean = np.exp(ndimage.uniform_filter1d(np.log(spectra[:, 3:]), 25, axis=1))
    return float(spectra[:, 3:][spectra[:, 3:] > 16 * local_mean].sum() / spectra.sum())


def _measure_pitch(spectrum: np.ndarray) -> list[str]:
    quantile_bins = np.searchsorted(np.cumsum(spectrum) / spectrum.sum(), [0.15, 0.5, 0.8])
    lower_hz, median_hz, upper_hz = quantile_bins * SAMPLE_RATE / FFT_SIZE
    if lower_hz > 1000:
        return ["high"] if lower_hz > 1400 else ["high", NONE]
    if upper_hz < 520:
        return ["low"] if upper_hz < 350 else ["low", NONE, "middle"]
    return ["middle" if 400 < median_hz < 1100 and upper_hz < 4 * lower_hz else NONE]


def _measure_glide(spectra: np.ndarray) -> list[str]:
    """Detect a mostly monotonic change in the frequency of the strongest partial."""
    if len(spectra) < 12:
        return [NONE]
    steps_octaves = np.diff(np.log2(spectra.argmax(axis=1) + 1))
    steps_octaves = steps_octaves[np.abs(steps_octaves) < 0.3]  # larger steps are jumps between partials
    octaves = steps_octaves.sum()
    if abs(octaves) < 0.2 or abs(octaves) < 0.55 * np.abs(steps_octaves).sum():
        return [NONE]
    return ["rises" if octaves > 0 else "falls"] + [NONE] * bool(abs(octaves) < 0.35)
