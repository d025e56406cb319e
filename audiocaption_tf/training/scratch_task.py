"""The task of training an encoder and a decoder from random weights."""

import dataclasses
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from audiocaption_tf.data.vocabulary import Vocabulary
from audiocaption_tf.models.config import EDGE_V1_SIZES, PRESETS
from audiocaption_tf.training.batches import BatchSpec
from audiocaption_tf.training.cache import FeatureCache
from audiocaption_tf.training.captioning_task import (
    MIN_STEPS,
    CaptioningTaskBuilder,
    cache_corpus,
    configure_model,
    format_credit,
)
from audiocaption_tf.training.clips import iter_captions
from audiocaption_tf.training.corpus import Corpus
from audiocaption_tf.training.options import TrainingOptions
from audiocaption_tf.training.progress import report_phase
from audiocaption_tf.training.report import CaptionReporter, Reporter
from audiocaption_tf.training.run import Run
from audiocaption_tf.training.task import Task


def prepare_scratch_task(
    options: TrainingOptions, corpus: Corpus, cache_directory: Path, strategy: tf.distribute.Strategy
) -> tuple[Task[BatchSpec], Reporter]:
    """Create the model and cache the features. Return the task and its reporter."""
    keras.utils.set_random_seed(options.seed)
    report_phase("model", "initializing random weights")
    with strategy.scope():
        run = _create_run(options, corpus)

    report_phase("features", f"caching in {cache_directory}")
    cache, rng = FeatureCache(cache_directory, run.config.build_front_end()), np.random.default_rng(options.seed)
    builder = CaptioningTaskBuilder(options, corpus, run, strategy, cache_corpus(corpus, cache), cache, rng)
    builder.sampler.spec_augment = options.spec_augment
    min_steps = MIN_STEPS if options.preset == "edge" else 0
    task = builder.build_task(encoder=run.encoder, learning_rate=options.learning_rate, min_steps=min_steps)
    return task, CaptionReporter(run, builder.batch_decoder, builder.training_clips, builder.validation_clips)


def _create_run(options: TrainingOptions, corpus: Corpus) -> Run:
    captions = list(iter_captions(corpus.clips))
    vocabulary = Vocabulary.build(captions)
    config = dataclasses.replace(
        configure_model(PRESETS[options.preset], options, corpus),
        max_specificity=max(1.0, *map(vocabulary.compute_specificity, captions)),
        **EDGE_V1_SIZES if (options.preset, options.edge_version) == ("edge", 1) else {},
    )
    levels = vocabulary.compute_levels(captions)
    return Run.create(config, vocabulary, levels, options.lang, [format_credit(options, corpus)])
