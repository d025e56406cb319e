"""Combines the stages' weights into a run, and writes the files of the bundle."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from audiocaption_tf.exporting.event_head import HEAD_FILE, SETTINGS_FILE
from audiocaption_tf.files import write_atomically
from audiocaption_tf.models.config import ModelConfig
from audiocaption_tf.models.encoder import get_fingerprint
from audiocaption_tf.models.weights import set_named_weights
from audiocaption_tf.runtime.model import BUNDLED_DIRECTORY
from audiocaption_tf.training.run import Run
from recipe.caption_generation.generator import CaptionGenerator
from recipe.dataset import read_rows, write_rows
from recipe.weights import Arrays

LEVELS = {"brief": 20.0, "normal": 42.0, "detailed": 95.0}  # in nats
CREDITS = [
    "ESC-50 folds 1-3 (Karol J. Piczak; CC BY-NC 3.0)",
    "UrbanSound8K (Salamon, Jacoby and Bello; CC BY-NC 3.0)",
    "AudioSet clips and labels, and AudioCaps' captions (Google; Kim et al.; research use)",
    "Clotho's development captions (Drossos, Lipping and Virtanen; non-commercial use)",
    "Other public recordings, under licences that docs/data-licences.md lists, some of them non-commercial",
    "The outputs of CLAP (LAION; Apache-2.0) and YAMNet (Google; Apache-2.0), as teachers",
    "Model-labelled captions",
]


def build_run(
    config: ModelConfig, encoder_weights: Arrays, decoder_weights: Arrays, generator: CaptionGenerator
) -> Run:
    """Return a run with named `encoder_weights`, and the `decoder_weights` that were trained on `generator`."""
    run = Run.create(config, generator.vocabulary, LEVELS, generator.language, CREDITS, calibrated=True)
    set_named_weights(run.encoder, encoder_weights)
    run.decoder.set_weights(list(decoder_weights.values()))
    return run


def write_event_head(weights: Arrays, run: Run, output_directory: Path) -> None:
    """Write `HEAD_FILE`, which applies only to the encoder of `run`. `weights` are from `train_event_head`."""
    with write_atomically(output_directory / HEAD_FILE) as partial_path:
        np.savez_compressed(partial_path, *weights.values(), fingerprint=get_fingerprint(run.encoder))


def write_event_settings(thresholds: Mapping[str, np.ndarray], output_directory: Path) -> None:
    """Write the package's `SETTINGS_FILE` with the threshold of each source in `thresholds` replaced."""
    rows = read_rows(BUNDLED_DIRECTORY / SETTINGS_FILE)
    for row in rows:
        row["threshold"] = str(thresholds.get(row["source"], row["threshold"]))
    write_rows(output_directory / SETTINGS_FILE, list(rows[0]), rows)
