"""`audiocaption` itself, and `audiocaption caption`."""

import csv
import io
import json
import os
import select
import shutil
import signal
import subprocess
import sys
from functools import partial
from importlib.metadata import version

import av
import numpy as np
import pytest
from matplotlib.image import imread

import audiocaption_tf
from audiocaption_tf import Caption, Captioner
from audiocaption_tf.cli import main, plot
from audiocaption_tf.cli.formats import CaptionWriter, format_timestamp
from audiocaption_tf.runtime.audio import load_audio
from test_support.audio_files import ASSETS, compose_scene, write_audio
from test_support.commands import build_cli_command
from tests.media import write_media

RATE = 16000
DOG_PATH = ASSETS / "dog.wav"


@pytest.fixture
def run_caption(capsys):
    def run_caption(*arguments):
        status = main(["caption", *map(str, arguments)])
        stdout, stderr = capsys.readouterr()
        return status, stdout, stderr.splitlines()

    return run_caption


@pytest.fixture(scope="module")
def long_recording(tmp_path_factory):
    """A recording of just over 30 s, and its timeline."""
    path = write_audio(tmp_path_factory.mktemp("long") / "long.flac", compose_scene(31, RATE)[0], RATE, "flac")
    timeline = Captioner().timeline(path)
    assert len(timeline) > 4
    return path, timeline


def test_version_option_prints_package_version(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out == f"audiocaption-tf {version('audiocaption-tf')}\n"
    assert all(hasattr(audiocaption_tf, name) for name in audiocaption_tf.__all__)


def test_missing_extra_gives_one_line_error(tmp_path):
    code = "import sys; sys.modules['matplotlib'] = None; from audiocaption_tf.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", code, "caption", DOG_PATH, "--plot", tmp_path / "a.png"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.count("\n") == 1 and '".[plot]"' in result.stderr


def test_single_clip_prints_only_caption_text(run_caption):
    assert run_caption(DOG_PATH, "--specificity", "40") == (
        0,
        f"{Captioner().caption(DOG_PATH, specificity=40).text}\n",
        [],
    )


@pytest.mark.parametrize("format", ["json", "csv"])
def test_long_file_prints_timeline(run_caption, long_recording, format):
    status, stdout, _ = run_caption(long_recording[0], "--format", format)
    rows = list(map(json.loads, stdout.splitlines()) if format == "json" else csv.DictReader(io.StringIO(stdout)))
    assert status == 0
    assert list(rows[0])[:6] == ["file", "start", "end", "text", "specificity", "confidence"]
    assert [(row["file"], float(row["start"]), float(row["end"]), row["text"]) for row in rows] == [
        (str(long_recording[0]), caption.start, caption.end, caption.text) for caption in long_recording[1]
    ]


@pytest.mark.parametrize("format", ["srt", "vtt"])
def test_subtitle_output_is_readable_by_ffmpeg(run_caption, long_recording, tmp_path, format):
    path = tmp_path / f"long.{format}"
    path.write_text(run_caption(long_recording[0], "--format", format)[1], encoding="utf-8")
    with av.open(path) as file:
        cues = [(cue.pts, cue.pts + cue.duration, bytes(cue).decode()) for cue in file.demux() if cue.size]
    assert cues == [
        (round(caption.start * 1000), round(caption.end * 1000), caption.text) for caption in long_recording[1]
    ]


def test_30_second_file_gives_one_caption_without_timeline_option(run_caption, tmp_path):
    samples, spans = compose_scene(30, RATE)
    path = write_audio(tmp_path / "a.wav", samples, RATE)
    assert run_caption(path)[1].count("\n") == 1
    assert run_caption(path, "--timeline")[1].count("[00:00:") == len(spans)


def test_long_silence_prints_notice_and_exits_zero(run_caption, tmp_path):
    status, stdout, [line] = run_caption(write_audio(tmp_path / "a.wav", np.zeros(31 * RATE), RATE))
    assert (status, stdout) == (0, "") and "no sound" in line


def test_truncated_file_prints_captions_and_warning(run_caption, long_recording, tmp_path):
    (tmp_path / "cut.flac").write_bytes(long_recording[0].read_bytes()[:-50_000])
    status, stdout, [line] = run_caption(tmp_path / "cut.flac", "--timeline")
    assert status == 0 and "cut.flac: skipped audio from" in line and "to 31.0 s" in line
    assert long_recording[1][0].text in stdout


def test_directory_output_and_diagnostics_do_not_depend_on_jobs(run_caption, long_recording, tmp_path):
    library = shutil.copytree(ASSETS, tmp_path / "library")
    (library / "more").mkdir()
    shutil.copy(long_recording[0], library / "more")
    (library / "c.wav").touch()
    (library / "dog.wav").write_bytes(DOG_PATH.read_bytes()[:2000])
    status, stdout, [line, warning] = serial_result = run_caption(library, "--format", "json", "--jobs", 1)
    files = [json.loads(line)["file"] for line in stdout.splitlines()]
    assert status == 1 and line.endswith("c.wav: the file is empty") and "dog.wav: skipped audio" in warning
    assert files == sorted(files) and len(files) == 8 + len(long_recording[1])
    assert run_caption(library, "--format", "json", "--jobs", 2) == serial_result


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((ASSETS, "--format", "srt"), "for one recording"),
        ((DOG_PATH, "--plot", "a.wav"), "--plot writes"),
        ((DOG_PATH, "--plot", "absent/a.png"), "no directory"),
        ((DOG_PATH, "--specificity", "lots"), "specificity must be"),
        ((DOG_PATH, "--model", DOG_PATH), "not an audiocaption-tf model"),
        ((DOG_PATH, "--track", 2), "no audio track 2"),
    ],
)
def test_invalid_argument_gives_one_line_error(run_caption, arguments, cause):
    status, stdout, [line] = run_caption(*arguments)
    assert (status, stdout) == (1, "") and cause in line


def test_caption_writer_escapes_formulas_and_markup():
    def format_caption(format):
        CaptionWriter(stdout := io.StringIO(), format, True).write(
            "=a\n.wav", Caption("=<b>&\n\n-->", 1, 1, 0, 1), True
        )
        return stdout.getvalue()

    [row] = csv.DictReader(io.StringIO(format_caption("csv")))
    assert (row["file"], row["text"][:2]) == ("./=a\n.wav", "'=")
    assert format_caption("vtt").endswith("\n=&lt;b&gt;&amp;\\n\\n--&gt;\n\n")
    assert "<" not in format_caption("srt") and format_caption("srt").count("-->") == 1
    assert format_caption("text").count("\n") == format_caption("json").count("\n") == 1
    assert (format_timestamp(59.9996), format_timestamp(36000.5)) == ("00:01:00.000", "10:00:00.500")


@pytest.mark.skipif(sys.platform != "linux", reason="needs a file system that accepts any bytes as a name")
def test_output_is_utf8_under_c_locale(tmp_path):
    for name in ("犬.wav", os.fsdecode(b"caf\xe9.wav")):
        shutil.copy(DOG_PATH, tmp_path / name)
    env = os.environ | {"LC_ALL": "C", "PYTHONIOENCODING": "ascii"}
    stdout = subprocess.check_output(build_cli_command(None, "caption", tmp_path, "--format", "json"), env=env)
    assert {json.loads(line)["file"] for line in stdout.decode().splitlines()} == set(map(str, tmp_path.iterdir()))


def test_empty_directory_exits_with_error(run_caption, tmp_path):
    assert run_caption(tmp_path) == (1, "", [f"audiocaption: {tmp_path}: there are no audio files in this directory"])


@pytest.mark.parametrize("format", ["text", "csv", "json"])
def test_caption_writer_escapes_invalid_utf8_and_control_characters(format):
    name = "caf\udce9 \x1b[2J\x9b\x7f\u202e犬.wav"
    CaptionWriter(output := io.StringIO(), format, True).write(name, Caption("Text.", 1, 1, 0, 1), False)
    lines = output.getvalue().encode().decode().splitlines()
    assert all(line.isprintable() for line in lines)
    if format == "json":
        assert json.loads(lines[0])["file"] == name
    else:
        assert lines[-1].startswith(r"caf\xe9 \x1b[2J\x9b\x7f\u202e犬.wav")


def test_errors_escape_file_names(run_caption, capsys):
    assert run_caption("a\x1b[2J.wav")[2] == [r"audiocaption: a\x1b[2J.wav: no such file or directory"]
    with pytest.raises(SystemExit):
        main(["caption", "a.wav", "-\x1b[2J.wav"])
    assert r"-\x1b[2J.wav" in capsys.readouterr().err


def test_track_option_applies_to_captions_and_plot(run_caption, tmp_path):
    samples = load_audio(ASSETS / "rooster.wav", RATE)
    path = write_media(tmp_path / "a.mkv", [np.zeros_like(samples), samples], "flac")
    expected = Captioner().caption(samples, RATE).text
    assert Captioner().caption(path, track=2).text == expected
    assert run_caption(path, "--track", 2, "--plot", tmp_path / "2.png") == (0, f"{expected}\n", [])
    status, stdout, [notice] = run_caption(path, "--plot", tmp_path / "1.png")
    assert status == 0 and stdout != f"{expected}\n" and "track 1 and not 2" in notice
    assert imread(tmp_path / "2.png")[..., :3].mean() > imread(tmp_path / "1.png")[..., :3].mean() + 0.02


@pytest.mark.skipif(os.name != "posix", reason="needs named pipes and signals")
@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGKILL", "SIGINT"])
def test_workers_exit_when_parent_is_killed(tmp_path, signal_name):
    paths = [tmp_path / "a.wav", tmp_path / "b.wav"]
    for path in paths:
        os.mkfifo(path)
    command = build_cli_command(None, "caption", *paths, "--jobs", 2)
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background job ignores it
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, preexec_fn=restore_sigint) as process,
        paths[0].open("wb"),  # returns once a worker has opened the pipe, which then blocks it
        paths[1].open("wb"),
    ):
        process.send_signal(signal.Signals[signal_name])
        # Each worker inherits stdout, so end of file means that all of them have exited.
        assert select.select([process.stdout], [], [], 60)[0] and process.stdout.read() == b""
        assert process.wait() == {"SIGTERM": 143, "SIGKILL": -9, "SIGINT": 130}[signal_name]
        assert signal_name == "SIGKILL" or process.stderr.read() == b""


def test_plot_option_writes_image_and_prints_captions(run_caption, long_recording, tmp_path):
    status, stdout, stderr = run_caption(long_recording[0], "--plot", tmp_path / "a.png")
    assert (status, stdout.count("\n"), stderr) == (0, len(long_recording[1]), [])
    assert imread(tmp_path / "a.png").shape[1] > 1000


def test_pooled_spectrogram_preserves_time_of_short_tone(tmp_path, monkeypatch):
    monkeypatch.setattr(plot, "MAX_COLUMNS", 64)
    samples = np.zeros(20 * RATE)
    samples[15 * RATE : 15 * RATE + 800] = 0.5 * np.sin(2 * np.pi * 2000 * np.arange(800) / RATE)
    power, seconds = plot.compute_spectrogram(str(write_audio(tmp_path / "a.wav", samples, RATE)))
    column, band = np.unravel_index(power.argmax(), power.shape)
    assert (seconds, band * RATE / plot.WINDOW_SAMPLES) == (20, 2000)
    assert len(power) <= 64 and column / len(power) == pytest.approx(0.75, abs=0.04)
