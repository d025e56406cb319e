"""End-to-end runs of `audiocaption train` with tiny networks: the run directory, resuming, Japanese and two workers."""

import contextlib
import io
import json
import os
import re
import resource
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tiny_training
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tiny_training import run_training

from audiocaption_tf import Captioner
from audiocaption_tf.errors import ModelError
from audiocaption_tf.exporting.export import export
from audiocaption_tf.runtime.directories import find_audio_files
from audiocaption_tf.training import loop, scratch_task
from audiocaption_tf.training.run import Run
from test_support import synthetic_classes
from test_support.audio_files import ASSETS
from test_support.synthetic_classes import write_class_directories, write_table

CAPTIONS = ("A sound.", "A loud {} sound rings.", "A {} sound rings quickly several times while a man talks.")


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    """There are six training clips, whose 18 captions make batches of 8, 8 and 2."""
    rows = [(file, text.format(file.suffix)) for file in find_audio_files(ASSETS) for text in CAPTIONS]
    table = write_table(tmp_path_factory.mktemp("runs") / "table.csv", rows)
    sizes = ["--batch-size", 8, "--step-2-batch", 4, "--validation", 0.25, "--epochs", 3]
    return ["--data", table, "--extra-audio", ASSETS, "--from-scratch", *sizes]


@pytest.fixture(scope="module")
def reference_run(options):
    """The directory of an uninterrupted run. Its output is in the sibling file `output.txt`."""
    directory = options[1].with_name("reference")
    with contextlib.redirect_stdout(output := io.StringIO()), contextlib.redirect_stderr(output):
        assert run_training(*options, "--out", directory) == 0
    directory.with_name("output.txt").write_text(output.getvalue())
    return directory


def start_process(*options, **environment):
    command = [sys.executable, tiny_training.__file__, *map(str, options)]
    return subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(ASSETS.parent)} | environment)


def load_weights(directory):
    run = Run.load(directory)
    return np.concatenate([weight.ravel() for weight in run.encoder.get_weights() + run.decoder.get_weights()])


def load_state(directory):
    with np.load(directory / "checkpoint.npz") as arrays:
        return json.loads(str(arrays["arr_0"]))


def read_files(directory):
    return {file: file.read_bytes() for file in directory.rglob("*") if file.is_file()}


def test_train_prints_progress_and_export_command(reference_run):
    output = reference_run.with_name("output.txt").read_text()
    for expected in (
        "epoch 3/3: loss",
        "validation loss",
        "  reference ",
        "    detailed ",
        f"audiocaption export {reference_run} ",
    ):
        assert expected in output
    assert (reference_run / "report.txt").read_text() in output


def test_spec_augment_changes_training_from_scratch(options, reference_run):
    output_directory = reference_run.with_name("spec_augment")
    assert run_training(*options, "--spec-augment", "--out", output_directory) == 0
    assert np.isfinite(load_weights(output_directory)).all()
    assert not np.allclose(load_weights(output_directory), load_weights(reference_run))


def test_train_writes_tensorboard_events_and_plot(reference_run):
    events = EventAccumulator(str(reference_run / "tensorboard")).Reload().Tensors("val_loss")
    logged_losses = [(event.step, *np.frombuffer(event.tensor_proto.tensor_content, np.float32)) for event in events]
    assert logged_losses == [
        (epoch_number, epoch["val_loss"]) for epoch_number, epoch in enumerate(load_state(reference_run)["history"], 1)
    ]
    assert (reference_run / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_keras_file_loads_as_joint_model(reference_run):
    model, run = keras.saving.load_model(reference_run / "model.keras"), Run.load(reference_run)
    rng = np.random.default_rng(0)
    audio_inputs = {"features": rng.random((1, 32, 64), np.float32), "mask": np.ones((1, 32), np.float32)}
    text_inputs = {"words": np.int32([[1, 4, 5]]), "condition": rng.random((1, 3, 6), np.float32)}
    logits = model(audio_inputs | text_inputs)
    assert logits.shape == (1, 3, len(run.vocabulary))
    np.testing.assert_array_equal(
        logits, run.decoder(text_inputs | {"latent": run.encoder(audio_inputs)["latent"].numpy()})
    )


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("run.json", '{"format": "audiocaption-tf run", "format_version": 99}', "newer"),
        ("run.json", "[]", "damaged"),
        ("model.keras", "", "damaged"),
        ("confidence.npz", "", "damaged"),
    ],
)
def test_run_load_rejects_damaged_or_newer_files(reference_run, tmp_path, file, text, cause):
    shutil.copytree(reference_run, tmp_path / "run")
    (tmp_path / "run" / file).write_text(text)
    with pytest.raises(ModelError, match=cause):
        Run.load(tmp_path / "run")


def test_train_rejects_overwrite_and_mismatched_resume(reference_run, options, tmp_path, capsys):
    original_files, other_table = read_files(reference_run), tmp_path / "other.csv"
    other_table.write_text(options[1].read_text().replace("quickly", "slowly", 1))
    for arguments, cause in [
        (options, "already contains a run"),
        (["--resume", "--seed", 1], "--seed"),
        (["--resume", "--data", other_table], "have changed"),
    ]:
        assert run_training(*arguments, "--out", reference_run) == 1
        assert cause in capsys.readouterr().err.splitlines()[-1]
    assert read_files(reference_run) == original_files


@contextlib.contextmanager
def limit_file_size(size):
    """Make writes beyond `size` bytes of a file fail, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_resume_after_kill_and_write_error_gives_identical_weights(reference_run, options, capsys):
    directory = reference_run.with_name("interrupted")
    assert start_process(*options, "--out", directory, EXIT_AT_CHECKPOINT="6").wait() == 137
    assert (len(load_state(directory)["history"]), load_state(directory)["step"]) == (1, 2)

    with limit_file_size(20_000):
        assert run_training("--out", directory, "--resume") == 1
    hint, cause = capsys.readouterr().err.splitlines()[-2:]
    assert "--resume" in hint
    assert cause == f"audiocaption: {directory / 'model.keras'}: File too large"
    Run.load(directory)

    assert run_training("--out", directory, "--resume") == 0
    assert load_weights(directory).tobytes() == load_weights(reference_run).tobytes()
    assert not list(directory.glob(".*"))


def test_early_stopping_saves_best_weights_after_min_steps(reference_run, options, monkeypatch):
    directory, losses, epoch_weights = reference_run.with_name("early"), iter([1.0, 4.0, 3.0, 3.5, 3.2]), []

    def validate(self):
        epoch_weights.append(self.task.trainer.decoder.get_weights()[0])
        return {"val_loss": next(losses)}

    monkeypatch.setattr(loop.TrainingLoop, "_validate", validate)
    monkeypatch.setattr(scratch_task, "MIN_STEPS", 6)  # two epochs
    assert run_training(*options, "--out", directory, "--seed", 1, "--epochs", 50, "--patience", 2) == 0
    saved_weight = Run.load(directory).decoder.get_weights()[0]
    assert [np.array_equal(saved_weight, weight) for weight in epoch_weights] == [False, False, True, False, False]
    assert not np.allclose(load_weights(directory), load_weights(reference_run), atol=0.01)


def test_two_workers_match_single_worker_losses(reference_run, options):
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (first, second)]}
    directory = reference_run.with_name("cluster")
    configs = [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}) for index in range(2)]
    workers = [start_process(*options, "--out", directory, TF_CONFIG=config) for config in configs]
    try:
        assert [worker.wait(900) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    for actual, expected in zip(load_state(directory)["history"], load_state(reference_run)["history"], strict=True):
        assert actual == pytest.approx(expected, rel=1e-3)


def test_paper_preset_learns_japanese_captions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    captions = {"dog.wav": "犬が一回、吠える。", "cat.wav": "猫が鳴く。"}
    write_table(Path("ja.csv"), [*captions.items()] * 40)
    options = "--data ja.csv --lang ja --preset paper --no-specificity --batch-size 2 --learning-rate 0.02 --epochs 2"
    assert run_training(*options.split(), "--audio", ASSETS, "--out", "run") == 0
    captioner = Captioner(export(Run.load("run"), "ja.tflite", int8=False).path)
    assert {file: captioner.caption(ASSETS / file).text for file in captions} == captions
    noise = captioner.caption(np.random.default_rng(0).normal(0, 0.1, 44100), 44100)
    assert noise.confidence < min(0.5, *(captioner.caption(ASSETS / file).confidence for file in captions))


def test_train_from_scratch_reports_classes_of_class_directories(tmp_path, capsys):
    write_class_directories(tmp_path / "classes", synthetic_classes.write_recordings(tmp_path, 2, 0))
    options = ["--from-scratch", "--no-specificity", "--epochs", 1, "--validation", 0.5]
    assert run_training("--data", tmp_path / "classes", "--out", tmp_path / "run", *options) == 0
    assert re.findall(r"^(\w+) +1 ", capsys.readouterr().out, re.MULTILINE) == sorted(synthetic_classes.CLASS_NAMES)
    assert set(synthetic_classes.CLASS_NAMES) < set(Run.load(tmp_path / "run").vocabulary.words)
