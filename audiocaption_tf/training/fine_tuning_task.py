"""The task of fine-tuning the bundled decoder on the latents of the frozen encoder, from labels or from captions."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from audiocaption_tf.models.fallback import Fallback
from audiocaption_tf.models.label_head import get_label_head
from audiocaption_tf.training import bundle, replay
from audiocaption_tf.training.batch_decoder import BatchDecoder
from audiocaption_tf.training.batches import BatchSpec, CaptionPair
from audiocaption_tf.training.cache import CachedFeatures, LatentCache, compute_weights_digest
from audiocaption_tf.training.captioning_task import CaptioningTaskBuilder, cache_corpus, configure_model, format_credit
from audiocaption_tf.training.clips import iter_captions
from audiocaption_tf.training.corpus import Corpus
from audiocaption_tf.training.fine_tuning import build_fallback_decoder, resize_vocabulary
from audiocaption_tf.training.gate import fit_gate
from audiocaption_tf.training.label_cache import MAX_LABEL_VARIANTS, LabelCache
from audiocaption_tf.training.label_captions import PROXY_SOURCE, LabelExampleBuilder, insert_labels
from audiocaption_tf.training.label_fit import fit_labels
from audiocaption_tf.training.options import TrainingOptions
from audiocaption_tf.training.progress import report_phase
from audiocaption_tf.training.report import CaptionReporter, LabelReporter, Reporter
from audiocaption_tf.training.task import Task

MIN_EPOCH_CLIPS = 800  # a smaller corpus is repeated within an epoch
MIN_CORPUS_VARIANTS = 400  # a smaller corpus is augmented
MAX_CAPTION_VARIANTS = 8  # for each segment
LEARNING_RATE_DECAY = 0.2  # the rate is divided by 1 + this * epoch


def prepare_fine_tuning_task(
    options: TrainingOptions, corpus: Corpus, cache_directory: Path, strategy: tf.distribute.Strategy
) -> tuple[Task[BatchSpec], Reporter]:
    """Cache the latents, fit the classifiers and generate examples. Return the task and its reporter."""
    keras.utils.set_random_seed(options.seed)
    report_phase("model", "loading the bundled weights")
    setup = _FineTuningSetup(options, corpus, cache_directory, strategy)
    report_phase("features", f"caching in {cache_directory}")
    return setup.prepare_label_task() if corpus.labels else setup.prepare_caption_task()


class _FineTuningSetup:
    """The state that both kinds of fine-tuning share. `base` is the bundled model, and `run` the one to train."""

    def __init__(
        self, options: TrainingOptions, corpus: Corpus, cache_directory: Path, strategy: tf.distribute.Strategy
    ) -> None:
        self.options, self.corpus, self.cache_directory, self.strategy = options, corpus, cache_directory, strategy
        self.rng = np.random.default_rng(options.seed)
        self.base = base = bundle.load_bundle(options.lang)
        self.base_decoder, self.replay_latents = BatchDecoder(base), bundle.load_replay()
        config = dataclasses.replace(
            configure_model(base.config, options, corpus),
            labels=corpus.labels,
            label_words=corpus.list_label_words(base.vocabulary, options.lang),
            has_fallback=options.replay or bool(corpus.labels),
        )
        run = dataclasses.replace(base, config=config, data=[*base.data, format_credit(options, corpus)])
        with strategy.scope():
            self.run = resize_vocabulary(run, base.vocabulary.extend(iter_captions(corpus.clips)), PROXY_SOURCE)
        variant_count = self._count_variants(MAX_CAPTION_VARIANTS)
        self.latent_cache = LatentCache(
            cache_directory, config.build_front_end(), base.encoder, variant_count, options.spec_augment
        )

    def prepare_caption_task(self) -> tuple[Task[BatchSpec], Reporter]:
        """Train on the user's captions. A gate routes other sounds to the bundled decoder, unless `--no-replay`."""
        base, run, gate = self.base, self.run, None
        builder = self._create_builder(cache_corpus(self.corpus, self.latent_cache))
        if self.options.replay:
            gate = fit_gate(run.config, builder.training_clips, bundle.load_negatives(base), self.options.seed)
            run.fallback = Fallback(build_fallback_decoder(base, run), gate.weights)
            report_phase("replay", "generating captions with the bundled model")
            self._add_specificity_examples(builder)
            self._add_replay_examples(builder, run.fallback)
        reporter = CaptionReporter(
            run,
            builder.batch_decoder,
            builder.training_clips,
            builder.validation_clips,
            reference_latents=self.replay_latents,
            first_new_word_id=len(base.vocabulary),
            gate=gate,
        )
        return self._build_task(builder), reporter

    def prepare_label_task(self) -> tuple[Task[BatchSpec], Reporter]:
        """Fit the label head, and train on latents that have a label in their first slot."""
        base, run, options, clips = self.base, self.run, self.options, self.corpus.clips
        variant_count, labels = self._count_variants(MAX_LABEL_VARIANTS), run.config.labels
        cache = LabelCache(self.cache_directory, base.encoder, base.config, variant_count, options.spec_augment)
        recordings = cache.encode_recordings(clips)
        report_phase("labels", f"fitting and cross-validating {len(labels)} sources")
        fit = fit_labels(run.config, recordings, [c.label for c in clips], bundle.load_negatives(base), options.seed)
        fit.assign_weights(get_label_head(run.encoder))
        run.fallback = Fallback(build_fallback_decoder(base, run))

        latents = {clip.digest: np.concatenate(each.latents) for clip, each in zip(clips, recordings, strict=True)}
        builder = self._create_builder(
            {
                clip.digest: CachedFeatures(
                    insert_labels(run, latents[clip.digest], labels.index(clip.label), self.rng)
                )
                for clip in clips
                if clip.has_user_captions
            }
        )
        report_phase("replay", "generating captions with the bundled model")
        if options.replay:
            self._add_specificity_examples(builder)
        label_clips = [[clip for clip in clips if clip.label == label] for label in labels]
        label_latents = [np.concatenate([latents[clip.digest] for clip in group]) for group in label_clips]
        user_captions = [list(iter_captions(clip for clip in group if clip.has_user_captions)) for group in label_clips]
        example_builder = LabelExampleBuilder(run, label_latents, user_captions, self.replay_latents)
        examples = example_builder.build_examples(base, self.base_decoder, self.rng)
        builder.sampler.generated_examples.append((examples, len(examples) // (6 if all(user_captions) else 2)))

        sample_pairs = [
            (CachedFeatures(insert_labels(run, latents[clip.digest][:1], index, self.rng)), clip.captions[0])
            for index, (clip, *_) in enumerate(label_clips)
        ]
        return self._build_task(builder, sample_pairs), LabelReporter(run, fit)

    def _count_variants(self, max_count: int) -> int:
        min_count = 2 if self.options.spec_augment else 1  # the first variant is never masked
        return max(min(max_count, math.ceil(MIN_CORPUS_VARIANTS / len(self.corpus.clips))), min_count)

    def _create_builder(self, latents: Mapping[str, CachedFeatures]) -> CaptioningTaskBuilder:
        known_words = self.base.vocabulary.ids
        builder = CaptioningTaskBuilder(
            self.options, self.corpus, self.run, self.strategy, latents, self.latent_cache, self.rng, known_words
        )
        builder.sampler.repeat_count = math.ceil(MIN_EPOCH_CLIPS / max(1, len(latents)))
        return builder

    def _add_specificity_examples(self, builder: CaptioningTaskBuilder) -> None:
        """Extend the range of c beyond that of the user's captions, in both directions."""
        if (pairs := builder.training_pairs) and self.options.specificity:
            epoch_pair_count = len(pairs) * builder.sampler.repeat_count
            extended = replay.build_extended_examples(self.base, self.run, self.base_decoder, pairs, self.rng)
            minimal = replay.build_minimal_examples(self.run, pairs, self.rng)
            builder.sampler.generated_examples += [
                (extended, epoch_pair_count * 2 // 3),
                (minimal, epoch_pair_count // 4),
            ]

    def _add_replay_examples(self, builder: CaptioningTaskBuilder, fallback: Fallback) -> None:
        """Replay the stored latents that the gate routes to the fine-tuned decoder, in proportion to their number."""
        config, features = self.run.config, (clip.features for clip in builder.training_clips)
        tuned_fraction = np.mean(fallback.select_tuned(self.replay_latents, config))
        latents = replay.filter_similar_latents(self.replay_latents, features, config.encoder_units)
        latents = latents[np.asarray(fallback.select_tuned(latents, config))]
        if len(latents):
            examples = replay.build_replay_examples(
                self.base, self.base_decoder, latents, self.options.specificity, self.rng
            )
            epoch_pair_count = len(builder.training_pairs) * builder.sampler.repeat_count
            builder.sampler.generated_examples.append((examples, round(epoch_pair_count * tuned_fraction)))

    def _build_task(self, builder: CaptioningTaskBuilder, sample_pairs: Sequence[CaptionPair] = ()) -> Task[BatchSpec]:
        updates_per_epoch = len(builder.plan_epoch(0)) * (2 if self.options.has_step_2 else 1)
        schedule = keras.optimizers.schedules.InverseTimeDecay(
            self.options.learning_rate, updates_per_epoch, LEARNING_RATE_DECAY
        )
        digest = compute_weights_digest(self.base.encoder) + compute_weights_digest(self.base.decoder)
        return builder.build_task(
            encoder=None, learning_rate=schedule, weights_digest=digest, sample_pairs=sample_pairs
        )
