"""The test vectors of every client, from timelines.json.

- `recordings`: `layers` of `[signal, start, end, dBFS]` to mix, and the `[start, end]` of the `sounds` to caption.
- `repeats`: the `[event, text]` of 1 s `blocks` from a mock model, and the `captions` that they merge into.
"""

import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from test_support.audio_files import ASSETS
from test_support.clients import load_pcm

SAMPLE_RATE, BLOCK_SIZE = 16000, 8192
TOLERANCE_SECONDS = 0.2
_VECTORS = json.loads(Path(__file__).with_name("timelines.json").read_text())
RECORDINGS, REPEATS = _VECTORS["recordings"], _VECTORS["repeats"]


def generate_signal(name, sample_count):
    rng = np.random.default_rng(0)
    match name:
        case "noise":
            return rng.normal(size=sample_count)
        case "tone":
            return np.sin(2 * np.pi * 700 * np.arange(sample_count) / SAMPLE_RATE)
        case "motor":  # the period is one block, so any model repeats its caption
            return np.resize(rng.normal(size=BLOCK_SIZE), sample_count)
        case _:
            return np.resize(load_pcm(ASSETS / name), sample_count)


def render_recording(name):
    """Return the 16-bit samples of a key of `RECORDINGS`."""
    samples = np.zeros(RECORDINGS[name]["seconds"] * SAMPLE_RATE)
    for signal_name, start, end, level_db in RECORDINGS[name]["layers"]:
        region = samples[int(start * SAMPLE_RATE) : int(end * SAMPLE_RATE)]
        signal = generate_signal(signal_name, len(region))
        region += signal / signal.std() * 10 ** (level_db / 20)
    return np.round(samples * 32768).astype("<i2")


def assert_covers_sounds(name, spans):
    """Assert that the captions' `(start, end)` cover each sound of a recording without a gap, and nothing else."""
    recording = RECORDINGS[name]
    groups = [[span for span in spans if start < sum(span) / 2 < end] for start, end in recording["sounds"]]
    assert sum(map(len, groups)) == len(spans) <= recording.get("max_captions", len(spans))
    for sound, group in zip(recording["sounds"], groups, strict=True):
        assert group, sound
        assert [group[0][0], group[-1][1]] == pytest.approx(sound, abs=TOLERANCE_SECONDS)
        assert all(0 <= later[0] - earlier[1] <= TOLERANCE_SECONDS for earlier, later in pairwise(group))
