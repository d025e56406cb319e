"""A trained model with everything that export needs, and its run directory."""

import os
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from audiocaption_tf.data.vocabulary import Vocabulary
from audiocaption_tf.errors import ModelError
from audiocaption_tf.files import write_atomically
from audiocaption_tf.models.confidence import Calibrator
from audiocaption_tf.models.config import ModelConfig
from audiocaption_tf.models.decoder import build_decoder
from audiocaption_tf.models.encoder import build_encoder
from audiocaption_tf.models.fallback import Fallback
from audiocaption_tf.models.label_head import ClassifierWeights, get_label_head
from audiocaption_tf.models.sampler import DecodingResult, decode_greedy
from audiocaption_tf.models.weights import iter_weighted_layers
from audiocaption_tf.runs.metadata import FORMAT_VERSION, RunMetadata
from audiocaption_tf.runs.migrations import LAYER_RENAMES, migrate_model_file

METADATA_FILE = "run.json"
MODEL_FILE = "model.keras"
CALIBRATOR_FILE = "confidence.npz"
FALLBACK_FILE = "fallback.npz"


@dataclass
class Run:
    config: ModelConfig
    vocabulary: Vocabulary
    levels: dict[str, float]  # brief, normal and detailed, in nats
    language: str
    data: list[str]  # the credits and licences of the training data
    encoder: keras.Model
    decoder: keras.Model
    calibrated: bool = False  # whether the encoder's confidence is valid for this decoder's captions
    calibrator: Calibrator | None = None  # the confidence of captions in the words of the user's table
    fallback: Fallback | None = None  # if `config.has_fallback`

    @classmethod
    def create(
        cls,
        config: ModelConfig,
        vocabulary: Vocabulary,
        levels: dict[str, float],
        language: str,
        data: list[str],
        calibrated: bool = False,
    ) -> Run:
        """Return a run with random weights."""
        encoder, decoder = build_encoder(config), build_decoder(config, len(vocabulary))
        return cls(config, vocabulary, levels, language, data, encoder, decoder, calibrated)

    @classmethod
    def load(cls, directory: str | os.PathLike[str]) -> Run:
        """Read a run directory. Anything else raises `ModelError`."""
        directory = Path(directory)
        if not (directory / METADATA_FILE).is_file():
            raise ModelError(f"{directory} contains no trained model: {METADATA_FILE} is missing")
        metadata = RunMetadata.read(directory / METADATA_FILE)
        fields = build_run_kwargs(metadata)
        if (path := directory / CALIBRATOR_FILE).is_file():
            with _convert_errors(path):
                fields["calibrator"] = _load_calibrator(path)
        if fields["config"].has_fallback:
            with _convert_errors(path := directory / FALLBACK_FILE):
                fields["fallback"] = _load_fallback(path, fields["config"], fields["vocabulary"])
        with _convert_errors(path := directory / MODEL_FILE):
            model = _load_model(path, metadata.format_version)
            return cls(**fields, encoder=model.get_layer("encoder"), decoder=model.get_layer("decoder"))

    def save(self, directory: str | os.PathLike[str]) -> None:
        """Write the run's files, replacing any existing ones."""
        if self.fallback:
            gate = self.fallback.gate._asdict() if self.fallback.gate else {}
            with write_atomically(Path(directory, FALLBACK_FILE)) as partial_path:
                np.savez(partial_path, *self.fallback.decoder.get_weights(), **gate)
        Path(directory, CALIBRATOR_FILE).unlink(missing_ok=True)
        with write_atomically(Path(directory, MODEL_FILE)) as partial_path:
            self.build_joint_model().save(partial_path)
        self.get_metadata().write(Path(directory, METADATA_FILE))
        self.save_calibrator(Path(directory))

    def save_calibrator(self, directory: Path) -> None:
        if self.calibrator:
            with write_atomically(directory / CALIBRATOR_FILE) as partial_path:
                np.savez(partial_path, allow_pickle=False, **self.calibrator._asdict())

    def decode(self, latent: tf.Tensor, target_specificity: tf.Tensor) -> DecodingResult:
        """Run `decode_greedy` with the decoder that `fallback` selects for each row of `latent`."""
        if not self.fallback:
            return decode_greedy(self.decoder, self.config, self.vocabulary, latent, target_specificity)
        is_tuned = self.fallback.select_tuned(latent, self.config)
        tuned, bundled = (
            decode_greedy(decoder, self.config, self.vocabulary, latent, target_specificity, is_active)
            for decoder, is_active in ((self.decoder, is_tuned), (self.fallback.decoder, ~is_tuned))
        )
        probability = tf.where(is_tuned, tuned.probability, bundled.probability)
        return DecodingResult(tuned.words + bundled.words, tuned.specificity + bundled.specificity, probability)

    def compute_confidence(self, outputs: Mapping[str, tf.Tensor], decoded: DecodingResult) -> tf.Tensor:
        """Return `(n,)`: the probability that each caption names the right source. `outputs` are the encoder's."""
        latent, source_confidence = outputs["latent"], outputs["confidence"][:, 0] if self.calibrated else None
        if not self.calibrator:
            return decoded.probability if source_confidence is None else source_confidence
        confidence = self.calibrator.compute_confidence(latent, decoded, source_confidence)
        if not self.fallback:
            return confidence
        fallback_confidence = source_confidence * (1.0 - self.fallback.score_latents(latent, self.config))
        return tf.where(self.fallback.select_tuned(latent, self.config), confidence, fallback_confidence)

    def get_label_thresholds(self) -> dict[str, float]:
        """Return the probability above which each of `config.labels` is named."""
        thresholds = get_label_head(self.encoder).clip_classifier.thresholds.numpy().tolist()
        return {label: round(threshold, 3) for label, threshold in zip(self.config.labels, thresholds, strict=True)}

    def build_joint_model(self) -> keras.Model:
        """Return both networks as one model, from `features`, `mask`, `words` and `condition` to logits."""
        audio_inputs, text_inputs = (
            {name: keras.Input(x.shape[1:], dtype=x.dtype, name=name) for name, x in inputs.items() if name != "latent"}
            for inputs in (self.encoder.input, self.decoder.input)
        )
        logits = self.decoder(text_inputs | {"latent": self.encoder(audio_inputs)["latent"]})
        return keras.Model(audio_inputs | text_inputs, logits, name="captioner")

    def get_metadata(self) -> RunMetadata:
        return RunMetadata(self.language, self.levels, self.data, self.calibrated, asdict(self.config), self.vocabulary)


def _load_model(path: Path, format_version: int) -> keras.Model:
    if format_version == FORMAT_VERSION:
        return keras.saving.load_model(path, compile=False)
    with tempfile.TemporaryDirectory() as directory:
        migrate_model_file(path, migrated_path := Path(directory, MODEL_FILE))
        model = keras.saving.load_model(migrated_path, compile=False)
    for layer in iter_weighted_layers(model):
        layer.name = LAYER_RENAMES.get(layer.name, layer.name)
    return model


def _load_fallback(path: Path, config: ModelConfig, vocabulary: Vocabulary) -> Fallback:
    decoder = build_decoder(config, len(vocabulary))
    with np.load(path) as arrays:
        decoder.set_weights([arrays[f"arr_{index}"] for index in range(len(decoder.weights))])
        gate = None if config.labels else ClassifierWeights(*(arrays[name] for name in ClassifierWeights._fields))
    return Fallback(decoder, gate)


def _load_calibrator(path: Path) -> Calibrator:
    with np.load(path) as arrays:
        return Calibrator(**arrays)


@contextmanager
def _convert_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise ModelError(f"{path} is missing or damaged") from error


def build_run_kwargs(metadata: RunMetadata) -> dict[str, Any]:
    """Return the keyword arguments of `Run.create`."""
    fields = {name: value for name, value in vars(metadata).items() if name != "format_version"}
    try:
        return fields | {"config": ModelConfig(**metadata.config)}
    except TypeError as error:
        raise ModelError("the run's config has fields that this release does not know") from error
