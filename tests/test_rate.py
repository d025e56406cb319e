"""`audiocaption rate`: generating a listening test, and the statistics of its answers."""

import io
import json
import random
import shutil
from pathlib import Path

import msgspec
import pytest

from audiocaption_tf.cli import main
from audiocaption_tf.errors import DataError
from audiocaption_tf.evaluation.clips import EvaluationClip
from audiocaption_tf.evaluation.listening import build_key, write_test_page
from audiocaption_tf.evaluation.ratings import summarize_ratings
from audiocaption_tf.runtime.model import get_bundled_path
from test_support.audio_files import ASSETS

STORED_TESTS = sorted(Path(__file__).with_name("formats").glob("*/listening-*"))
CLIPS = [EvaluationClip(ASSETS / f"{name}.wav", [], 0, (f"{name}.wav",)) for name in ("dog", "cat")]


@pytest.fixture
def run_rate(capsys):
    """Run the command and return its stderr followed by its stdout."""

    def run_command(*arguments):
        main(["rate", *map(str, arguments)])
        output = capsys.readouterr()
        return output.err + output.out

    return run_command


def create_clips(count):
    return [EvaluationClip(Path(str(index)), [], 0, (str(index),)) for index in range(count)]


def summarize_rows(key, listeners):
    return {row["system"]: row for row in summarize_ratings(key, listeners)["systems"]}


def write_key(directory, key):
    (directory / "key.json").write_bytes(msgspec.json.encode(key))
    return directory / "key.json"


def write_answers(path, key, **fields):
    content = {"test": key.test, "listener": "1", "saved": "2027-01-01T10:00:00.000Z", "answers": {"0": 0}}
    path.write_text(json.dumps(content | fields))
    return path


@pytest.mark.parametrize("directory", STORED_TESTS, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_stored_keys_and_answers_give_expected_results(capsys, directory):
    paths = [directory / "test.key.json", *directory.glob("answers-*.json")]
    assert main(["rate", "results", *map(str, paths), "--format", "json"]) == 0
    assert json.loads(capsys.readouterr().out) == json.loads((directory / "expected.json").read_text())


def test_random_answers_bias_best_c_but_not_held_out_best_c():
    key = build_key("ab", create_clips(200), {name: [name] * 200 for name in "abcde"}, "en")
    key.trials.sort(key=lambda trial: (trial.clip, trial.systems))
    rng = random.Random(0)
    listeners = {name: {i: trial.sign * rng.randint(-2, 2) for i, trial in enumerate(key.trials)} for name in "xyz"}
    rows = summarize_rows(key, listeners)
    assert rows["best c"]["mean"] > 0.6
    assert rows["best c, held out"]["mean"] == pytest.approx(0, abs=0.2)
    assert rows["best c, held out"]["answers"] == 600


@pytest.mark.parametrize("answer_count", [2, 6, 10])
def test_ties_do_not_bias_partial_answers(answer_count):
    key = build_key("ab", create_clips(15), {"old": ["Same"] * 15, "new": ["same."] * 5 + ["Better"] * 10}, "en")
    row = summarize_rows(key, {"1": {index: key.trials[index].sign for index in range(answer_count)}})["new"]
    assert (row["answers"], row["mean"]) == (answer_count * 1.5, pytest.approx(2 / 3))


def test_build_key_rejects_only_ties():
    with pytest.raises(DataError, match="nothing to compare"):
        build_key("ab", CLIPS, {"old": ["A", "B"], "new": ["A", "B"]}, "en")


def test_page_source_is_blinded_and_preserves_captions():
    systems = {f"system{index}": [f"Dr. Tanaka's A/C {index}</script>", f"कुत्ता {index}"] for index in range(21)}
    key, file = build_key("ab", CLIPS, systems, "en"), io.BytesIO()
    write_test_page(file, key, CLIPS, "en")
    document = file.getvalue().decode()
    assert not any(secret in document for secret in ("system0", "system1", "dog.wav", '"sign"'))
    assert document.count("</script>") == 2
    assert {text for trial in key.trials for text in trial.captions} == {
        f"{text}." for texts in systems.values() for text in texts
    }
    assert {trial.sign for trial in key.trials} == {1, -1}
    assert key.trials != build_key("ab", CLIPS, systems, "en").trials


def test_rate_writes_page_and_never_overwrites_key(run_rate, tmp_path):
    options = ["--data", ASSETS / "captions.csv", "--clips", 2]
    assert "rate results" in run_rate("acceptability", *options, "--out", tmp_path / "one.html")
    key = json.loads((tmp_path / "one.key.json").read_text())
    assert key["systems"] == ["auto", "c = 20", "c = 50", "c = 80", "c = 110", "human"]
    assert sum(len(trial["systems"]) for trial in key["trials"]) == 12
    assert "one.key.json exists" in run_rate("ab", *options, "--out", tmp_path / "one.html")
    assert key["test"] in (tmp_path / "one.html").read_text(encoding="utf-8")

    options += ["--out", tmp_path / "two.html", "--conditions"]
    assert "with itself" in run_rate("ab", *options, "auto")
    run_rate("ab", *options, 80, "--baseline", shutil.copy(get_bundled_path(), tmp_path / "old.tflite"))
    second_key = json.loads((tmp_path / "two.key.json").read_text())
    assert (second_key["baseline"], second_key["systems"]) == ("old.tflite at auto", ["c = 80"])
    assert {trial["clip"] for trial in second_key["trials"]} == {trial["clip"] for trial in key["trials"]}


def test_skip_bad_replaces_unreadable_clips(run_rate, tmp_path):
    for index in range(12):
        (tmp_path / f"{index}.wav").write_bytes(b"not audio" if index % 3 else CLIPS[0].file.read_bytes())
    (tmp_path / "table.csv").write_text("file,caption\n" + "".join(f"{index}.wav,A dog\n" for index in range(12)))
    options = ["acceptability", "--data", tmp_path / "table.csv", "--conditions", "auto", "--clips"]
    assert "add --skip-bad" in run_rate(*options, 9, "--out", tmp_path / "a.html")
    assert "clips: 3;" in run_rate(*options, 3, "--skip-bad", "--out", tmp_path / "b.html")
    assert "clips: 4;" in run_rate(*options, 5, "--skip-bad", "--out", tmp_path / "c.html")


def test_later_partial_answers_are_merged_with_warning(run_rate, tmp_path):
    key = build_key("acceptability", CLIPS, {"a": ["Dog", "Cat"]}, "en")
    complete_path = write_answers(tmp_path / "complete.json", key, answers={"0": 0, "1": 3})
    partial_path = write_answers(tmp_path / "partial.json", key, answers={"0": 2}, saved="2027-01-01T11:00:00.000Z")
    warning, summary = run_rate(
        "results", write_key(tmp_path, key), partial_path, complete_path, "--format", "json"
    ).splitlines()
    assert "partial.json lacks 1 of the answers" in warning
    assert json.loads(summary)["systems"] == [{"system": "a", "answers": 2, "mean": 2.5, "sd": pytest.approx(0.5**0.5)}]


@pytest.mark.filterwarnings("error:Glyph")
def test_figure_has_japanese_glyphs(run_rate, tmp_path):
    key = build_key("ab", CLIPS, {"旧モデル $^$.tflite": ["A", "B"], "詳しく": ["C", "D"]}, "en")
    paths = write_key(tmp_path, key), write_answers(tmp_path / "answers.json", key)
    assert "much better %" in run_rate("results", *paths, "--figure", tmp_path / "figure.svg")
    assert "IPAexGothic" in (tmp_path / "figure.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "listener 1 answered 1 of 2 trials"),
        ({"test": "another"}, "answers another test"),
        ({"answers": {"0": 4}}, "4 for trial 0 is out of range"),
        ({"answers": {"-1": 1}}, "for trial -1 is out of range"),
        ({"answers": {"0": True}}, "not a file of answers"),
        ({"answers": [1]}, "not a file of answers"),
        ({"format_version": 2}, "upgrade audiocaption-tf"),
    ],
)
def test_results_accept_partial_and_reject_invalid_answers(run_rate, tmp_path, fields, message):
    key = build_key("acceptability", CLIPS, {"a": ["Dog", "Cat"]}, "en")
    paths = write_key(tmp_path, key), write_answers(tmp_path / "answers.json", key, **fields)
    assert message in run_rate("results", *paths)
    assert "name the .key.json file first" in run_rate("results", *paths[::-1])
