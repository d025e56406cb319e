"""Compares an exported file with the Keras model that it was converted from, and measures its latency."""

import time
from collections.abc import Sequence
from difflib import SequenceMatcher
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from audiocaption_tf import Captioner
from audiocaption_tf.data.tokenizer import detokenize, tokenize
from audiocaption_tf.exporting.signatures import resolve_specificity
from audiocaption_tf.runtime.captioner import Sound
from audiocaption_tf.runtime.model import AUTO, Model
from audiocaption_tf.training.batches import collate_features
from audiocaption_tf.training.run import Run

CLIP_SECONDS = 10  # of a recording that is compared, and of the clip that is timed
TIMING_ROUND_COUNT = 7


class Agreement(NamedTuple):
    identical_count: int  # of captions
    word_fraction: float  # the mean fraction of words in common


def generate_test_signals(sample_rate: int) -> list[np.ndarray]:
    """Return 2 s each of silence, noise, a sine, a chirp, a pulsed sawtooth and damped impulses."""
    t = np.arange(2 * sample_rate) / sample_rate
    noise = np.random.default_rng(0).normal(size=len(t))
    signals = [
        0.1 * noise,
        0.3 * np.sin(2 * np.pi * 440 * t),
        0.3 * np.sin(2 * np.pi * (300 + 600 * t) * t),
        0.4 * (130 * t % 1 - 0.5) * (t % 0.7 < 0.4),
        np.exp(-40 * (t % 0.5)) * (0.5 * np.sin(2 * np.pi * 180 * t) + 0.1 * noise),
    ]
    return [np.zeros(len(t), np.float32), *((signal + 1e-3 * noise).astype(np.float32) for signal in signals)]


def caption_with_keras(run: Run, clips: Sequence[np.ndarray]) -> list[str]:
    """Return each clip's caption at `auto` and at each level. A clip is mono samples at the model's rate."""
    batch = collate_features(list(map(run.config.build_front_end().compute_features, clips)))
    conditions = resolve_specificity(run, tf.constant([AUTO, *run.levels.values()] * len(clips)))
    latent = tf.repeat(run.encoder(batch)["latent"], len(run.levels) + 1, axis=0)
    words = run.decode(latent, conditions).words.numpy()
    return [detokenize(run.vocabulary.decode(ids), run.language) for ids in words]


def caption_with_tflite(path: Path, clips: Sequence[np.ndarray]) -> list[str]:
    """Return the captions of `caption_with_keras`, from the exported file at `path`."""
    model = Model(path)
    states = [Sound.from_chunks(model, [clip]).state for clip in clips]
    return [model.describe(state, nats, 0, 0).text for state in states for nats in (AUTO, *model.levels.values())]


def measure_agreement(expected: Sequence[str], actual: Sequence[str], language: str) -> Agreement:
    pairs = list(zip(expected, actual, strict=True))
    ratios = [SequenceMatcher(None, tokenize(a, language), tokenize(b, language)).ratio() for a, b in pairs]
    return Agreement(sum(a == b for a, b in pairs), float(np.mean(ratios)))


def measure_latency(path: Path) -> tuple[float, float]:
    """Return the median seconds that one thread takes to encode a clip of `CLIP_SECONDS`, and to decode its caption."""
    captioner = Captioner(path)
    sample_rate = captioner.model.sample_rate
    clip, durations = np.resize(generate_test_signals(sample_rate)[-1], CLIP_SECONDS * sample_rate), []
    for _ in range(TIMING_ROUND_COUNT):
        start_time = time.perf_counter()
        sound = captioner.hear(clip, sample_rate)
        encoded_time = time.perf_counter()
        sound.describe("normal")
        durations.append((encoded_time - start_time, time.perf_counter() - encoded_time))
    encode_seconds, decode_seconds = np.median(durations, axis=0)
    return float(encode_seconds), float(decode_seconds)
