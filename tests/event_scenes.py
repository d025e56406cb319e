"""Recordings with known events, for the tests of the detector and of its commands."""

import numpy as np

from audiocaption_tf import Captioner
from audiocaption_tf.runtime.audio import load_audio
from test_support.audio_files import ASSETS

RATE = 16000


def mix_clips(seconds, *placements, rate=RATE):
    """Return 16-bit samples of low-level noise with each `(asset name, start in seconds)`."""
    samples = np.random.default_rng(0).normal(0, 3e-4, round(seconds * rate))
    for name, start in placements:
        clip = 0.4 * load_audio(ASSETS / name, rate)[: len(samples) - round(start * rate)]
        samples[round(start * rate) :][: len(clip)] += clip
    return np.round(samples * 32767).astype("<i2")


def detect_events(samples, sources=None, rate=RATE, language="en", **options):
    """Return all events of a new `Detector` for `samples`."""
    detector = Captioner(language=language).create_detector(rate, sources, **options)
    return detector.feed(samples) + detector.close()
