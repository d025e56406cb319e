"""An accuracy floor for the bundled files, on the example clips and on synthetic sounds."""

import re

import numpy as np
import pytest

from audiocaption_tf import Captioner
from audiocaption_tf.runtime.audio import load_audio
from audiocaption_tf.runtime.directories import find_audio_files
from test_support import attribute_cases
from test_support.audio_files import ASSETS

SAMPLE_RATE = 16000
KEYWORDS = {
    "baby": "baby|infant|赤ちゃん",
    "bell": "bell|鐘|ベル",
    "cat": r"\bcat|猫",
    "cough": "cough|咳",
    "crow": r"crow caws|crow is cawing|crow cawing|カラス",
    "dog": "dog|犬",
    "rooster": "rooster|おんどり",
    "water": "water|liquid|水|液体",
}
CLIPS = {path.stem: load_audio(path, SAMPLE_RATE) for path in find_audio_files(ASSETS)}


@pytest.fixture(scope="module", params=["en", "ja"])
def captioner(request):
    return Captioner(language=request.param)


def find_keywords(text):
    """Return the keys of `KEYWORDS` that match `text`, in order of position."""
    offsets = {name: match.start() for name, pattern in KEYWORDS.items() if (match := re.search(pattern, text.lower()))}
    return sorted(offsets, key=offsets.get)


@pytest.mark.parametrize("name", CLIPS)
def test_describe_names_only_the_source_of_each_example(captioner, name):
    sound = captioner.hear(CLIPS[name], SAMPLE_RATE)
    for level in ("auto", "brief", "normal", "detailed"):
        assert find_keywords(sound.describe(level).text) == [name]
    assert sound.describe().confidence > 0.7


@pytest.mark.parametrize(("decibels", "min_count"), [(-45, 7), (20, 6)], ids=["quiet", "clipped"])
def test_caption_names_most_examples_at_extreme_levels(captioner, decibels, min_count):
    scaled = {name: (clip / np.abs(clip).max() * 10 ** (decibels / 20)).clip(-1, 1) for name, clip in CLIPS.items()}
    is_named = [find_keywords(captioner.caption(clip, SAMPLE_RATE).text) == [name] for name, clip in scaled.items()]
    assert sum(is_named) >= min_count


@pytest.mark.parametrize("names", [["rooster", "baby"], ["crow", "water"], ["water", "cough"]], ids="-".join)
def test_caption_names_consecutive_sounds_in_order(captioner, names):
    samples = np.concatenate([np.pad(CLIPS[name][: 3 * SAMPLE_RATE], (0, SAMPLE_RATE // 2)) for name in names])
    assert find_keywords(captioner.caption(samples, SAMPLE_RATE).text) == names


@pytest.mark.parametrize("frequency_hz", [50, 60])
def test_timeline_identifies_mains_hum(captioner, frequency_hz):
    phases = 2 * np.pi * frequency_hz * np.arange(8 * SAMPLE_RATE) / SAMPLE_RATE
    samples = sum(0.02 * np.sin(harmonic * phases) / harmonic for harmonic in (1, 2, 3, 5, 7))
    samples = np.resize(samples, 40 * SAMPLE_RATE) + np.random.default_rng(0).normal(0, 1e-4, 40 * SAMPLE_RATE)
    captions = captioner.timeline(samples, SAMPLE_RATE)
    assert captions and all(re.search("hum|buzz|ブーン|うな", caption.text.lower()) for caption in captions)


@pytest.mark.parametrize("specificity", [20, 35, 50])
def test_caption_meets_target_specificity(captioner, specificity):
    actual = [captioner.caption(clip, SAMPLE_RATE, specificity).specificity for clip in CLIPS.values()]
    assert np.median(actual) == pytest.approx(specificity, rel=0.06)


def test_detailed_caption_states_unambiguous_attributes(captioner):
    cases = [
        case for case in attribute_cases.iter_synthetic_cases(np.random.default_rng(5), 5) if case.expected != "steady"
    ]
    texts = [captioner.caption(case.samples, SAMPLE_RATE, "detailed").text for case in cases]
    patterns = [attribute_cases.ATTRIBUTE_PATTERNS[case.group][case.expected] for case in cases]
    assert np.mean([bool(re.search(*pair)) for pair in zip(patterns, texts, strict=True)]) >= 0.9
