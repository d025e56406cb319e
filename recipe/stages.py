"""The recipe's stages. Each stores its result in the work directory, and runs only if that file is missing."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from tqdm import tqdm

from audiocaption_tf.data.vocabulary import count_words
from audiocaption_tf.exporting.export import export
from audiocaption_tf.files import write_atomically
from audiocaption_tf.models.config import ModelConfig
from audiocaption_tf.runtime.embedding import TEXT_ENCODER_PATH
from audiocaption_tf.runtime.model import BUNDLED_DIRECTORY
from audiocaption_tf.training import bundle
from audiocaption_tf.training.run import Run
from recipe import assemble, encoding, factorize_encoder, pretrain_encoder, scenes
from recipe.calibrate_events import calibrate_thresholds, export_detector, iter_calibration_streams
from recipe.caption_generation.generator import CaptionGenerator
from recipe.caption_pool import build_caption_pool, fit_text_to_audio
from recipe.consensus import ConsensusSelector
from recipe.dataset import AudioDataset
from recipe.latents import LatentBuilder, build_training_latents
from recipe.sample_negatives import sample_negatives
from recipe.source_targets import build_tracks, compute_step_targets
from recipe.teachers import Teachers, read_tag_names
from recipe.text_examples import read_japanese_pairs
from recipe.text_queries import build_query_pool
from recipe.train_attributes import train_attributes
from recipe.train_decoder import train_decoder
from recipe.train_events import train_event_head
from recipe.train_sources import train_sources
from recipe.train_text_encoder import TextSampler, train_text_encoder
from recipe.weights import Arrays

# The amount of data and of training at scale 1.
AMOUNTS = {
    "distillation shards": 5000,
    "distillation clips": 256,
    "distillation steps": 30000,
    "factorization shards": 13,
    "factorization clips": 1000,
    "factorization steps": 10000,
    "scene shards": 26,
    "scene clips": 3000,
    "attribute steps": 35000,
    "mixture shards": 32,
    "mixture clips": 1000,
    "source steps": 9000,
    "scene latents": 2500,
    "caption latents": 50000,
    "replay latents": 1200,
    "grammar sample": 3000,
    "en steps": 10000,
    "ja steps": 5000,
    "alternating steps": 100,
    "onset shards": 8,
    "onset clips": 600,
    "event steps": 4000,
    "calibration clips": 2400,
    "calibration background seconds": 1800,
    "negative clips": 2400,
    "text steps": 10000,
}
MIN_AMOUNT = 4


def run_cached_stage(path: Path, compute_arrays: Callable[[], Mapping[str, ArrayLike]]) -> Path:
    """Store the result of `compute_arrays` at `path` unless `path` exists, and return `path`."""
    if not path.exists():
        arrays = compute_arrays()
        with write_atomically(path) as partial_path:
            np.savez(partial_path, allow_pickle=False, **arrays)
    return path


def _read_arrays(path: Path) -> Arrays:
    with np.load(path) as arrays:
        return dict(arrays)


@dataclass
class Recipe:
    """The stages, as properties and methods. Each runs the stages that it depends on.

    Attributes:
        data_directory: The output of `python -m recipe.prepare`.
        work_directory: Stores each stage's result and checkpoints.
        load_teachers: Called with `data_directory`, only if a stage needs the teachers.
        scale: Multiplies `AMOUNTS`.
    """

    data_directory: Path
    work_directory: Path
    load_teachers: Callable[[Path], Teachers]
    config: ModelConfig = encoding.CONFIG
    scale: float = 1.0

    def get_amount(self, name: str) -> int:
        return max(1 if name.endswith("shards") else MIN_AMOUNT, round(AMOUNTS[name] * self.scale))

    def _load_stage(self, name: str, compute_arrays: Callable[[], Mapping[str, ArrayLike]]) -> Arrays:
        return _read_arrays(run_cached_stage(self.work_directory / f"{name}.npz", compute_arrays))

    def _write_shards(self, name: str, compute_arrays: Callable[[int, int], Arrays]) -> list[Path]:
        """Return the path of each shard. `compute_arrays` takes a shard's seed and its number of clips."""
        clip_count = self.get_amount(f"{name} clips")
        return [
            run_cached_stage(self.work_directory / f"{name}-{seed:04}.npz", partial(compute_arrays, seed, clip_count))
            for seed in tqdm(range(self.get_amount(f"{name} shards")), f"{name} shards")
        ]

    def _load_shards(self, name: str, compute_arrays: Callable[[int, int], Arrays]) -> list[Arrays]:
        return [_read_arrays(path) for path in self._write_shards(name, compute_arrays)]

    @cached_property
    def dataset(self) -> AudioDataset:
        return AudioDataset(self.data_directory, self.work_directory)

    @cached_property
    def teachers(self) -> Teachers:
        return self.load_teachers(self.data_directory)

    @cached_property
    def pool(self) -> Arrays:
        return self._load_stage("pool", lambda: build_caption_pool(self.data_directory, self.teachers.embed_texts))

    @cached_property
    def full_backbone_weights(self) -> Arrays:
        def compute_arrays() -> Arrays:
            build_shard = partial(pretrain_encoder.build_shard, self.dataset, self.teachers)
            shards = self._write_shards("distillation", build_shard)
            directory, step_count = self.work_directory / "backbone", self.get_amount("distillation steps")
            config = replace(self.config, conv_ranks=())
            return pretrain_encoder.train_encoder(config, shards, self.pool["embedding"], directory, step_count)

        return self._load_stage("backbone", compute_arrays)

    @cached_property
    def backbone_weights(self) -> Arrays:
        def compute_arrays() -> Arrays:
            shards = self._load_shards("factorization", partial(factorize_encoder.build_shard, self.dataset))
            weights, features = self.full_backbone_weights, np.concatenate([shard["features"] for shard in shards])
            directory, step_count = self.work_directory / "factorized", self.get_amount("factorization steps")
            return factorize_encoder.factorize_encoder(self.config, weights, features, directory, step_count)

        return self._load_stage("factorized", compute_arrays)

    @cached_property
    def attribute_weights(self) -> Arrays:
        def compute_arrays() -> Arrays:
            shards = self._write_shards("scene", partial(scenes.build_shard, self.dataset))
            return train_attributes(shards, self.work_directory / "attributes", self.get_amount("attribute steps"))

        return self._load_stage("attributes", compute_arrays)

    @cached_property
    def frozen_encoder(self) -> encoding.FrozenEncoder:
        return encoding.FrozenEncoder(self.config, self.backbone_weights | self.attribute_weights)

    @cached_property
    def recordings(self) -> Arrays:
        return self._load_stage("recordings", lambda: encoding.encode_recordings(self.dataset, self.frozen_encoder))

    @cached_property
    def mixtures(self) -> list[Arrays]:
        return self._load_shards("mixture", partial(encoding.encode_mixtures, self.dataset, self.frozen_encoder))

    @cached_property
    def source_tracks(self) -> Arrays:
        return build_tracks(self.dataset, self.recordings, self.pool, read_tag_names(self.data_directory))

    def _add_targets(self, shards: Sequence[Arrays]) -> list[Arrays]:
        return [shard | {"targets": compute_step_targets(shard, self.source_tracks)} for shard in shards]

    @cached_property
    def mapped_captions(self) -> Arrays:
        return self._load_stage(
            "mapped", lambda: fit_text_to_audio(self.pool["embedding"], self.recordings["embedding"])
        )

    @cached_property
    def source_weights(self) -> Arrays:
        def compute_arrays() -> Arrays:
            shards = self._add_targets(self.mixtures)
            directory, step_count = self.work_directory / "sources", self.get_amount("source steps")
            return train_sources(self.config, shards, self.pool, self.mapped_captions, directory, step_count)

        return self._load_stage("sources", compute_arrays)

    @cached_property
    def event_weights(self) -> Arrays:
        def compute_arrays() -> Arrays:
            encode_shard = partial(encoding.encode_onset_mixtures, self.dataset, self.frozen_encoder)
            onsets, mixtures = map(self._add_targets, (self._load_shards("onset", encode_shard), self.mixtures))
            directory, step_count = self.work_directory / "events", self.get_amount("event steps")
            return train_event_head(self.config, self.source_weights, onsets, mixtures, directory, step_count)

        return self._load_stage("events", compute_arrays)

    @cached_property
    def latents(self) -> Arrays:
        def compute_arrays() -> Arrays:
            builder = LatentBuilder(self.config, self.source_weights)
            encoded = encoding.encode_scenes(self.dataset, self.frozen_encoder, self.get_amount("scene latents"))
            caption_count = self.get_amount("caption latents")
            return build_training_latents(
                builder, self.mixtures, encoded, self.pool, self.mapped_captions, caption_count
            )

        return self._load_stage("latents", compute_arrays)

    @cached_property
    def consensus(self) -> ConsensusSelector:
        return ConsensusSelector(self.pool)

    @cached_property
    def auto_captions(self) -> list[list[str]]:
        """The tokens of each latent's English caption for `auto`."""

        def select_captions() -> Arrays:
            return {"text": np.array(self.consensus.select(self.latents["latents"].astype(np.float32)))}

        self.consensus.restrict_candidates(self._load_stage("candidates", select_captions)["text"].tolist())
        return [str(text).split() for text in self._load_stage("auto", select_captions)["text"]]

    def build_generator(self, language: str) -> CaptionGenerator:
        """Return the generator of training captions. Only the English vocabulary includes the human captions."""
        human_counts = count_words(self.consensus.list_clean_captions() if language == "en" else [])
        sample_size = self.get_amount("grammar sample")
        return CaptionGenerator(
            language, self.latents["latents"], self.latents["attributes"], human_counts, sample_size
        )

    def train_decoder(self, generator: CaptionGenerator, initial_weights: Arrays) -> Arrays:
        """Return the weights after training with step 1 alone, and then with the paper's two steps in alternation."""
        language, weights = generator.language, initial_weights
        auto_captions = self.auto_captions if language == "en" else []
        for phase, step_2_captions in ((language, []), ("alternating", generator.sample_captions)):
            name, step_count = f"decoder-{language}-{1 + bool(step_2_captions)}", self.get_amount(f"{phase} steps")
            arguments = (self.config, generator, auto_captions, self.work_directory / name, step_count)
            compute_arrays = partial(
                train_decoder, *arguments, initial_weights=weights, step_2_captions=step_2_captions
            )
            weights = self._load_stage(name, compute_arrays)
        return weights

    def calibrate_thresholds(self, run: Run) -> Arrays:
        """Return the event threshold of each calibrated source, for the encoder of `run` with `event_weights`."""

        def compute_thresholds() -> dict[str, float]:
            model = export_detector(run, self.event_weights, self.work_directory / "calibration.tflite")
            clip_count, seconds = map(self.get_amount, ("calibration clips", "calibration background seconds"))
            return calibrate_thresholds(model, iter_calibration_streams(self.data_directory, clip_count, seconds))

        return self._load_stage("thresholds", compute_thresholds)

    def sample_negatives(self, run: Run) -> bundle.Negatives:
        """Return the negatives for the encoder of `run`."""
        compute_arrays = partial(sample_negatives, run, self.data_directory, self.get_amount("negative clips"))
        return bundle.Negatives(**self._load_stage("negatives", compute_arrays))

    def write_captioner(self, output_directory: Path, languages: Sequence[str] = ("en", "ja")) -> None:
        """Write every file of the bundle except the text encoder. Each decoder is initialized from the previous one."""
        encoder_weights = self.backbone_weights | self.attribute_weights | self.source_weights
        decoder_weights: Arrays = {}
        for language in languages:
            generator = self.build_generator(language)
            decoder_weights = self.train_decoder(generator, decoder_weights)
            run = assemble.build_run(self.config, encoder_weights, decoder_weights, generator)
            bundle.save_bundle(run, output_directory)
        # The remaining files derive from the stored float16 weights, so that they can be reproduced from the bundle.
        runs = [bundle.load_bundle(language, output_directory) for language in languages]
        latents, rng = self.latents["latents"], np.random.default_rng(8)
        bundle.save_replay(rng.choice(latents, self.get_amount("replay latents"), replace=False), output_directory)
        bundle.save_negatives(self.sample_negatives(runs[0]), runs[0], output_directory)
        assemble.write_event_head(self.event_weights, runs[0], output_directory)
        assemble.write_event_settings(self.calibrate_thresholds(runs[0]), output_directory)
        for run in runs:
            print(export(run, output_directory / f"{run.language}.tflite", bundle_directory=output_directory))

    def write_text_encoder(self, output_directory: Path) -> None:
        """Train the text encoder for search, and write it to `search/text.tflite` in `output_directory`."""
        captions = self.pool["text"].tolist()
        queries = self._load_stage(
            "queries", lambda: build_query_pool(self.data_directory, captions, self.teachers.embed_texts)
        )
        sampler = TextSampler(
            self.pool, queries, read_japanese_pairs(self.data_directory), self.recordings["embedding"]
        )
        path = output_directory / TEXT_ENCODER_PATH.relative_to(BUNDLED_DIRECTORY)
        train_text_encoder(sampler, self.work_directory / "text", self.get_amount("text steps"), path)
