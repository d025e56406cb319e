"""The parts of `audiocaption train` that training from scratch and fine-tuning have in common."""

import dataclasses
import math
from collections.abc import Container, Iterator, Mapping, Sequence
from functools import partial

import keras
import numpy as np
import tensorflow as tf

from audiocaption_tf.data.repetition import NGRAM_SIZES, find_repeatable_words
from audiocaption_tf.data.tokenizer import detokenize
from audiocaption_tf.models.config import ModelConfig
from audiocaption_tf.training.adam import FusedAdam, LearningRate
from audiocaption_tf.training.batch_decoder import BatchDecoder, compute_latents
from audiocaption_tf.training.batches import (
    BatchSampler,
    BatchSpec,
    CaptionedClip,
    CaptionPair,
    list_caption_pairs,
    load_batch,
)
from audiocaption_tf.training.cache import CachedFeatures, FeatureCache
from audiocaption_tf.training.clips import iter_captions
from audiocaption_tf.training.corpus import Corpus, split_clips
from audiocaption_tf.training.options import TrainingOptions
from audiocaption_tf.training.progress import report_phase
from audiocaption_tf.training.run import Run
from audiocaption_tf.training.task import Task
from audiocaption_tf.training.trainer import Trainer

MAX_STEP_2_PAIRS = 10_000  # each gives step 2 its caption and an augmented copy
MIN_STEPS = 150  # earlier, the loss on a few validation clips can be lowest for a model that ignores the audio
SAMPLE_CLIP_COUNT = 2


def configure_model(config: ModelConfig, options: TrainingOptions, corpus: Corpus) -> ModelConfig:
    """Return `config` with the settings that depend on `options` and on the captions of `corpus`."""
    captions, ngram_size = list(iter_captions(corpus.clips)), NGRAM_SIZES[options.lang]
    return dataclasses.replace(
        config,
        max_words=max(config.max_words, max(map(len, captions)) + 1),
        condition_dropout_rate=config.condition_dropout_rate if options.specificity else 1.0,
        budget=config.budget if options.budget is None else options.budget,
        no_repeat_ngram_size=ngram_size,
        repeatable_words=find_repeatable_words(captions, ngram_size),
    )


def format_credit(options: TrainingOptions, corpus: Corpus) -> str:
    """Return the corpus's entry in `Run.data`."""
    annotation = "labelled" if corpus.labels else "captioned"
    return options.credit or f"{len(corpus.clips)} {annotation} recordings, source and licence not stated"


def cache_corpus(corpus: Corpus, cache: FeatureCache) -> dict[str, CachedFeatures]:
    """Return the features of `corpus.clips` by digest."""
    return {clip.digest: features for clip, features in zip(corpus.clips, cache.cache_clips(corpus.clips), strict=True)}


class CaptioningTaskBuilder:
    """Splits a corpus for training `run`. Adjust `sampler`, and then call `build_task`.

    Args:
        features: The network input by digest. A clip without an entry is not used.
        cache: Computes the input for `corpus.extra_clips`.
        known_words: The words that the model knows before training, for `split_clips`.
    """

    def __init__(
        self,
        options: TrainingOptions,
        corpus: Corpus,
        run: Run,
        strategy: tf.distribute.Strategy,
        features: Mapping[str, CachedFeatures],
        cache: FeatureCache,
        rng: np.random.Generator,
        known_words: Container[str] = (),
    ) -> None:
        self._options, self._corpus, self._run, self._strategy = options, corpus, run, strategy
        self.batch_decoder = BatchDecoder(run)
        clips = [clip for clip in corpus.clips if clip.digest in features]
        self.training_clips, self.validation_clips = (
            [CaptionedClip(features[clip.digest], clip.captions, clip.label) for clip in subset]
            for subset in split_clips(clips, options.validation, known_words, options.seed)
        )
        self.training_pairs = list_caption_pairs(self.training_clips)
        self.sampler = BatchSampler(
            run.vocabulary, run.language, run.config.condition_dropout_rate, options.batch_size, options.augment
        )
        default_step_2_batch = options.batch_size if options.preset == "paper" else max(1, options.batch_size // 4)
        self._step_2_batch = options.step_2_batch or default_step_2_batch
        step_2_pairs = [self.training_pairs[i] for i in rng.permutation(len(self.training_pairs))[:MAX_STEP_2_PAIRS]]
        self._step_2_captions = [
            run.vocabulary.encode(variant)
            for _, caption in step_2_pairs
            for variant in (caption, self.sampler.augment_caption(caption, rng))
        ]
        if corpus.extra_clips:
            self._add_extra_audio(cache)

    def plan_epoch(self, epoch: int) -> list[BatchSpec]:
        return self.sampler.sample_training_batches(self.training_pairs, self._options.seed, epoch)

    def build_task(
        self,
        *,
        encoder: keras.Model | None,
        learning_rate: LearningRate,
        min_steps: int = MIN_STEPS,
        weights_digest: str = "",
        sample_pairs: Sequence[CaptionPair] = (),
    ) -> Task[BatchSpec]:
        """Return the task of training the run's decoder.

        Args:
            encoder: The encoder to train too, or None if it is frozen.
            weights_digest: Identifies the initial weights, unless the seed determines them.
            sample_pairs: The candidates for the sample captions; by default the validation or training pairs.
        """
        options, run, validation_pairs = self._options, self._run, list_caption_pairs(self.validation_clips)
        generated_captions = [example.tokens for pool, _ in self.sampler.generated_examples for example in pool]
        with self._strategy.scope():
            trainer = Trainer(
                run.config,
                run.vocabulary,
                run.decoder,
                encoder,
                captions=[*self._step_2_captions, *generated_captions] if options.step_2 else (),
                step_2_batch=self._step_2_batch,
                seed=options.seed,
            )
            trainer.compile(FusedAdam(learning_rate))
        clip_count = len(self.validation_clips)
        report_phase("validation", f"{clip_count} clips" if clip_count else "no clips; the last weights are saved")
        return Task(
            trainer=trainer,
            plan_epoch=self.plan_epoch,
            load_batch=load_batch,
            epoch_count=options.epochs,
            fingerprint=self._corpus.compute_fingerprint() + weights_digest,
            validation_plan=self.sampler.build_validation_batches(validation_pairs),
            patience=options.patience,
            min_steps=min_steps,
            save_best=run.save,
            format_samples=partial(self._format_samples, sample_pairs or validation_pairs or self.training_pairs),
        )

    def _add_extra_audio(self, cache: FeatureCache) -> None:
        """Fill step 2's batch with uncaptioned clips in proportion to their number, equally on every replica."""
        extra_clips, replica_count = self._corpus.extra_clips, self._strategy.num_replicas_in_sync
        extra_fraction = len(extra_clips) / (len(extra_clips) + len(self._corpus.clips))
        self.sampler.extra_features = cache.cache_clips(extra_clips)
        self.sampler.extra_row_count = max(1, int(self._step_2_batch * extra_fraction / replica_count)) * replica_count

    def _format_samples(self, pairs: Sequence[CaptionPair]) -> Iterator[str]:
        run, dropout_rate = self._run, self._run.config.condition_dropout_rate
        conditions = {"auto": 0.0} if dropout_rate else {}
        conditions |= {name: run.levels[name] for name in ("brief", "detailed") if dropout_rate < 1}
        for features, caption in pairs[:: math.ceil(len(pairs) / SAMPLE_CLIP_COUNT)]:
            latents = compute_latents(run, [features.load_variant(0)]).repeat(len(conditions), axis=0)
            yield f"  {'reference':<10} {detokenize(caption, run.language)}"
            for name, ids in zip(
                conditions, self.batch_decoder(latents, np.array([*conditions.values()])), strict=True
            ):
                yield f"    {name:<8} {detokenize(run.vocabulary.decode(ids), run.language)}"
