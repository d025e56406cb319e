"""The event detector's classifier, which the recipe trains, and its per-source settings."""

import csv
from pathlib import Path
from typing import Any

import keras
import numpy as np

from audiocaption_tf.models.config import ModelConfig
from audiocaption_tf.models.encoder import get_fingerprint
from audiocaption_tf.models.source_head import EVENT_THRESHOLD, compute_step_logits
from audiocaption_tf.runtime.model import BUNDLED_DIRECTORY

HEAD_FILE, SETTINGS_FILE = "event_head.npz", "event_sources.csv"
HEAD_LAYERS = ("step_source_hidden", "step_source_logits")


def build_event_head(config: ModelConfig, encoder: keras.Model, directory: Path = BUNDLED_DIRECTORY) -> keras.Model:
    """Map step vectors `(n, step_units)` to logits `(n, sources)`.

    The weights are those of `HEAD_FILE` if they were trained for `encoder`, and otherwise its step classifier's.
    """
    steps = keras.Input((config.step_units,))
    head = keras.Model(steps, compute_step_logits(steps, config), name="event_head")
    weights = [weight for name in HEAD_LAYERS for weight in encoder.get_layer("listen").get_layer(name).get_weights()]
    if (directory / HEAD_FILE).exists():
        with np.load(directory / HEAD_FILE) as arrays:
            if np.array_equal(arrays["fingerprint"], get_fingerprint(encoder)):
                weights = [arrays[f"arr_{index}"].astype(np.float32) for index in range(len(weights))]
    head.set_weights(weights)
    return head


def read_event_metadata(config: ModelConfig, language: str, directory: Path = BUNDLED_DIRECTORY) -> dict[str, Any]:
    """Return the metadata entries that describe `config.source_names`. An unlisted source is cued by its name."""
    with (directory / SETTINGS_FILE).open(encoding="utf-8", newline="") as file:
        rows_by_source = {row["source"]: row for row in csv.DictReader(file)}
    rows = [rows_by_source.get(name, {}) for name in config.source_names]
    return {
        "thresholds": [float(row.get("threshold", EVENT_THRESHOLD)) for row in rows],
        "cues": [
            row.get(f"cue_{language}", name.replace("_", " "))
            for name, row in zip(config.source_names, rows, strict=True)
        ],
        "backgrounds": [row["source"] for row in rows if row.get("is_background") == "1"],
        "kinds": {config.sources[kind]: config.sources[general] for kind, general in config.kinds},
    }
