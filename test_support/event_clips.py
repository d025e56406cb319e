"""Cuts recordings to their sound event, for benchmarks that compose audio with known event times and levels."""

import numpy as np

from recipe.effects import find_active_span

FRAME_SAMPLES = 512
THRESHOLD_DB = -25


def extract_event(samples: np.ndarray) -> np.ndarray:
    """Return the span of the frames within `THRESHOLD_DB` of the loudest, scaled so that this frame is at 0 dBFS."""
    frames = samples[: len(samples) // FRAME_SAMPLES * FRAME_SAMPLES].reshape(-1, FRAME_SAMPLES)
    frame_power = frames.var(axis=1)
    start, stop = find_active_span(frame_power, THRESHOLD_DB)
    return np.ravel(frames[start:stop] / np.sqrt(frame_power.max()))
