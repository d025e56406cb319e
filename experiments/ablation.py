"""The paper's model with and without each of its parts: small decoders on one trained encoder's latents."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import keras
import numpy as np

from audiocaption_tf.cli.train import CACHE_DIRECTORY
from audiocaption_tf.data.tokenizer import detokenize
from audiocaption_tf.models.decoder import build_decoder
from audiocaption_tf.training.adam import FusedAdam
from audiocaption_tf.training.batch_decoder import BatchDecoder
from audiocaption_tf.training.batches import BatchSampler, CaptionPair, collate_features, load_batch
from audiocaption_tf.training.cache import CachedFeatures, FeatureCache
from audiocaption_tf.training.clips import TrainingClip
from audiocaption_tf.training.corpus import Corpus
from audiocaption_tf.training.loop import TrainingLoop
from audiocaption_tf.training.options import TrainingOptions
from audiocaption_tf.training.run import Run
from audiocaption_tf.training.task import Task
from audiocaption_tf.training.trainer import Trainer
from experiments.validation import RUN_NAME, TRAINING_TABLE, VALIDATION_TABLE, Predictions

BATCH_SIZE, STEP_2_BATCH_SIZE = 48, 16
LEARNING_RATE = 3e-3


class AblationVariant(NamedTuple):
    config_overrides: dict[str, Any]
    has_step_2: bool


VARIANTS = {
    "SCG": AblationVariant({"condition_dropout_rate": 1.0}, False),
    "CSCG": AblationVariant({}, True),
    "CSCG, no step 2": AblationVariant({}, False),
    "CSCG with budget": AblationVariant({"budget": True}, True),
    "CSCG with budget, no step 2": AblationVariant({"budget": True}, False),
}


def iter_ablations(
    output_directory: Path, specificities: Sequence[int], epoch_count: int, seed_count: int
) -> Iterator[tuple[str, int, list[Predictions]]]:
    """Yield each variant's name, a target specificity (0 for SCG), and each seed's predictions for fold 4."""
    run = Run.load(output_directory / RUN_NAME)
    clips, training_latents = encode_table(run, output_directory / TRAINING_TABLE)
    validation_latents = encode_table(run, output_directory / VALIDATION_TABLE)[1]
    pairs = [
        (CachedFeatures(latent[None]), caption)
        for latent, clip in zip(training_latents, clips, strict=True)
        for caption in clip.captions
    ]
    for name, variant in VARIANTS.items():
        decoders = [BatchDecoder(_train_variant(run, variant, pairs, epoch_count, seed)) for seed in range(seed_count)]
        for target in (0,) if name == "SCG" else specificities:
            yield name, target, [_predict_captions(run, decoder, validation_latents, target) for decoder in decoders]


def encode_table(run: Run, table_path: Path) -> tuple[list[TrainingClip], np.ndarray]:
    """Return the clips of a caption table, and their latents `(clips, z)`."""
    cache_directory = table_path.parent / CACHE_DIRECTORY
    clips = Corpus.read(TrainingOptions.from_arguments(data=table_path), cache_directory).clips
    cached = FeatureCache(cache_directory, run.config.build_front_end()).cache_clips(clips)
    inputs = collate_features([features.load_variant(0) for features in cached])
    return clips, run.encoder.predict(inputs, verbose=0)["latent"]


def _predict_captions(run: Run, decoder: BatchDecoder, latents: np.ndarray, target_specificity: float) -> Predictions:
    captions = map(run.vocabulary.decode, decoder(latents, np.full(len(latents), target_specificity)))
    return [(detokenize(tokens), run.vocabulary.compute_specificity(tokens)) for tokens in captions]


def _train_variant(run: Run, variant: AblationVariant, pairs: list[CaptionPair], epoch_count: int, seed: int) -> Run:
    """Return `run` with a new decoder. For one `seed`, every CSCG variant has the same batches."""
    keras.utils.set_random_seed(seed)
    config = dataclasses.replace(run.config, decoder_layers=1, decoder_units=256, **variant.config_overrides)
    decoder = build_decoder(config, len(run.vocabulary))
    sampler = BatchSampler(run.vocabulary, "en", config.condition_dropout_rate, batch_size=BATCH_SIZE)
    epochs = [sampler.sample_training_batches(pairs, seed, epoch) for epoch in range(epoch_count)]
    step_2_tokens = [run.vocabulary.encode(caption) for _, caption in pairs if variant.has_step_2]
    trainer = Trainer(
        config, run.vocabulary, decoder, captions=step_2_tokens, step_2_batch=STEP_2_BATCH_SIZE, seed=seed
    )
    update_count = sum(map(len, epochs)) * (1 + variant.has_step_2)
    trainer.compile(FusedAdam(keras.optimizers.schedules.CosineDecay(LEARNING_RATE, update_count)))
    task = Task(trainer=trainer, plan_epoch=epochs.__getitem__, load_batch=load_batch, epoch_count=epoch_count)
    with TemporaryDirectory() as checkpoint_directory:
        TrainingLoop(task, Path(checkpoint_directory)).train()
    return dataclasses.replace(run, config=config, decoder=decoder)
