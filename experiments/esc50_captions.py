"""Model-labelled captions for ESC-50: a phrase for each category, and details measured from each clip."""

import numpy as np
from scipy import signal

from recipe.dataset import SAMPLE_RATE

HOP_SAMPLES = 320
DETAIL_COUNT_RANGES = ((0, 1), (1, 3), (3, 6), (6, 8))  # half-open; a clip has one caption for each
PHRASES = {
    "dog": "a dog barks",
    "rooster": "a rooster crows",
    "pig": "a pig grunts",
    "cow": "a cow moos",
    "frog": "a frog croaks",
    "cat": "a cat meows",
    "hen": "a hen clucks",
    "insects": "an insect buzzes",
    "sheep": "a sheep bleats",
    "crow": "a crow caws",
    "rain": "rain falls",
    "sea_waves": "waves crash",
    "crackling_fire": "a fire crackles",
    "crickets": "crickets chirp",
    "chirping_birds": "birds sing",
    "water_drops": "water drips",
    "wind": "wind blows",
    "pouring_water": "water pours",
    "toilet_flush": "a toilet flushes",
    "thunderstorm": "thunder rumbles",
    "crying_baby": "a baby cries",
    "sneezing": "someone sneezes",
    "clapping": "people clap",
    "breathing": "someone breathes",
    "coughing": "someone coughs",
    "footsteps": "someone walks",
    "laughing": "someone laughs",
    "brushing_teeth": "a toothbrush scrubs",
    "snoring": "someone snores",
    "drinking_sipping": "someone drinks",
    "door_wood_knock": "someone knocks",
    "mouse_click": "a mouse clicks",
    "keyboard_typing": "a keyboard clatters",
    "door_wood_creaks": "a door creaks",
    "can_opening": "a can opens",
    "washing_machine": "a washer churns",
    "vacuum_cleaner": "a vacuum runs",
    "clock_alarm": "an alarm rings",
    "clock_tick": "a clock ticks",
    "glass_breaking": "glass breaks",
    "helicopter": "a helicopter hovers",
    "chainsaw": "a chainsaw revs",
    "siren": "a siren wails",
    "car_horn": "a horn honks",
    "engine": "an engine idles",
    "train": "a train passes",
    "church_bells": "bells ring",
    "airplane": "an airplane roars",
    "fireworks": "fireworks explode",
    "hand_saw": "a saw cuts",
}


def draw_captions(category: str, samples: np.ndarray, rng: np.random.Generator) -> list[str]:
    """Return a caption with random details of `samples` for each of `DETAIL_COUNT_RANGES`."""
    details, captions = _describe_details(samples), []
    for count_range in DETAIL_COUNT_RANGES:
        indices = np.sort(rng.choice(len(details), rng.integers(*count_range), replace=False))
        captions.append((PHRASES[category] + "".join(details[index] for index in indices)).capitalize() + ".")
    return captions


def _select_phrase(value: float, bin_edges: list[float], *phrases: str) -> str:
    return phrases[np.searchsorted(bin_edges, value)]


def _describe_details(samples: np.ndarray) -> list[str]:
    """Return phrases for level, count, length, pitch and timbre, background, onset and envelope, in sentence order."""
    frequencies_hz, _, power = signal.spectrogram(
        samples, SAMPLE_RATE, "hann", 2 * HOP_SAMPLES, HOP_SAMPLES, scaling="spectrum"
    )
    levels_db = 10 * np.log10(np.convolve(power.sum(axis=0), np.full(5, 0.2), "same") + 1e-10)
    is_active = levels_db > levels_db.max() - 18
    active_times, active_power = np.flatnonzero(is_active) * HOP_SAMPLES / SAMPLE_RATE, power[:, is_active]
    event_count = 1 + int(np.count_nonzero(np.diff(active_times) > 0.15))
    centroid_hz = np.exp(np.average(np.log(frequencies_hz[1:]), weights=active_power[1:].mean(axis=1) + 1e-14))
    tonality = np.median(active_power.max(axis=0) / (active_power.sum(axis=0) + 1e-14))
    first_half_db, second_half_db = map(np.mean, np.array_split(np.repeat(levels_db[is_active], 2), 2))
    seconds, change_db = np.ptp(active_times), second_half_db - first_half_db
    dynamic_range_db = levels_db.max() - np.quantile(levels_db, 0.1)

    pitch = _select_phrase(centroid_hz, [450, 1500], "deep low-pitched", "plain mid-range", "bright high-pitched")
    count = _select_phrase(event_count, [1, 2, 5], "once", "twice", "several times", "many times over")
    envelopes = ("it gradually fades away", "its level holds quite steady", "it grows louder")
    return [
        " " + _select_phrase(levels_db.max(), [-28, -15], "faintly", "fairly clearly", "loudly"),
        " " + ("without any pause" if is_active.mean() > 0.9 else count),
        " " + _select_phrase(seconds, [1.2, 4], "for just a moment", "for a few seconds", "throughout the recording"),
        f" with a {pitch} {_select_phrase(tonality, [0.22], 'noisy', 'tonal')} sound",
        " " + _select_phrase(dynamic_range_db, [35], "leaving no silence", "against a quiet background"),
        ", " + _select_phrase(active_times[0], [0.3], "starting right away", "beginning after some delay"),
        ", and " + _select_phrase(change_db, [-2, 2], *envelopes),
    ]
