"""Long recordings with annotated sound events, for calibrating and measuring the event detector."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from audiocaption_tf.data.audio_augmentation import db_to_gain
from recipe import effects, sources
from recipe.dataset import SAMPLE_RATE, list_collection_clips, list_esc50_clips, load_impulse_responses, load_samples

# The measurable sources, and the category of their clips. ESC-50 has no smoke alarm, so that category is synthesized.
CATEGORIES = {row["name"]: row["esc50"] for row in sources.ROWS if row["esc50"]} | {"fire alarm": "iso_8201"}
ALERT_SOURCES = ("dog", "glass", "baby crying", "siren", "alarm clock")
CLIPS_PER_STREAM = 20
GAP_SECONDS = (3.0, 5.0)
BACKGROUND_SECONDS, BACKGROUND_STREAM_COUNT = 120, 15  # of one stream, and for one type of background
LEVEL_RANGE_DBFS = (-35.0, -15.0)  # of a sound's loudest 0.1 s
NOISE_RANGE_DBFS = (-70.0, -55.0)
NOISE_LOOP_SAMPLES = 1 << 19


class EventClip(NamedTuple):
    category: str
    samples: np.ndarray  # starting at the onset


class EventAnnotation(NamedTuple):
    category: str
    start: float  # in seconds
    end: float


class EventStream(NamedTuple):
    samples: np.ndarray
    annotations: list[EventAnnotation]


def load_esc50_clips(data_directory: Path, *, validation: bool) -> list[EventClip]:
    """Return the trimmed samples of the clips that `list_esc50_clips` selects."""
    return [
        EventClip(recording.label, effects.trim_silence(load_samples(recording.path)))
        for recording in list_esc50_clips(data_directory, validation=validation)
    ]


class StreamMixer:
    """Mixes clips with reverberation, noise and background sounds. `data_directory` has `rooms/` and `sounds/`."""

    def __init__(self, data_directory: Path, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        self._impulse_responses = load_impulse_responses(data_directory)
        # A recording with several labels, such as "speech; fire alarm", would add events that have no annotation.
        self._recordings = [clip for clip in list_collection_clips(data_directory) if ";" not in clip.label]
        self._backgrounds: dict[str, list[np.ndarray]] = {}

    def iter_streams(
        self, clips: Sequence[EventClip], *, gap_seconds: tuple[float, float] = GAP_SECONDS, has_speech: bool = False
    ) -> Iterator[EventStream]:
        """Yield streams that together contain each of `clips` once, in random order.

        Args:
            gap_seconds: The range of the pause before each clip.
            has_speech: Whether to add continuous speech at the level of the clips.
        """
        order = self._rng.permutation(len(clips))
        for first in range(0, len(order), CLIPS_PER_STREAM):
            selected = [clips[index] for index in order[first : first + CLIPS_PER_STREAM]]
            lengths = np.array([len(clip.samples) for clip in selected])
            gaps = (self._rng.uniform(*gap_seconds, len(selected)) * SAMPLE_RATE).astype(int)
            ends = np.cumsum(gaps + lengths) + SAMPLE_RATE
            track = np.zeros(ends[-1] + 2 * SAMPLE_RATE, np.float32)
            annotations = []
            for clip, start, end in zip(selected, ends - lengths, ends, strict=True):
                track[start:end] = effects.normalize_rms(clip.samples)
                annotations.append(EventAnnotation(clip.category, start / SAMPLE_RATE, end / SAMPLE_RATE))
            if has_speech:
                track += self._concatenate_recordings("speech", len(track))
            yield EventStream(self._apply_random_channel(track), annotations)

    def mix_background(self, label_prefix: str | None, seconds: float = BACKGROUND_SECONDS) -> EventStream:
        """Return a stream of the recordings whose label starts with `label_prefix`, or of noise alone if it is None."""
        length = round(seconds * SAMPLE_RATE)
        track = self._concatenate_recordings(label_prefix, length) if label_prefix else np.zeros(length, np.float32)
        return EventStream(self._apply_random_channel(track), [])

    def _concatenate_recordings(self, label_prefix: str, length: int) -> np.ndarray:
        if label_prefix not in self._backgrounds:
            self._backgrounds[label_prefix] = [
                effects.normalize_rms(effects.trim_silence(load_samples(recording.path)))
                for recording in self._recordings
                if recording.label.startswith(label_prefix)
            ]
        if not (clips := self._backgrounds[label_prefix]):
            raise ValueError(f"sounds/index.csv has no recording whose label starts with {label_prefix!r}")
        parts, total_length = [], 0
        while total_length < length:
            parts.append(clips[self._rng.integers(len(clips))])
            total_length += len(parts[-1])
        return np.concatenate(parts)[:length]

    def _apply_random_channel(self, track: np.ndarray) -> np.ndarray:
        rng = self._rng
        reverberant = effects.add_random_reverb(rng, track, self._impulse_responses, rng.uniform(0.2, 1.0))
        noise = np.resize(effects.draw_noise(rng, NOISE_LOOP_SAMPLES), len(track))
        gain, noise_gain = db_to_gain(rng.uniform(*LEVEL_RANGE_DBFS)), db_to_gain(rng.uniform(*NOISE_RANGE_DBFS))
        return np.asarray(np.clip(reverberant * gain + noise * noise_gain, -1, 1), np.float32)
