"""Output files are written atomically, and replace only files of their own type."""

import errno
import os
import subprocess
import sys
import tracemalloc
import wave
from pathlib import Path

import numpy as np
import pytest

from audiocaption_tf.cli import main
from audiocaption_tf.errors import UsageError
from audiocaption_tf.evaluation.mp3 import encode_mp3_uri

ASSETS = Path(__file__).parents[1] / "assets"
STORED_TEST = Path(__file__).with_name("formats") / "1" / "listening-ab"
TABLE = ASSETS / "captions.csv"
COMMANDS = {
    "report": ["evaluate", "--data", "references.csv", "--predictions", "references.csv", "--report"],
    "test": ["rate", "acceptability", "--data", TABLE, "--clips", 1, "--out"],
    "plot": ["caption", ASSETS / "dog.wav", "--plot"],
    "figure": ["rate", "results", STORED_TEST / "test.key.json", STORED_TEST / "answers-1.json", "--figure"],
}


def run_command(name, output_path):
    return main([*map(str, COMMANDS[name]), str(output_path)])


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize(
    ("first", "second", "name"),
    [
        ("test", "report", "a.html"),
        ("report", "test", "a.html"),
        ("plot", "figure", "a.png"),
        ("figure", "plot", "a.pdf"),
        ("figure", "plot", "a.SVG"),
    ],
)
def test_output_replaces_only_file_of_same_type(tmp_path, monkeypatch, capsys, first, second, name):
    monkeypatch.chdir(tmp_path)
    Path("references.csv").write_text(f"file,caption,prediction\n{ASSETS / 'dog.wav'},A dog barks,A dog\n")
    Path(name).touch()  # as mktemp leaves it
    assert run_command(first, name) == 0
    Path("a.key.json").unlink(missing_ok=True)
    expected = read_directory(tmp_path)
    assert run_command(second, name) == 1
    assert f"{name} exists and is not" in capsys.readouterr().err
    assert read_directory(tmp_path) == expected
    assert run_command(first, name) == 0


def test_full_disk_preserves_existing_plot(tmp_path, monkeypatch, capsys):
    def fail_sync(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (tmp_path / "a.png").write_bytes(b"audiocaption-tf spectrogram")
    monkeypatch.setattr(os, "fsync", fail_sync)
    assert run_command("plot", tmp_path / "a.png") == 1
    assert "a.png: No space left" in capsys.readouterr().err
    assert read_directory(tmp_path) == {"a.png": b"audiocaption-tf spectrogram"}


def test_killed_writer_leaves_no_partial_file(tmp_path):
    code = """
import os, pathlib, sys
from audiocaption_tf.files import OutputType, open_output
with open_output(pathlib.Path(sys.argv[1]), OutputType("a report", b"report")) as file:
    file.write(bytes(1 << 20))
    os._exit(9)
"""
    assert subprocess.run([sys.executable, "-c", code, tmp_path / "a.html"]).returncode == 9
    assert read_directory(tmp_path) == {}


def test_encode_mp3_uri_uses_constant_memory(tmp_path):
    peaks = []
    for seconds in (40, 160):
        with wave.open(str(tmp_path / "a.wav"), "wb") as file:
            file.setparams((1, 2, 16000, 0, "NONE", ""))
            file.writeframes(np.full(seconds * 16000, 1000, "<i2").tobytes())
        tracemalloc.start()
        uri_length = sum(map(len, encode_mp3_uri(tmp_path / "a.wav", sample_rate=24000, bit_rate=32_000)))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert uri_length == pytest.approx(seconds * 4000 * 4 / 3, rel=0.02)
    assert peaks[1] < 1.5 * peaks[0]


def test_export_rejects_unrelated_output_file_before_conversion(tmp_path):
    from audiocaption_tf.exporting.export import EXPORTED_MODEL, export
    from audiocaption_tf.runtime.model import get_bundled_path

    EXPORTED_MODEL.check_replaceable(get_bundled_path())
    (tmp_path / "yamnet.tflite").write_bytes(b"\x1c\0\0\0TFL3")
    with pytest.raises(UsageError, match="is not an exported model"):
        export(None, tmp_path / "yamnet.tflite")


@pytest.mark.parametrize(
    ("epoch_count", "best_epoch", "is_finished"), [(3, 3, False), (5, 5, True), (3, 1, True)], ids=str
)
def test_export_warns_about_unfinished_run(tmp_path, monkeypatch, capsys, epoch_count, best_epoch, is_finished):
    from audiocaption_tf.training import checkpoint
    from audiocaption_tf.training.options import TrainingOptions

    TrainingOptions.from_arguments(data="table.csv", epochs=5, patience=2).save(tmp_path)
    monkeypatch.setattr(checkpoint, "_list_variables", lambda trainer: [])
    checkpoint.save_checkpoint(tmp_path, None, checkpoint.TrainingState("", [{}] * epoch_count, best_epoch=best_epoch))
    monkeypatch.setattr("audiocaption_tf.training.run.Run.load", lambda directory: None)
    monkeypatch.setattr("audiocaption_tf.exporting.export.export", lambda *args, **kwargs: "")
    assert main(["export", str(tmp_path), "--out", str(tmp_path / "model.tflite")]) == 0
    assert ("is unfinished (3 of 5 epochs)" in capsys.readouterr().err) != is_finished
