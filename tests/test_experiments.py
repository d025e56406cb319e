"""The caption tables, scores and latents of `python -m experiments`."""

from argparse import Namespace

import numpy as np
import pytest

from audiocaption_tf.data.table import read_table
from experiments.__main__ import write_caption_tables
from experiments.ablation import encode_table
from experiments.validation import TRAINING_TABLE, VALIDATION_TABLE, ValidationSet
from test_support.audio_files import ASSETS


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """A data directory with two training clips and one validation clip, and the caption tables of those."""
    directory = tmp_path_factory.mktemp("experiments")
    rows = [f"{ASSETS / name}.wav,{fold},{name}" for name, fold in (("cat", 1), ("rooster", 2), ("dog", 4))]
    (directory / "esc50").mkdir()
    (directory / "esc50/index.csv").write_text("\n".join(["file,fold,category", *rows]))
    (directory / "esc50/words.csv").write_text("category,pattern\ndog,dog\n")
    write_caption_tables(Namespace(data=directory, out=directory))
    return directory


def test_format_row_ignores_case_and_punctuation_in_bleu(directory):
    caption = read_table(directory / VALIDATION_TABLE)[-1].caption.upper().replace(",", "").removesuffix(".")
    row = ValidationSet(directory, directory).format_row("model", 50, [[(caption, 48.0)], [(caption, 52.0)]])
    assert row == "| model | 50 | 50.0 ± 2.0 | 0.0 ± 0.0 | 100.0 ± 0.0 | 100.0 ± 0.0 |"


def test_encode_table_supports_the_paper_encoder(directory, tiny_run):
    run = tiny_run("paper")
    clips, latents = encode_table(run, directory / TRAINING_TABLE)
    assert [clip.file.stem for clip in clips] == ["cat", "rooster"]
    assert latents.shape == (2, run.config.encoder_units)
    assert not np.allclose(*latents)
