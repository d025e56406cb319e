"""`Captioner.create_detector`, with the bundled model."""

import csv

import numpy as np
import pytest

from audiocaption_tf import Captioner, ModelError, UsageError
from audiocaption_tf.runtime.model import BUNDLED_DIRECTORY
from test_support.clients import REPOSITORY_ROOT
from tests.event_scenes import RATE, detect_events, mix_clips


@pytest.fixture(scope="module")
def captioner():
    return Captioner()


@pytest.mark.parametrize(
    ("name", "source", "keyword"),
    [("dog.wav", "dog", "dog"), ("baby.mp3", "baby crying", "baby"), ("cat.wav", "cat", "cat")],
)
def test_detector_reports_start_with_low_latency(captioner, name, source, keyword):
    samples, detector = (
        mix_clips(12, (name, 3)),
        captioner.create_detector(RATE, ["dog", "baby crying", "cat", "siren"]),
    )
    assert detector.feed(samples[: 3 * RATE]) == []
    [start] = detector.feed(samples[3 * RATE : round(4.2 * RATE)])
    assert (start.kind, start.source, start.time) == ("start", source, pytest.approx(3.1, abs=0.5))
    assert keyword in start.text.lower()
    [end] = detector.feed(samples[round(4.2 * RATE) :])
    assert (end.kind, end.source, end.text) == ("end", source, start.text)
    assert end.time > start.time and end.score >= start.score
    assert detector.close() == []


def test_detector_recognizes_three_pulse_fire_alarm():
    time = np.arange(10 * RATE) / RATE
    pulses = 0.1 * np.sin(2 * np.pi * 3100 * time) * (time % 1 < 0.5) * (time % 4 < 3) * (time > 4)
    events = detect_events(pulses + mix_clips(10) / 32768, ["fire alarm", "dog"])
    assert [(event.kind, event.source) for event in events] == [("start", "fire alarm"), ("end", "fire alarm")]


def test_detector_reports_overlapping_sources():
    events = detect_events(mix_clips(8, ("baby.mp3", 1), ("cough.wav", 1.6)), {"baby crying": 0.5, "coughing": 0.25})
    assert [(event.kind, event.source) for event in events[:2]] == [("start", "baby crying"), ("start", "coughing")]


def test_detector_events_are_independent_of_chunk_size(captioner):
    samples = mix_clips(9, ("dog.wav", 1), ("rooster.wav", 4), ("cat.wav", 8.4), rate=44100)
    expected, rng = detect_events(samples, rate=44100), np.random.default_rng(0)
    assert {"dog", "rooster", "cat"} <= {event.source for event in expected}
    assert [event.kind for event in expected].count("end") * 2 == len(expected)
    assert max(event.time for event in expected) <= 9
    for _ in range(3):
        detector = captioner.create_detector(44100)
        chunks = np.split(samples, np.sort(rng.integers(len(samples), size=40)))
        assert [event for chunk in chunks for event in detector.feed(chunk)] + detector.close() == expected


def test_cooldown_limits_repeats():
    samples = mix_clips(20, *(("crow.flac", start) for start in (1, 6, 11, 16)))
    for cooldown, expected in [(0, [1, 6, 11, 16]), (8, [1, 11])]:
        starts = [event.time for event in detect_events(samples, ["crow"], cooldown=cooldown) if event.kind == "start"]
        assert starts == pytest.approx(expected, abs=0.4)


@pytest.mark.parametrize("samples", [np.zeros(0), np.zeros(20 * RATE), mix_clips(20)], ids=["empty", "zeros", "hiss"])
def test_detector_reports_no_event_for_silence_or_noise(samples):
    assert detect_events(samples) == []


@pytest.mark.parametrize("phrase", ["a rooster is crowing", '"crowing"', '"おんどりが鳴く"'])
def test_detector_matches_phrase_and_source_together(phrase):
    samples = mix_clips(16, ("dog.wav", 1), ("rooster.wav", 5), ("rooster.wav", 12))
    events, name = detect_events(samples, [phrase, "dog"]), phrase.strip('"')
    assert events[:2] == detect_events(samples, ["dog"])
    assert [(event.kind, event.source) for event in events[2:]] == 2 * [("start", name), ("end", name)]
    assert [event.time for event in events[2::2]] == pytest.approx([5.5, 12.5], abs=0.8)
    assert len(detect_events(samples, [phrase], cooldown=10)) == 2
    assert detect_events(samples, {phrase: 0.99}) == []


def test_source_names_ignore_case_and_separators():
    samples = mix_clips(5, ("baby.mp3", 1))
    assert detect_events(samples, " Baby_Crying") == detect_events(samples, ["baby crying"]) != []


@pytest.mark.parametrize(
    ("sources", "cooldown", "message"),
    [
        (["dgo"], 0, "nearest are: .*dog"),
        (["baby"], 0, "nearest are: .*baby crying"),
        (["smoke alarm"], 0, "nearest are: .*fire alarm"),
        (["babby cry ing"], 0, "nearest are: baby crying"),
        (['"qzxv"'], 0, "no word of the phrase"),
        (['""'], 0, "no word of the phrase"),
        ([], 0, "sources is empty"),
        ({"dog": 70}, 0, "threshold of dog"),
        ({"dog": float("nan")}, 0, "threshold of dog"),
        (None, -1, "cooldown"),
        (None, float("inf"), "cooldown"),
    ],
)
def test_create_detector_error_names_invalid_argument(captioner, sources, cooldown, message):
    with pytest.raises(UsageError, match=message):
        captioner.create_detector(RATE, sources, cooldown=cooldown)


def test_closed_detector_rejects_input(captioner):
    detector = captioner.create_detector(RATE)
    assert detector.close() == detector.close() == []
    with pytest.raises(UsageError, match="closed"):
        detector.feed(np.zeros(10))


@pytest.mark.parametrize(("preset", "cause"), [("edge", "before 0.3.0"), ("paper", "from scratch")])
def test_model_without_detect_signature_raises_with_cause(preset, cause):
    with pytest.raises(ModelError, match=f"no event detector.*{cause}"):
        Captioner(REPOSITORY_ROOT / f"tests/formats/1/{preset}/model.tflite").create_detector(RATE)


@pytest.mark.parametrize("language", ["en", "ja"])
def test_bundled_metadata_matches_event_sources_table(language):
    with (BUNDLED_DIRECTORY / "event_sources.csv").open(encoding="utf-8") as file:
        expected = [(row["source"], float(row["threshold"]), row[f"cue_{language}"]) for row in csv.DictReader(file)]
    metadata = Captioner(language=language).model.metadata
    assert list(zip(metadata["sources"], metadata["thresholds"], metadata["cues"], strict=True)) == expected
