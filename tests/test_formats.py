"""Run directories and `.tflite` files of every released format still open. Never regenerate those in `formats/`."""

import json
from pathlib import Path

import pytest

from audiocaption_tf import Captioner
from audiocaption_tf.exporting.export import export
from audiocaption_tf.runs import metadata
from audiocaption_tf.runtime import model
from audiocaption_tf.training.run import Run
from test_support.audio_files import ASSETS

FORMATS = Path(__file__).with_name("formats")


def parametrize_directories(name):
    directories = sorted(path.parent for path in FORMATS.glob(f"*/*/{name}"))
    return pytest.mark.parametrize("directory", directories, ids=lambda p: f"{p.parent.name}-{p.name}")


def assert_expected_caption(file, directory):
    caption = Captioner(file).caption(ASSETS / "dog.wav", specificity=40)
    expected = json.loads((directory / "expected.json").read_text())
    assert caption.text == expected["text"]
    assert caption.confidence == pytest.approx(expected["confidence"], rel=0.01)


def test_current_formats_have_fixtures():
    assert metadata.FORMAT_VERSION in {
        json.loads(p.read_text())["format_version"] for p in FORMATS.glob("*/*/run.json")
    }
    assert model.FORMAT_VERSION in {model.read_metadata(p)["format_version"] for p in FORMATS.glob("*/*/*.tflite")}


@parametrize_directories("model.tflite")
def test_stored_model_gives_its_caption(directory):
    assert_expected_caption(directory / "model.tflite", directory)


@parametrize_directories("run.json")
def test_stored_run_exports_and_gives_its_caption(directory, tmp_path):
    assert_expected_caption(export(Run.load(directory), tmp_path / "new.tflite", int8=False).path, directory)
