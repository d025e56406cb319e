"""Generated examples that preserve the bundled model's captions and its range of specificity during fine-tuning.

Throughout, `base` is the bundled model, `base_decoder` runs its decoder, and `run` is the model being trained.
"""

from collections.abc import Iterable, Sequence
from functools import reduce

import numpy as np

from audiocaption_tf.data.tokenizer import COMMA
from audiocaption_tf.models.latent import SLOT_INDEX_COLUMNS, SLOT_SCORE_COLUMNS
from audiocaption_tf.training.batch_decoder import BatchDecoder
from audiocaption_tf.training.batches import SEED_LIMIT, CaptionExample, CaptionPair
from audiocaption_tf.training.cache import CachedFeatures
from audiocaption_tf.training.run import Run

CONDITIONS_PER_LATENT = 3  # of which the first is `auto`
MAX_COSINE_SIMILARITY = 0.7
MAX_FILTERED_FRACTION = 0.05
MAX_MINIMAL_WORDS, MINIMAL_EXAMPLES_PER_PAIR = 6, 8
EXTENDED_EXAMPLE_COUNT = 1500
UNNAMED_SCORE_SCALE = 0.05  # leaves no source probable enough to name


def draw_specificities(base: Run, min_specificity: float, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `count` log-uniform conditions in nats, up to the maximum of `base`."""
    return np.exp(rng.uniform(np.log(min_specificity), np.log(base.config.max_specificity), count))


def filter_similar_latents(latents: np.ndarray, clips: Iterable[CachedFeatures], embedding_units: int) -> np.ndarray:
    """Return `latents` `(n, z)` without the few nearest to `clips`, whose captions would contradict the user's.

    The first `embedding_units` values of a latent are its embedding, which has a mean square of 1.
    """
    embeddings = latents[:, :embedding_units]
    similarities = reduce(
        np.maximum, (embeddings @ clip.load_variant(0)[:embedding_units] / embedding_units for clip in clips)
    )
    threshold = max(MAX_COSINE_SIMILARITY, np.quantile(similarities, 1 - MAX_FILTERED_FRACTION))
    return np.compress(similarities <= threshold, latents, axis=0)


def build_replay_examples(
    base: Run, base_decoder: BatchDecoder, latents: np.ndarray, is_conditioned: bool, rng: np.random.Generator
) -> list[CaptionExample]:
    """Return the bundled captions of `latents` `(n, z)` at `auto` and, if `is_conditioned`, at random conditions."""
    repeated_latents = np.tile(latents, (CONDITIONS_PER_LATENT if is_conditioned else 1, 1))
    conditions = draw_specificities(base, base.levels["brief"] / 2, len(repeated_latents), rng)
    conditions[: len(latents)] = 0.0
    captions = base_decoder(repeated_latents, conditions)
    return list(map(CaptionExample.from_latent, repeated_latents, captions, conditions, strict=True))


def build_minimal_examples(run: Run, pairs: Sequence[CaptionPair], rng: np.random.Generator) -> list[CaptionExample]:
    """Return each short caption at a c below its own specificity, so that the decoder never omits the source's name."""
    return [
        CaptionExample(
            features,
            int(rng.integers(SEED_LIMIT)),
            run.vocabulary.encode(caption),
            run.vocabulary.compute_specificity(caption) * scale,
        )
        for features, caption in pairs
        if len(caption) <= MAX_MINIMAL_WORDS
        for scale in rng.uniform(0.3, 1.0, MINIMAL_EXAMPLES_PER_PAIR)
    ]


def build_extended_examples(
    base: Run, run: Run, base_decoder: BatchDecoder, pairs: Sequence[CaptionPair], rng: np.random.Generator
) -> list[CaptionExample]:
    """Return each clip's most specific caption, followed by the bundled description of its acoustic attributes.

    Without these, a c above that of the user's captions would produce the bundled model's name for the sound.
    """
    vocabulary, config, layout = run.vocabulary, run.config, run.config.latent_layout
    sorted_pairs = sorted(pairs, key=lambda pair: vocabulary.compute_specificity(pair[1]))
    most_specific_pairs = list({id(features): (features, caption) for features, caption in sorted_pairs}.values())
    pairs = [most_specific_pairs[i] for i in rng.integers(len(most_specific_pairs), size=EXTENDED_EXAMPLE_COUNT)]
    latents = np.stack([features.load_variant(int(rng.integers(SEED_LIMIT))) for features, _ in pairs])

    unnamed_latents = latents.copy()
    unnamed_latents[:, layout.attributes.start] = 0.0  # the probability of silence
    unnamed_latents[:, layout.slots][:, SLOT_SCORE_COLUMNS] *= UNNAMED_SCORE_SCALE
    source_indices = unnamed_latents[:, layout.slots][:, SLOT_INDEX_COLUMNS]
    source_indices[source_indices >= len(config.sources)] = 0  # the bundled decoder has no embedding for a label
    suffix_conditions = draw_specificities(base, base.levels["brief"], len(pairs), rng)
    suffixes = base_decoder(unnamed_latents, suffix_conditions)

    examples = []
    for latent, (_, caption), suffix, suffix_condition in zip(latents, pairs, suffixes, suffix_conditions, strict=True):
        tokens = vocabulary.encode([*caption, COMMA[run.language], *vocabulary.decode(suffix)])
        condition = vocabulary.compute_specificity(caption) + suffix_condition
        if condition <= config.max_specificity and len(tokens) <= config.max_words:
            examples.append(CaptionExample.from_latent(latent, tokens, condition))
    return examples
