"""The Python interface, on the bundled model. No test depends on a caption's exact words."""

import csv
import io
import json
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from audiocaption_tf import AudioError, Caption, Captioner, ModelError, UsageError
from audiocaption_tf.data.tokenizer import tokenize
from audiocaption_tf.runtime.audio import load_audio
from audiocaption_tf.runtime.embedding import describe_state
from audiocaption_tf.runtime.model import AUTO, MIN_SOURCE_SCORE, get_bundled_path, read_metadata
from audiocaption_tf.runtime.stream import SegmentCaptioner
from test_support.audio_files import ASSETS, compose_scene, write_audio

RATE = 16000
ROOSTER = ASSETS / "rooster.wav"


@pytest.fixture(scope="module")
def captioner():
    return Captioner()


def stream_chunks(captioner, chunks, rate):
    stream = captioner.stream(rate)
    return [caption for chunk in chunks for caption in stream.feed(chunk)] + stream.close()


def test_a_caption_covers_the_clip_and_reports_its_own_specificity(captioner):
    caption = captioner.caption(ROOSTER, specificity=50)
    assert caption.text[0].isupper() and caption.text.endswith(".")
    assert (caption.start, caption.end) == (0, 1.552)
    assert 0 <= caption.confidence <= 1
    with zipfile.ZipFile(get_bundled_path()) as archive:
        rows = csv.DictReader(io.StringIO(archive.read("vocabulary.csv").decode()))
        information = {row["word"]: float(row["information"]) for row in rows}
    assert caption.specificity == pytest.approx(sum(information[w] for w in tokenize(caption.text, "en")), abs=0.05)


def test_sources_are_above_the_threshold_and_sorted(captioner):
    sound = captioner.hear(ROOSTER)
    sources = sound.describe().sources
    assert sources[0].name == "rooster"
    scores = captioner.model.run_signature("describe", state=sound.state, specificity=np.zeros(1, np.float32))[
        "sources"
    ]
    assert [score for _, score in sources] == sorted(scores[scores >= MIN_SOURCE_SCORE], reverse=True)[:5]
    assert all(scores[captioner.model.sources.index(name)] == score for name, score in sources)


def test_file_array_and_sound_give_equal_captions(captioner):
    sound, samples = captioner.hear(ROOSTER), load_audio(ROOSTER, RATE)
    for level in ("auto", "Brief", 50, "80", np.float32(35), "auto"):
        assert sound.describe(level) == captioner.caption(str(ROOSTER), specificity=level)
        assert sound.describe(level).text == captioner.caption(samples, RATE, level).text
    assert sound.describe("detailed") == sound.describe(captioner.model.levels["detailed"])


def test_end_of_a_long_clip_changes_the_state(captioner):
    noise, rooster = compose_scene(40, RATE, gap=99)[0], load_audio(ROOSTER, RATE)
    with_rooster, without_rooster = (captioner.hear(np.append(noise, gain * rooster), RATE) for gain in (1, 0))
    assert with_rooster.duration == pytest.approx(41.55, abs=0.01)
    assert not np.allclose(with_rooster.state, without_rooster.state)


@pytest.mark.parametrize("specificity", [0, -5, "loud", float("nan"), float("inf"), None, True, 1e9])
def test_invalid_specificity_raises(captioner, specificity):
    with pytest.raises(UsageError, match="specificity must be"):
        captioner.caption(ROOSTER, specificity=specificity)


def test_each_sound_in_a_timeline_has_its_own_caption(captioner):
    samples, spans = compose_scene(28, RATE)
    np.testing.assert_allclose([(c.start, c.end) for c in captioner.timeline(samples, RATE)], spans, atol=0.3)


@pytest.mark.parametrize("rate", [8000, 16000, 44100, 48000])
def test_stream_equals_timeline_for_any_chunk_size(captioner, tmp_path, rate):
    rng = np.random.default_rng(rate)
    samples = compose_scene(12, rate, gap=2, seed=rate % 7)[0][:, None] * np.array([1, -0.6], np.float32) + 0.02
    timeline = captioner.timeline(write_audio(tmp_path / "scene.wav", samples, rate, "pcm_f32le"))
    assert len(timeline) >= 2
    for split_count in (0, 7, 100, 2000):
        split_indices = np.sort(rng.integers(0, len(samples), split_count))
        assert stream_chunks(captioner, np.split(samples, split_indices), rate) == timeline


@pytest.mark.parametrize("length", [4 * 8192, 4 * 8192 + 100])
def test_close_captions_the_open_segment(captioner, length):
    stream = captioner.stream(RATE)
    assert stream.feed(np.append(np.zeros(RATE), load_audio(ROOSTER, RATE))[:length]) == []
    [caption] = stream.close()
    assert (caption.start, caption.end) == pytest.approx((1, length / RATE), abs=0.1)
    assert stream.close() == []
    with pytest.raises(UsageError, match="closed"):
        stream.feed(np.zeros(10))


def test_invalid_chunk_leaves_the_stream_unchanged(captioner):
    samples = compose_scene(8, RATE)[0]
    stream = captioner.stream(RATE)
    captions = stream.feed(samples[:50000])
    for invalid_chunk in (np.full(9, np.nan), np.full(9000, np.nan), np.zeros((100, 2)), np.zeros((2, 4000))):
        with pytest.raises(AudioError):
            stream.feed(invalid_chunk)
    assert captions + stream.feed(samples[50000:]) + stream.close() == captioner.timeline(samples, RATE)


@pytest.mark.parametrize("block_count", [3.5, 4, 9, 14.2])
def test_encode_gives_the_outputs_of_listen(captioner, block_count):
    model = captioner.model
    samples = compose_scene(block_count * model.block_size / RATE, RATE, gap=0.2, seed=int(block_count))[0]
    state = model.initial_state
    for block in np.pad(samples, (0, -len(samples) % model.block_size)).reshape(-1, model.block_size):
        state = model.listen(block, state)["state"]
    expected, actual = (describe_state(model, each) for each in (state, captioner.hear(samples, RATE).state))
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], atol=2e-3, err_msg=name)


def test_threads_share_a_captioner(captioner):
    def caption_and_stream(seed):
        samples = compose_scene(6, RATE, gap=2, seed=seed)[0]
        return captioner.caption(samples, RATE), stream_chunks(captioner, np.array_split(samples, 20), RATE)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(caption_and_stream, range(8))) == list(map(caption_and_stream, range(8)))


class ScriptedModel:
    """Blocks of one second, each with a given event and sentence."""

    sample_rate = block_size = 1
    initial_state = None
    levels = {"brief": 20.0}

    def __init__(self, script):
        self.script = iter(script)

    def listen(self, block, state):
        event, text = next(self.script)
        return {"state": text, "stream_state": None, "event": [event], "span": [1.0, 0.0]}

    def describe(self, state, condition, start, end):
        return Caption(f"brief {state}" if condition == 20 else state, 0, 0, start, end)


@pytest.mark.parametrize(
    ("script", "condition", "expected"),
    [
        ([(3, "rain")] * 4 + [(2, "rain")], AUTO, [("rain", 0, 1), ("brief rain", 1, 5)]),
        ([(3, "rain")] * 3 + [(0, "")], 50, [("rain", 0, 1), ("rain", 1, 3)]),
        ([(3, "rain")] * 3 + [(1, "rain")], AUTO, [("rain", 0, 1), ("brief rain", 1, 4)]),
        ([(3, "rain"), (3, "rain"), (3, "dog")], AUTO, [("rain", 0, 1), ("brief rain", 1, 2), ("dog", 2, 3)]),
        ([(2, "dog"), (2, "dog"), (0, "")], AUTO, [("dog", 0, 1), ("dog", 1, 2)]),
    ],
)
def test_repeated_segments_are_merged(script, condition, expected):
    captions = SegmentCaptioner(ScriptedModel(script), condition).iter_captions([np.zeros(len(script))])
    assert [(caption.text, caption.start, caption.end) for caption in captions] == expected


def test_foreign_or_newer_model_raises(tmp_path):
    def write_metadata(name, **changes):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr("metadata.json", json.dumps(read_metadata(get_bundled_path()) | changes))
        return tmp_path / name

    (tmp_path / "truncated.tflite").write_bytes(get_bundled_path().read_bytes()[:100_000])
    for path, cause in {
        write_metadata("newer.tflite", format_version=2): "upgrade",
        write_metadata("other.tflite", format="other"): "not an audiocaption-tf model",
        write_metadata("no-graph.tflite"): "damaged",
        tmp_path / "truncated.tflite": "incomplete",
        tmp_path / "absent.tflite": "no such file",
        tmp_path: "audiocaption export",
    }.items():
        with pytest.raises(ModelError, match=f"{path.name}: .*{cause}"):
            Captioner(path)
    with pytest.raises(UsageError, match="'fr'"):
        Captioner(language="fr")


def test_runtime_imports_no_training_dependency():
    code = f"""
import sys
from audiocaption_tf.cli import main
assert main(["caption", {str(ROOSTER)!r}]) == 0
heavy = {{"tensorflow", "keras", "librosa", "scipy", "matplotlib", "soundfile", "audiocaption_tf.data"}}
assert not heavy & sys.modules.keys(), heavy & sys.modules.keys()
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
