"""Recall and false alerts of `detect` and of YAMNet, on ESC-50's fold 4 with reverberation and noise.

python -m benchmarks.detection --data DIR [--model M.tflite]
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

import numpy as np

from audiocaption_tf import Captioner
from audiocaption_tf.runtime.detector import EventTracker
from audiocaption_tf.runtime.model import Model
from benchmarks.arguments import build_data_parser
from recipe import sources
from recipe.dataset import SAMPLE_RATE
from recipe.event_streams import (
    ALERT_SOURCES,
    BACKGROUND_STREAM_COUNT,
    CATEGORIES,
    EventClip,
    EventStream,
    StreamMixer,
    load_esc50_clips,
)
from recipe.teachers import TAG_WINDOW_SAMPLES, YamnetTagger

DEADLINE_SECONDS = 1.0
DECAY_SECONDS = 1.5  # an alert this soon after a clip belongs to it
PAUSE_BLOCKS = 4  # below the threshold, before YAMNet alerts again; as long as the detector's pause
BACKGROUNDS = {"speech": "speech", "music": "street music", "noise alone": None}
YAMNET_THRESHOLDS = np.arange(255) / 256  # its scores are multiples of 1/256


@dataclass
class AlertCounts:
    """Counts by condition, for one source at one threshold."""

    clips: Counter[str] = field(default_factory=Counter)
    timely: Counter[str] = field(default_factory=Counter)
    detected: Counter[str] = field(default_factory=Counter)
    false_alerts: Counter[str] = field(default_factory=Counter)

    def add_stream(self, condition: str, stream: EventStream, category: str, alert_times: np.ndarray) -> None:
        """Count the alerts for `category`. `alert_times` are the seconds of audio fed at each alert."""
        is_false = np.ones(len(alert_times), bool)
        for annotation in stream.annotations:
            if annotation.category == category:
                is_match = (annotation.start < alert_times) & (alert_times <= annotation.end + DECAY_SECONDS)
                self.clips[condition] += 1
                self.detected[condition] += bool(is_match.any())
                self.timely[condition] += bool((alert_times[is_match] <= annotation.start + DEADLINE_SECONDS).any())
                is_false &= ~is_match
        self.false_alerts[condition] += int(is_false.sum())

    def count_timely(self) -> int:
        return self.timely["quiet"] + self.timely["under speech"]


def synthesize_smoke_alarm(frequency_hz: float) -> np.ndarray:
    """Return two cycles of ISO 8201: three pulses of 0.5 s, 0.5 s apart, then 1.5 s of silence."""
    time = np.arange(round(6.5 * SAMPLE_RATE)) / SAMPLE_RATE
    return np.asarray(np.sin(2 * np.pi * frequency_hz * time) * (time % 1 < 0.5) * (time % 4 < 3), np.float32)


def iter_conditions(data_directory: Path) -> Iterator[tuple[str, EventStream]]:
    """Yield each stream with the name of its condition."""
    mixer, clips = StreamMixer(data_directory, seed=0), load_esc50_clips(data_directory, validation=True)
    alert_clips = [clip for clip in clips if clip.category in {CATEGORIES[name] for name in ALERT_SOURCES}]
    alarms = [
        EventClip("iso_8201", synthesize_smoke_alarm(frequency_hz)) for frequency_hz in np.linspace(2900, 3400, 16)
    ]
    for condition, has_speech in (("quiet", False), ("under speech", True)):
        for stream in mixer.iter_streams(clips + 4 * alert_clips + alarms, has_speech=has_speech):
            yield condition, stream
    for stream in mixer.iter_streams(4 * clips, gap_seconds=(0, 0)):
        yield "back to back", stream
    for condition, label_prefix in BACKGROUNDS.items():
        for _ in range(BACKGROUND_STREAM_COUNT):
            yield condition, mixer.mix_background(label_prefix)


def detect_starts(model: Model, samples: np.ndarray) -> dict[str, list[float]]:
    """Return, for each source, the seconds of audio that had been fed when each start was returned."""
    tracker, times = EventTracker(model, CATEGORIES.keys(), include_text=False), defaultdict(list)
    for start in range(0, len(samples), model.block_size):
        for event in tracker.feed(samples[start : start + model.block_size]):
            if event.kind == "start":
                times[event.source].append(tracker.duration)
    return times


def score_with_yamnet(yamnet: YamnetTagger, samples: np.ndarray, block_size: int) -> np.ndarray:
    """Return `(blocks, sources)`: each source's best AudioSet score in the window that ends with each block."""
    padded = np.pad(samples, (TAG_WINDOW_SAMPLES, 0))
    windows = (padded[end : end + TAG_WINDOW_SAMPLES] for end in range(block_size, len(samples) + 1, block_size))
    return sources.map_classes(np.array([yamnet.tag_window(window) for window in windows]), yamnet.tag_names)


def find_crossings(scores: np.ndarray, threshold: float, block_seconds: float) -> np.ndarray:
    """Return the end times of the blocks at which `scores` exceeds `threshold` after a pause."""
    indices = np.flatnonzero(scores > threshold)
    return np.asarray((indices[np.diff(indices, prepend=-np.inf) > PAUSE_BLOCKS] + 1) * block_seconds)


def format_row(label: str, counts: list[AlertCounts], baselines: list[AlertCounts], hours: dict[str, float]) -> str:
    """Format the totals over several sources. `baselines` are YAMNet's counts, or empty if it has no match."""
    cells = []
    for outcome, condition in product(("timely", "detected"), ("quiet", "under speech")):
        clip_count = sum(source.clips[condition] for source in counts)
        cells.append(f"{sum(getattr(source, outcome)[condition] for source in counts) / clip_count:.0%}")
    for system in (counts, baselines):
        false_alert_count = sum(source.false_alerts["back to back"] for source in system)
        cells.append(f"{false_alert_count / hours['back to back']:.1f}" if system else "n/a")
    return f"| {label} | {' | '.join(cells)} |"


def main() -> None:
    options = build_data_parser(__doc__).parse_args()
    model, yamnet, hours = Captioner(options.model).model, YamnetTagger(options.data), defaultdict[str, float](float)
    source_counts = {name: AlertCounts() for name in CATEGORIES}
    yamnet_counts = {name: [AlertCounts() for _ in YAMNET_THRESHOLDS] for name in CATEGORIES}
    for condition, stream in iter_conditions(options.data):
        hours[condition] += len(stream.samples) / SAMPLE_RATE / 3600
        starts = detect_starts(model, stream.samples)
        scores = score_with_yamnet(yamnet, stream.samples, model.block_size)
        for name, category in CATEGORIES.items():
            source_counts[name].add_stream(condition, stream, category, np.array(starts[name]))
            source_scores = scores[:, sources.INDICES[name]]
            for counts, threshold in zip(yamnet_counts[name], YAMNET_THRESHOLDS, strict=True):
                if not (crossings := find_crossings(source_scores, threshold, model.block_size / SAMPLE_RATE)).size:
                    break  # so `clips` is incomplete; only `timely` and `false_alerts` are read
                counts.add_stream(condition, stream, category, crossings)

    # YAMNet's threshold for each source: the fewest false alerts among those with at least the detector's recall.
    baselines = {}
    for name, counts in source_counts.items():
        min_timely_count = counts.count_timely()
        if matches := [baseline for baseline in yamnet_counts[name] if baseline.count_timely() >= min_timely_count]:
            baselines[name] = min(matches, key=lambda baseline: baseline.false_alerts["back to back"])
    print("Hours:", {condition: round(value, 2) for condition, value in hours.items()})
    print("| Source | In 1 s, quiet | In 1 s, speech | At all, quiet | At all, speech | False an hour | YAMNet's |")
    print("|---" * 7 + "|")
    groups = {name: [name] for name in [*ALERT_SOURCES, *sorted(CATEGORIES.keys() - ALERT_SOURCES)]}
    groups |= {"Alert sources": [*ALERT_SOURCES], "All": [*CATEGORIES], "All that YAMNet matches": [*baselines]}
    for label, names in groups.items():
        matched = [baselines[name] for name in names] if set(names) <= baselines.keys() else []
        print(format_row(label, [source_counts[name] for name in names], matched, hours))
    for condition in BACKGROUNDS:
        alert_counts = {name: source_counts[name].false_alerts[condition] for name in (*ALERT_SOURCES, "fire alarm")}
        yamnet_count = sum(baselines[name].false_alerts[condition] for name in ALERT_SOURCES if name in baselines)
        print(f"False alerts on {condition}: {alert_counts}; YAMNet, alert sources: {yamnet_count}")


if __name__ == "__main__":
    main()
