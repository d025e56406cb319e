"""`audiocaption subtitle`, and its cue rules on synthetic occurrences."""

from itertools import pairwise

import numpy as np
import pysubs2
import pytest

from audiocaption_tf import Captioner
from audiocaption_tf.cli import main
from audiocaption_tf.subtitles.cues import CueBuilder, Occurrence
from test_support.audio_files import write_audio
from test_support.clients import REPOSITORY_ROOT
from tests.event_scenes import RATE, mix_clips

DIALOGUE = """1
00:00:00,500 --> 00:00:02,750
<i>Who's there?</i>
- Tom & <font color="red">Zoë</font>

2
00:00:06,000 --> 00:00:16,001
{\\an8}Open C:\\new\\home if 1 < 2

3
00:00:17,000 --> 00:00:17,200
1984

"""


@pytest.fixture(scope="module")
def builder():
    return CueBuilder(Captioner().model.metadata)


@pytest.fixture(scope="module")
def video_path(tmp_path_factory):
    samples = mix_clips(12, ("dog.wav", 2), ("rooster.wav", 7)) / 32768
    return write_audio(tmp_path_factory.mktemp("video") / "film.mp4", samples, RATE, "aac", video=True)


@pytest.fixture
def run_command(video_path, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: (main(["subtitle", str(video_path), *map(str, arguments)]), capsys.readouterr().err)


def build_rows(builder, *occurrences):
    return [(round(cue.start), *cue.lines) for cue in builder.build_cues(Occurrence(*fields) for fields in occurrences)]


@pytest.mark.parametrize(
    ("name", "language", "keywords"),
    [("a.srt", "en", ["[dog barking]", "rooster"]), ("a.VTT", "ja", ["犬", "おんどり"])],
)
def test_cue_starts_at_sound_onset(run_command, name, language, keywords):
    assert run_command("--out", name, "--lang", language)[0] == 0
    subtitles = pysubs2.load(name)
    assert subtitles.format == name[-3:].lower()
    assert [event.start for event in subtitles] == pytest.approx([2000, 7000], abs=500)
    assert all(keyword in event.text for keyword, event in zip(keywords, subtitles, strict=True))


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (DIALOGUE.encode(), []),
        (DIALOGUE.replace("\n", "\r\n").encode("utf-8-sig"), []),
        (DIALOGUE.replace("\n", "\r\r\n").encode(), []),
        (DIALOGUE.replace("\n\n", "\n").encode(), []),
        (DIALOGUE.replace("\n2\n", "\n\ufeff2\n").encode("utf-8-sig"), []),
        (DIALOGUE.rstrip().encode("cp1252"), ["--dialogue-encoding", "cp1252"]),
        (DIALOGUE.encode("utf-16"), ["--dialogue-encoding", "utf-16"]),
    ],
)
def test_dialogue_text_and_timing_are_preserved(run_command, tmp_path, content, options):
    (tmp_path / "in.srt").write_bytes(content)
    for _ in range(2):  # the second run replaces the first one's output
        assert run_command("--out", "out.srt", "--dialogue", "in.srt", *options)[0] == 0
    blocks = [block.partition("\n") for block in (tmp_path / "out.srt").read_text("utf-8").strip().split("\n\n")]
    assert [number for number, _, _ in blocks] == list("12345")
    assert [body for _, _, body in blocks[::2]] == [block[2:] for block in DIALOGUE.strip().split("\n\n")]


def test_dialogue_markup_is_converted_for_webvtt(run_command, tmp_path):
    (tmp_path / "in.srt").write_text(DIALOGUE, "utf-8")
    for _ in range(2):
        assert run_command("--out", "out.vtt", "--dialogue", "in.srt")[0] == 0
    content = (tmp_path / "out.vtt").read_text("utf-8")
    assert "00:00:00.500 --> 00:00:02.750\n<i>Who's there?</i>\n- Tom &amp; Zoë\n" in content
    assert "\nOpen C:\\new\\home if 1 &lt; 2\n" in content


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        (DIALOGUE.encode(), ["--out", "in.srt"], "exists"),
        (DIALOGUE.encode(), ["--out", "in.srt", "--dialogue", "in.srt"], "replace the dialogue"),
        (b"notes", ["--out", "in.srt"], "exists"),
        (b"", ["--out", "out.txt"], ".srt or .vtt"),
        (b"", ["--out", "out.srt", "--dialogue", "missing.srt"], "No such file"),
        (b"", ["--out", "out.srt", "--track", "2"], "no audio track 2"),
        (
            b"",
            ["--out", "out.srt", "--model", REPOSITORY_ROOT / "tests/formats/1/edge/model.tflite"],
            "no event detector",
        ),
        (DIALOGUE.encode("cp1252"), ["--out", "out.srt", "--dialogue", "in.srt"], "--dialogue-encoding"),
        (b"notes", ["--out", "out.srt", "--dialogue", "in.srt"], "not an SRT file"),
        (DIALOGUE.replace("06,000", "06").encode(), ["--out", "out.srt", "--dialogue", "in.srt"], "line 7"),
    ],
)
def test_invalid_input_error_names_cause_and_modifies_no_file(run_command, tmp_path, content, arguments, message):
    (tmp_path / "in.srt").write_bytes(content)
    status, stderr = run_command(*arguments)
    assert status == 1 and message in stderr
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"in.srt": content}


def test_cue_builder_skips_speech_and_low_scores(builder):
    assert build_rows(builder, ("speech", 0, 9, 1.0), ("man speaking", 0, 9, 1.0), ("dog", 12, 13, 0.51)) == []


def test_cue_builder_emits_one_cue_per_music_interval(builder):
    music = [("music", 0, 30, 0.99), ("piano", 1, 9, 0.95), ("violin", 12, 20, 0.95), ("music", 35, 50, 0.99)]
    rows = build_rows(builder, *music, ("dog", 20, 21, 0.99), ("music", 100, 110, 0.99))
    assert rows == [(0, "[piano playing]"), (20, "[dog barking]"), (100, "[music playing]")]


def test_cue_builder_merges_alternative_sources_and_adds_background_line(builder):
    rows = build_rows(
        builder, ("crash", 1, 2, 0.9), ("glass", 1.3, 2, 0.99), ("rain", 1.5, 60, 0.9), ("water", 1.6, 60, 1)
    )
    assert rows == [(1, "[glass shatters]", "[rain falling]")]


@pytest.mark.parametrize("seed", range(5))
def test_cues_satisfy_duration_length_and_overlap_limits(builder, seed):
    rng = np.random.default_rng(seed)
    starts, names = rng.uniform(0, 300, 400), rng.choice(list(builder.labels), 400)
    ends, scores = starts + rng.exponential(5, 400), rng.uniform(0.5, 1, 400)
    cues = builder.build_cues(map(Occurrence, names, starts, ends, scores, strict=True))
    assert len(cues) > 50
    assert all(1 - 1e-9 <= cue.end - cue.start <= 7 + 1e-9 and 1 <= len(cue.lines) <= 2 for cue in cues)
    assert all(2 < len(line) <= 42 for cue in cues for line in cue.lines)
    assert all(first.end <= second.start for first, second in pairwise(cues))
