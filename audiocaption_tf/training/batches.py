"""Sampling and loading of caption batches. A batch depends only on the seed and the epoch, so a run can resume."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import batched
from typing import NamedTuple

import keras
import numpy as np

from audiocaption_tf.data.audio_augmentation import apply_spec_augment
from audiocaption_tf.data.caption_augmentation import augment_caption
from audiocaption_tf.data.vocabulary import Vocabulary
from audiocaption_tf.training.cache import CachedFeatures
from audiocaption_tf.training.trainer import pad_captions

CAPTION_AUGMENTATION_RATE = 0.5
BATCHES_PER_POOL = 36  # the examples of a pool are sorted by length together
SEED_LIMIT = 1 << 30

type CaptionPair = tuple[CachedFeatures, list[str]]


class CaptionExample(NamedTuple):
    features: CachedFeatures
    variant_seed: int  # selects the variant of `features`, and its SpecAugment masks
    tokens: Sequence[int]  # ids, ending in EOS
    target_specificity: float  # the condition c in nats; 0 for no condition

    @classmethod
    def from_latent(cls, latent: np.ndarray, tokens: Sequence[int], target_specificity: float) -> CaptionExample:
        """Return an example whose only variant is `latent` `(z,)`."""
        return cls(CachedFeatures(latent[None]), 0, tokens, float(target_specificity))


class BatchSpec(NamedTuple):
    examples: Sequence[CaptionExample]
    extra_examples: Sequence[CaptionExample] = ()  # uncaptioned audio for step 2
    spec_augment: bool = False


class CaptionedClip(NamedTuple):
    features: CachedFeatures
    captions: Sequence[list[str]]
    label: str = ""


def list_caption_pairs(clips: Iterable[CaptionedClip]) -> list[CaptionPair]:
    return [(clip.features, caption) for clip in clips for caption in clip.captions]


@dataclass
class BatchSampler:
    """Groups pairs of features and a caption into batches.

    Attributes:
        condition_dropout_rate: The fraction of examples without the condition c.
        batch_size: The number of examples over all replicas.
        augment: Whether training captions get random edits.
        repeat_count: The number of times that each pair occurs in an epoch.
        generated_examples: Pools of further examples, each with the number that an epoch draws from it.
        extra_features: Uncaptioned audio, of which each batch gets `extra_row_count` clips.
        spec_augment: Whether the features of training batches are masked.
    """

    vocabulary: Vocabulary
    language: str
    condition_dropout_rate: float
    batch_size: int
    augment: bool = True
    repeat_count: int = 1
    generated_examples: list[tuple[Sequence[CaptionExample], int]] = field(default_factory=list)
    extra_features: Sequence[CachedFeatures] = ()
    extra_row_count: int = 0
    spec_augment: bool = False

    def sample_training_batches(self, pairs: Sequence[CaptionPair], seed: int, epoch: int) -> list[BatchSpec]:
        rng = np.random.default_rng([seed, epoch])
        examples = [self._sample_example(*pair, rng) for pair in pairs for _ in range(self.repeat_count)]
        for pool, count in self.generated_examples:
            examples += [pool[index] for index in rng.choice(len(pool), min(count, len(pool)), replace=False)]
        batches = bucket_by_length([examples[index] for index in rng.permutation(len(examples))], self.batch_size)
        return [
            BatchSpec(batches[index], self._sample_extra_examples(rng), self.spec_augment)
            for index in rng.permutation(len(batches))
        ]

    def build_validation_batches(self, pairs: Sequence[CaptionPair]) -> list[BatchSpec]:
        """Return deterministic batches of the unedited captions."""
        rng = np.random.default_rng(0)
        examples = [
            self._build_example(features, variant_index, caption, rng.random() >= self.condition_dropout_rate)
            for features, caption in pairs
            for variant_index in range(self.repeat_count)
        ]
        return [BatchSpec(batch) for batch in bucket_by_length(examples, self.batch_size)]

    def augment_caption(self, caption: list[str], rng: np.random.Generator) -> list[str]:
        return augment_caption(caption, self.language, self.vocabulary.ids, rng) if self.augment else caption

    def _sample_example(self, features: CachedFeatures, caption: list[str], rng: np.random.Generator) -> CaptionExample:
        # Edits widen the range of c. An example without c trains `auto`, which must reproduce the original length.
        is_conditioned = rng.random() >= self.condition_dropout_rate
        if (is_conditioned or self.condition_dropout_rate == 1) and rng.random() < CAPTION_AUGMENTATION_RATE:
            caption = self.augment_caption(caption, rng)
        return self._build_example(features, int(rng.integers(SEED_LIMIT)), caption, is_conditioned)

    def _build_example(
        self, features: CachedFeatures, variant_seed: int, caption: list[str], is_conditioned: bool
    ) -> CaptionExample:
        target_specificity = self.vocabulary.compute_specificity(caption) if is_conditioned else 0.0
        return CaptionExample(features, variant_seed, self.vocabulary.encode(caption), target_specificity)

    def _sample_extra_examples(self, rng: np.random.Generator) -> list[CaptionExample]:
        return [
            CaptionExample(self.extra_features[index % len(self.extra_features)], variant_seed, (), 0.0)
            for index, variant_seed in rng.integers(SEED_LIMIT, size=(self.extra_row_count, 2)).tolist()
        ]


def bucket_by_length(examples: Sequence[CaptionExample], batch_size: int) -> list[Sequence[CaptionExample]]:
    """Return batches of similar caption length and, within that, of similar duration, to minimize padding."""
    batches: list[Sequence[CaptionExample]] = []
    for pool in batched(examples, batch_size * BATCHES_PER_POOL, strict=False):
        bucket_size = batch_size * max(1, round((len(pool) / batch_size) ** 0.5 / 1.5))
        for bucket in batched(sorted(pool, key=lambda example: len(example.tokens)), bucket_size, strict=False):
            batches += batched(sorted(bucket, key=lambda example: example.features.seconds), batch_size, strict=False)
    return batches


def load_batch(spec: BatchSpec, replica: int = 0, replica_count: int = 1) -> dict[str, np.ndarray]:
    """Return the rows of one replica, as `Trainer` takes them. Rows of weight 0 pad all replicas to equal size."""
    example_count = len(spec.examples)
    indices = np.arange(replica, math.ceil(example_count / replica_count) * replica_count, replica_count)
    examples = [spec.examples[index % example_count] for index in indices.tolist()]
    batch = {
        "tokens": pad_captions([example.tokens for example in examples]),
        "target_specificity": np.array([example.target_specificity for example in examples], np.float32),
        "weight": (indices < example_count).astype(np.float32),
        **_load_features(examples, spec.spec_augment),
    }
    if spec.extra_examples:
        extra_inputs = _load_features(spec.extra_examples[replica::replica_count], spec.spec_augment)
        batch |= {f"extra_{name}": rows for name, rows in extra_inputs.items()}
    return batch


def collate_features(arrays: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    """Stack latents `(z,)` as `latent`, or pad features `(frames, width)` into `features` with their `mask`."""
    if arrays[0].ndim == 1:
        return {"latent": np.stack(arrays)}
    features = keras.utils.pad_sequences(arrays, dtype="float32", padding="post")
    mask = np.arange(features.shape[1]) < [[len(array)] for array in arrays]
    return {"features": features, "mask": mask.astype(np.float32)}


def _load_features(examples: Sequence[CaptionExample], spec_augment: bool) -> dict[str, np.ndarray]:
    variants = [example.features.load_variant(example.variant_seed) for example in examples]
    if spec_augment:
        generators = (np.random.default_rng(example.variant_seed) for example in examples)
        variants = list(map(apply_spec_augment, variants, generators, strict=True))
    return collate_features(variants)
