"""Labeled data without training: class directories, label columns, their errors, and the class report."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from audiocaption_tf.cli import main
from audiocaption_tf.data.labels import build_label_caption
from audiocaption_tf.data.repetition import find_repeatable_words, iter_repetitions
from audiocaption_tf.data.table import read_table
from audiocaption_tf.data.tokenizer import detokenize
from audiocaption_tf.data.vocabulary import Vocabulary
from audiocaption_tf.errors import AudioWarning
from audiocaption_tf.evaluation import classification
from audiocaption_tf.evaluation.classification import Prediction
from audiocaption_tf.training.corpus import Corpus
from audiocaption_tf.training.options import TrainingOptions
from test_support.audio_files import ASSETS, write_audio

FILES = {
    "Juicer/a.wav": "Juicer",
    "Juicer/monday/b.wav": "Juicer",
    "Dog/c.wav": "dog",
    "_background_noise_/d.wav": "background",
}
TABLES = {
    "clean.csv": "file,label\n" + "".join(f"{file},{Path(file).parts[0]}\n" for file in FILES),
    "excel.csv": "\ufeffSounds;\r\nFile Name;Class\r\nJuicer\\a.wav; Juicer \r\nJuicer/monday/b;JUICER\r\n;\r\n"
    "Dog/c.wav;dog\r\n_background_noise_/d.wav;Background\r\n",
    "table.jsonl": "\n".join(json.dumps({"file_name": file, "label": label}) for file, label in FILES.items()),
}


@pytest.fixture
def data_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(FILES):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        write_audio(Path(name), np.random.default_rng(seed).normal(0, 0.1, 4000), 16000)
    return tmp_path.resolve()


@pytest.mark.parametrize("name", [".", *TABLES])
def test_class_directories_and_tables_give_same_labels(data_directory, name):
    if name in TABLES:
        Path(name).write_bytes(TABLES[name].encode())
    corpus = Corpus.read(TrainingOptions.from_arguments(data=name))
    assert {clip.file.relative_to(data_directory).as_posix(): clip.label for clip in corpus.clips} == FILES
    assert (corpus.labels, corpus.errors) == (["Juicer", "dog"], [])
    assert "classes      Juicer (2), background (1), dog (1)" in corpus.format_summary(None)
    base_vocabulary = Vocabulary.build([["the", "can", "be", "heard"] * 100, ["dog"]])
    assert corpus.list_label_words(base_vocabulary, "en") == [["juicer"], ["dog"]]


@pytest.mark.usefixtures("data_directory")
def test_caption_table_reads_only_label_column():
    Path("a.csv").write_text("file,caption,category\nDog/c.wav,A dog barks.,animals\n")
    Path("b.csv").write_text("file,caption,label\nDog/c.wav,A dog barks.,Rex\nJuicer/a.wav,,juicer\n")
    assert [row.label for row in read_table("a.csv")] == [""]
    clips = Corpus.read(TrainingOptions.from_arguments(data="b.csv")).clips
    assert [(clip.label, detokenize(clip.captions[0]), clip.has_user_captions) for clip in clips] == [
        ("Rex", "A dog barks.", True),
        ("juicer", "The juicer can be heard.", False),
    ]


@pytest.mark.usefixtures("data_directory")
@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("Juicer/a.wav,juicer\nDog/c.wav,", "line 3: the label is empty"),
        ("Juicer/a.wav,juicer\nJuicer/a.wav,mixer", "line 3: the label is 'mixer', but the same audio"),
        ('Juicer/a.wav,juicer\nDog/c.wav,"dog, cat"', "line 3: the label 'dog, cat' contains"),
        ("Juicer/a.wav,juicer\nDog/c.wav,?", "line 3: the label '?' must have a letter"),
        ("Juicer/a.wav,background", "every recording has the label background"),
    ],
)
def test_invalid_label_is_reported(capsys, rows, cause):
    Path("bad.csv").write_text(f"file,label\n{rows}\n")
    assert main(["train", "--data", "bad.csv", "--dry-run"]) == 1
    assert cause in capsys.readouterr().err


def test_misplaced_files_and_directories_are_reported(data_directory, capsys):
    Path("empty").mkdir()
    shutil.copy("Dog/c.wav", "Juicer/copy.wav")
    shutil.copy(ASSETS / "cat.wav", "unlabeled.wav")
    with pytest.warns(AudioWarning, match="empty contains no recordings"):
        duplicate_error, unlabeled_error = Corpus.read(TrainingOptions.from_arguments(data=".")).errors
    assert duplicate_error.startswith(
        f"{data_directory / 'Juicer/copy.wav'}: the label is 'Juicer', but the same audio"
    )
    assert unlabeled_error.startswith(f"{data_directory / 'unlabeled.wav'}: the recording is in no class directory")
    Path("Juicer").rename("train")
    assert main(["train", "--data", ".", "--dry-run"]) == 1
    assert "contains splits, not classes" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("label", "language", "expected"),
    [
        ("Glass_Breaking", "en", "The glass breaking can be heard."),
        ("the HVAC fan", "en", "The HVAC fan can be heard."),
        ("pump A", "en", "The pump A can be heard."),
        ("ジューサー", "ja", "ジューサーの音が聞こえる。"),
        ("警告音", "ja", "警告音が聞こえる。"),
    ],
)
def test_label_caption_is_sentence(label, language, expected):
    assert detokenize(build_label_caption(label, language), language) == expected


def test_repetitions_are_detected_and_intentional_ones_exempt():
    texts = ["a fan fan", "a fan a fan", "a fan hums and a fan hums", "a fan and a pump"]
    assert [list(iter_repetitions(text.split(), 3)) for text in texts] == [["fan"], ["fan"], ["hums"], []]
    captions = [["beep", "beep"], ["the", "the", "end"], *[["the", "fan"]] * 9]
    assert find_repeatable_words(captions, 3) == ["beep"]


def test_class_summary_has_expected_values():
    predictions = [Prediction("a", "a", 0.95)] * 3 + [Prediction("a", "b", 0.55), Prediction("b", "background", None)]
    summary = classification.summarize_classes(predictions, ["a", "b", "c"], {"a": 0.4})
    assert summary["confusion"] == [[3, 1, 0, 0], [0, 0, 0, 1], [0] * 4, [0] * 4]
    assert summary["calibration_error"] == pytest.approx((3 * 0.05 + 0.55) / 4)
    assert classification.build_class_table(summary)[1:] == [
        ["a", "4", "100.0%", "75.0%", "0.40"],
        ["b", "1", "0.0%", "0.0%", "-"],
        ["c", "0", "-", "-", "-"],
    ]
    assert "Confusions: a as b (1), b as background (1)" in classification.list_class_notes(summary)


def test_evaluate_scores_bundled_sources_and_escapes_labels(tmp_path, capsys):
    table, report = tmp_path / "labels.csv", tmp_path / "report.html"
    table.write_text("file,label\ndog.wav,Dog\ncat.wav,<b>$x$</b>\n")
    arguments = ["evaluate", "--data", str(table), "--audio", str(ASSETS)]
    assert main([*arguments, "--format", "json", "--report", str(report)]) == 0
    stdout, stderr = capsys.readouterr()
    assert json.loads(stdout)["labels"]["confusion"] == [[1, 0], [0, 1]]
    assert "cannot name the labels <b>$x$</b>, so their clips count as background" in stderr
    assert 'alt="Confusion matrix"' in report.read_text()
    assert "<b>" not in report.read_text()

    table.write_text("file,label\ndog.wav,zorble\n")
    assert main(arguments) == 1
    assert "give --model a model that was trained on them" in capsys.readouterr().err
    assert main([*arguments, "--predictions", str(table)]) == 1
    assert "has only labels" in capsys.readouterr().err
