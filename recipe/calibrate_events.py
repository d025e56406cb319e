"""Calibrates the default threshold of each source in `CATEGORIES`, on ESC-50's folds 1 to 3, speech and music."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from audiocaption_tf import Captioner
from audiocaption_tf.exporting.export import package_model
from audiocaption_tf.exporting.signatures import Signatures
from audiocaption_tf.runtime.detector import EventTracker
from audiocaption_tf.runtime.model import Model
from audiocaption_tf.subtitles.cues import pair_events
from audiocaption_tf.training.run import Run
from recipe.event_streams import (
    ALERT_SOURCES,
    BACKGROUND_SECONDS,
    CATEGORIES,
    EventStream,
    StreamMixer,
    load_esc50_clips,
)
from recipe.weights import Arrays

MIN_THRESHOLD, MAX_THRESHOLD = 0.5, 0.9
# For each source, in the 3.5 hours of scale 1. Sources that typically trigger a notification have a lower limit.
DEFAULT_FALSE_ALERT_LIMIT, FALSE_ALERT_LIMITS = 4, dict.fromkeys((*ALERT_SOURCES, "fire alarm"), 1)
MARGIN = 0.05  # the head was trained on these recordings, so false alerts score higher on other audio
DECAY_SECONDS = 1.0  # an event that starts this soon after a clip belongs to it


def export_detector(run: Run, head_weights: Arrays, path: Path) -> Model:
    """Write an int8 model with `head_weights` as its event head to `path`, without verification, and load it."""
    signatures = Signatures(run)
    assert signatures.event_head
    signatures.event_head.set_weights([weight.astype(np.float32) for weight in head_weights.values()])
    path.write_bytes(package_model(signatures, signatures.convert(), int8=True))
    return Captioner(path).model


def iter_calibration_streams(data_directory: Path, clip_count: int, background_seconds: int) -> Iterator[EventStream]:
    """Yield up to `clip_count` ESC-50 clips, each at most twice, then `background_seconds` of speech and of music."""
    mixer, clips = StreamMixer(data_directory, seed=1), 2 * load_esc50_clips(data_directory, validation=False)
    yield from mixer.iter_streams(clips[:clip_count], gap_seconds=(0, 0))
    for remaining_seconds in range(background_seconds, 0, -BACKGROUND_SECONDS):
        for label_prefix in ("speech", "street music"):
            yield mixer.mix_background(label_prefix, min(remaining_seconds, BACKGROUND_SECONDS))


def choose_threshold(false_scores: list[float], false_alert_limit: int) -> float:
    """Return the lowest threshold that at most `false_alert_limit` scores exceed, plus `MARGIN`, rounded up to 0.01."""
    highest_rejected = max(sorted(false_scores, reverse=True)[false_alert_limit:], default=0.0)
    return min(max(math.ceil(100 * (highest_rejected + MARGIN)) / 100, MIN_THRESHOLD), MAX_THRESHOLD)


def calibrate_thresholds(model: Model, streams: Iterable[EventStream]) -> dict[str, float]:
    """Return each source's threshold, from the peak scores of its events that overlap no clip of its category."""
    false_scores = defaultdict(list)
    for stream in streams:
        tracker = EventTracker(model, dict.fromkeys(CATEGORIES, MIN_THRESHOLD - MARGIN), include_text=False)
        for event in pair_events(tracker.feed(stream.samples) + tracker.flush()):
            if not any(
                category == CATEGORIES[event.source] and start < event.end and event.start < end + DECAY_SECONDS
                for category, start, end in stream.annotations
            ):
                false_scores[event.source].append(event.score)
    return {
        source: choose_threshold(false_scores[source], FALSE_ALERT_LIMITS.get(source, DEFAULT_FALSE_ALERT_LIMIT))
        for source in CATEGORIES
    }
