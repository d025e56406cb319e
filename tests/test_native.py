"""The C program, the minimal script and the base install on ARM, each against the Python interface."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from audiocaption_tf import Captioner
from audiocaption_tf.runtime.model import get_bundled_path, read_metadata
from test_support.audio_files import ASSETS
from test_support.clients import ARM_PYTHON, REPOSITORY_ROOT, build_c_client, concatenate_assets, load_pcm, write_wav
from tests.event_scenes import detect_events, mix_clips
from tests.vectors import RECORDINGS, assert_covers_sounds, render_recording

MODEL = get_bundled_path()


@pytest.fixture(scope="module")
def captioner():
    return Captioner()


@pytest.fixture(scope="module")
def run_c(tmp_path_factory):
    if not (shutil.which("cc") and shutil.which("make")):
        pytest.skip("needs cc and make: run .ci/system")
    program = build_c_client(tmp_path_factory.mktemp("c"))
    return lambda *arguments, stdin: subprocess.run([program, *arguments], input=stdin, capture_output=True)


def parse_rows(result):
    assert result.returncode == 0, result.stderr
    return [line.split("\t") for line in result.stdout.decode().splitlines()]


def assert_matches_timeline(rows, expected):
    assert [text for _, _, text in rows] == [caption.text for caption in expected]
    times = [time for caption in expected for time in (caption.start, caption.end)]
    assert [float(time) for row in rows for time in row[:2]] == pytest.approx(times, abs=0.011)


@pytest.mark.parametrize("specificity", ["auto", "detailed"])
@pytest.mark.parametrize("name", RECORDINGS)
def test_c_timeline_equals_python_on_vectors(run_c, captioner, name, specificity):
    samples = render_recording(name)
    timeline = captioner.timeline(samples / 32768, 16000, specificity)
    assert_covers_sounds(name, [(caption.start, caption.end) for caption in timeline])
    assert_matches_timeline(parse_rows(run_c("-s", specificity, MODEL, stdin=samples.tobytes())), timeline)


def test_c_merges_repeats_like_python_with_format_1_model(run_c):
    path, samples = REPOSITORY_ROOT / "tests/formats/1/edge/model.tflite", render_recording("loud motor")
    timeline = Captioner(path).timeline(samples / 32768, 16000)
    assert_covers_sounds("loud motor", [(caption.start, caption.end) for caption in timeline])
    assert_matches_timeline(parse_rows(run_c(path, stdin=samples.tobytes())), timeline)


@pytest.mark.parametrize(("language", "specificity"), [("en", "auto"), ("en", "Brief"), ("en", "70"), ("ja", "auto")])
def test_c_clip_caption_equals_python(run_c, language, specificity):
    samples = load_pcm(ASSETS / "bell.wav")
    [(_, _, text)] = parse_rows(run_c("-w", "-s", specificity, get_bundled_path(language), stdin=samples.tobytes()))
    assert text == Captioner(language=language).caption(samples / 32768, 16000, specificity).text


@pytest.mark.parametrize(
    ("options", "sources", "cooldown"),
    [(["-d", "all"], None, 0), (["-d", "crow,Coughing:0.5", "-c", "8"], {"crow": None, "coughing": 0.5}, 8)],
)
def test_c_events_equal_python(run_c, options, sources, cooldown):
    samples = mix_clips(13, ("crow.flac", 1), ("crow.flac", 6), ("cough.wav", 11))
    rows = parse_rows(run_c(*options, MODEL, stdin=samples.tobytes()))
    expected = detect_events(samples, sources, cooldown=cooldown)
    assert len(expected) >= 4
    assert [(float(time), kind, source, float(score), text) for time, kind, source, score, text in rows] == [
        (pytest.approx(e.time, abs=0.011), e.kind, e.source, pytest.approx(e.score, abs=0.02), e.text) for e in expected
    ]


@pytest.mark.parametrize("label", ["犬の声", "Köter 🐕", "pet:dog\\1"])
def test_c_decodes_json_escapes_in_source_names(run_c, tmp_path, label):
    metadata, path = read_metadata(MODEL), tmp_path / "renamed.tflite"
    metadata["sources"][metadata["sources"].index("dog")] = label
    path.write_bytes(MODEL.read_bytes()[: metadata["graph_size"]])
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("metadata.json", json.dumps(metadata))
    for selection in (label, f"{label}:0.5"):
        rows = parse_rows(run_c("-d", selection, path, stdin=mix_clips(3, ("dog.wav", 1)).tobytes()))
        assert [row[1:3] for row in rows] == [["start", label], ["end", label]]


def test_c_prints_nothing_for_silence(run_c):
    assert parse_rows(run_c(MODEL, stdin=bytes(100_001))) == []


@pytest.mark.parametrize(
    ("arguments", "stdin", "message"),
    [
        ([], bytes(2), "usage"),
        (["missing.tflite"], bytes(2), "No such file"),
        ([REPOSITORY_ROOT / "LICENSE"], bytes(2), "not an audiocaption-tf model"),
        (["-s", "nan", MODEL], bytes(2), "a number above 0"),
        (["-d", "dgo", MODEL], bytes(2), 'no source "dgo"'),
        (["-d", "dog:7", MODEL], bytes(2), "below 1"),
        (["-d", "dog", "-c", "-1", MODEL], bytes(2), "-c must be"),
        (["-d", "dog", REPOSITORY_ROOT / "tests/formats/1/edge/model.tflite"], bytes(2), "no event detector"),
        ([MODEL], b"", "no audio"),
        ([MODEL], b"RIFF\x24\0\0\0WAVE", "not raw PCM"),
    ],
)
def test_c_reports_invalid_input(run_c, arguments, stdin, message):
    result = run_c(*arguments, stdin=stdin)
    assert (result.returncode, result.stdout) == (1, b"")
    assert message in result.stderr.decode().splitlines()[-1]


def test_minimal_script_equals_python_without_importing_package(captioner):
    script = REPOSITORY_ROOT / "export/minimal.py"
    samples = concatenate_assets("dog.wav", "rooster.wav")
    result = subprocess.run([sys.executable, script, MODEL], input=samples.tobytes(), capture_output=True)
    assert "audiocaption" not in script.read_text()
    assert parse_rows(result) == [[caption.text] for caption in captioner.timeline(samples / 32768, 16000)]


@pytest.mark.skipif(not (ARM_PYTHON.exists() and shutil.which("qemu-aarch64")), reason="needs qemu: run .ci/system")
def test_arm_captions_match_x86(captioner, tmp_path):
    clips = [write_wav(tmp_path / name, load_pcm(ASSETS / name)) for name in ("dog.wav", "cat.wav", "cough.wav")]
    clips.append(ASSETS / "crow.flac")  # to be decoded and resampled there
    command = [ARM_PYTHON, "-m", "audiocaption_tf", "caption", "--format", "json", *clips]
    result = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(REPOSITORY_ROOT)}, capture_output=True)
    texts = [json.loads(line)["text"] for [line] in parse_rows(result)]
    # ARM's kernels round differently, which can change a near tie between two words.
    assert sum(text == captioner.caption(clip).text for text, clip in zip(texts, clips, strict=True)) >= 3
