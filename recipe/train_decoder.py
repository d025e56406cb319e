"""Trains a decoder on stored latents, with the trainer, batch loader and loop of `train.py`."""

import re
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np

from audiocaption_tf.models.config import ModelConfig
from audiocaption_tf.models.decoder import build_decoder
from audiocaption_tf.training.batches import BatchSpec, CaptionExample, bucket_by_length, load_batch
from audiocaption_tf.training.loop import TrainingLoop
from audiocaption_tf.training.task import Task
from audiocaption_tf.training.trainer import Trainer
from recipe.caption_generation.content import LAYOUT
from recipe.caption_generation.generator import CAPTIONS_PER_LATENT, CaptionGenerator
from recipe.optimizer import build_optimizer
from recipe.weights import Arrays

BATCH_SIZE, STEP_2_BATCH_SIZE = 256, 8
EPOCH_STEPS = 200
LEARNING_RATE = 2.5e-3
EMBEDDING_NOISE_STD = 0.3  # prevents memorization of each stored latent's caption


def draw_examples(
    rng: np.random.Generator, generator: CaptionGenerator, auto_captions: Sequence[list[str]], count: int
) -> list[CaptionExample]:
    """Return about `count` shuffled examples. A target specificity of 0 is `auto`.

    Args:
        auto_captions: The `auto` caption of each of `generator.latents`. If empty, the grammar's plain ones are used.
    """
    auto_count, triples = int(count * (0.6 if auto_captions else 0.15)), []
    for index in rng.integers(len(generator.latents), size=auto_count):
        latent = generator.latents[index].astype(np.float32) if auto_captions else generator.draw_latent(rng)
        latent[LAYOUT.embedding] += EMBEDDING_NOISE_STD * rng.standard_normal(LAYOUT.embedding.stop, np.float32)
        caption = auto_captions[index] if auto_captions else generator.get_plain_caption(latent)
        triples.append((latent, caption, 0.0))
    for _ in range((count - auto_count) // CAPTIONS_PER_LATENT):
        latent = generator.draw_latent(rng)
        triples += [(latent, caption, target) for caption, target in generator.draw_captions(rng, latent)]
    examples = [
        CaptionExample.from_latent(latent, generator.vocabulary.encode(caption), target)
        for latent, caption, target in triples
    ]
    return [examples[index] for index in rng.permutation(len(examples))]


def train_decoder(
    config: ModelConfig,
    generator: CaptionGenerator,
    auto_captions: Sequence[list[str]],
    checkpoint_directory: Path,
    step_count: int,
    *,
    initial_weights: Arrays,
    step_2_captions: Sequence[list[str]] = (),
) -> Arrays:
    """Return the decoder's weights by index.

    Args:
        auto_captions: As for `draw_examples`.
        initial_weights: Those of an earlier decoder. Any whose shape differs with the vocabulary is ignored.
        step_2_captions: If given, the paper's two steps alternate, with AdamW at a low learning rate. Otherwise only
            step 1 runs, with Muon, whose update is too slow to apply twice for each batch.
    """
    keras.utils.set_random_seed(0)
    decoder = build_decoder(config, len(generator.vocabulary))
    for variable, value in zip(decoder.weights, initial_weights.values(), strict=False):
        if variable.shape == value.shape:
            variable.assign(value)
    step_2_tokens = [generator.vocabulary.encode(caption) for caption in step_2_captions]
    trainer = Trainer(config, generator.vocabulary, decoder, captions=step_2_tokens, step_2_batch=STEP_2_BATCH_SIZE)
    matrices = [weight for weight in decoder.weights if re.search(r"(lstm|hidden|initial_).*kernel", weight.path)]
    trainer.compile(
        build_optimizer(3e-5, 2 * step_count, 0.02)
        if step_2_tokens
        else build_optimizer(LEARNING_RATE, step_count, 0.02, matrices)
    )

    def plan_epoch(epoch: int) -> list[BatchSpec]:
        rng = np.random.default_rng([5, len(step_2_tokens), epoch])
        count = min(EPOCH_STEPS, step_count - epoch * EPOCH_STEPS) * BATCH_SIZE
        batches = bucket_by_length(draw_examples(rng, generator, auto_captions, count), BATCH_SIZE)
        return [BatchSpec(batches[index]) for index in rng.permutation(len(batches))]

    epoch_count = -(-step_count // EPOCH_STEPS)
    task = Task(trainer=trainer, plan_epoch=plan_epoch, load_batch=load_batch, epoch_count=epoch_count)
    TrainingLoop(task, checkpoint_directory).train()
    return {str(index): weight for index, weight in enumerate(decoder.get_weights())}
