"""Draws latents and, for each, grammar sentences at random target specificities."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from audiocaption_tf.data.audio_augmentation import draw_log_uniform
from audiocaption_tf.data.tokenizer import COMMA
from audiocaption_tf.data.vocabulary import Vocabulary, count_words
from audiocaption_tf.models.latent import SLOT_FIELDS
from recipe import sources
from recipe.attributes import NONE
from recipe.caption_generation import english, japanese
from recipe.caption_generation.content import LAYOUT, MAX_SILENCE_PROBABILITY, CaptionContent, Mention
from recipe.caption_generation.grammar import Grammar, build_templates
from recipe.caption_generation.templates import SentenceSampler, tokenize_phrase

GRAMMARS: dict[str, Grammar] = {"en": english, "ja": japanese}
MAX_SPECIFICITY = 150.0
MAX_PADDED_NATS = 115.0  # up to this target, longer phrases of the same meaning may be used to reach it
INITIAL_WORD_NATS = 5.0
CAPTIONS_PER_LATENT = 4
# Some captions start with the prefix for another target. Greedy decoding makes such errors, and a decoder that was not
# trained on them stops in the middle of a phrase when its budget is exhausted.
PREFIX_OFFSET_PROBABILITY, PREFIX_OFFSET_STD_NATS = 0.15, 7.0


class CaptionGenerator:
    """Generates the decoder's training pairs.

    Args:
        language: `en` or `ja`.
        latents: `(n, z)`, of real audio and of captions.
        attributes: Attribute probabilities `(scenes, attributes)`, which `draw_latent` substitutes into latents.
        human_counts: The word counts of the human captions that the decoder is trained on, if any.
        sample_size: The number of latents whose captions give the grammar's word counts.

    Attributes:
        vocabulary: Built from `human_counts` and `sample_captions`.
        sample_captions: The tokens of the captions of `sample_size` latents.
    """

    def __init__(
        self, language: str, latents: np.ndarray, attributes: np.ndarray, human_counts: Counter[str], sample_size: int
    ) -> None:
        self.language, self.latents, self._grammar = language, latents, GRAMMARS[language]
        self._attributes = attributes[attributes[:, 0] < MAX_SILENCE_PROBABILITY]
        # Word information and captions depend on each other, so two iterations start from `INITIAL_WORD_NATS`.
        self._get_information = cache(
            lambda phrase: INITIAL_WORD_NATS * sum(token != COMMA[language] for token in self._tokenize(phrase))
        )
        rng = np.random.default_rng(4)
        sample = [self.draw_latent(rng) for _ in range(sample_size)]
        grammar_counts = Counter({token for phrase in self._iter_phrases(sample) for token in self._tokenize(phrase)})
        for iteration_latents in (sample[: sample_size // 4 + 1], sample):
            captions = [caption for latent in iteration_latents for caption, _ in self.draw_captions(rng, latent)]
            self.vocabulary = Vocabulary.from_counts(human_counts + count_words(captions) + grammar_counts)
            self._get_information = cache(lambda phrase: self.vocabulary.compute_specificity(self._tokenize(phrase)))
        self.sample_captions = captions

    def _tokenize(self, phrase: str) -> tuple[str, ...]:
        return tokenize_phrase(phrase, self.language)

    def _iter_phrases(self, latents: Sequence[np.ndarray]) -> Iterator[str]:
        """Yield every phrase that applies to one of `latents`, or to any single source."""
        contents = [CaptionContent.from_latent(latent) for latent in latents]
        attributes = contents[0].attributes | {"silence": NONE}
        contents += [CaptionContent((Mention(name, is_best=True),), attributes) for name in sources.NAMES]
        for content in contents:
            yield from self._grammar.list_plain_captions(content)[0].split("|")
            for template in build_templates(self._grammar, content):
                yield from (phrase for field in template for phrase in field)

    def draw_latent(self, rng: np.random.Generator) -> np.ndarray:
        """Return a stored latent, often with substituted attributes or sources, which decorrelates its parts."""
        latent = self.latents[rng.integers(len(self.latents))].astype(np.float32)
        if rng.random() < 0.6 and latent[LAYOUT.attributes][0] < MAX_SILENCE_PROBABILITY:
            latent[LAYOUT.attributes] = self._attributes[rng.integers(len(self._attributes))]
        if rng.random() < 0.4:
            source_indices = latent[LAYOUT.slots][:: len(SLOT_FIELDS)]
            source_indices[:] = rng.choice(len(sources.NAMES), len(source_indices), replace=False)
        return np.asarray(latent)

    def get_plain_caption(self, latent: np.ndarray) -> list[str]:
        """Return the tokens of the grammar's caption for `auto`."""
        phrases = self._grammar.list_plain_captions(CaptionContent.from_latent(latent))[0].split("|")
        return [token for phrase in phrases for token in self._tokenize(phrase)]

    def draw_captions(self, rng: np.random.Generator, latent: np.ndarray) -> list[tuple[list[str], float]]:
        """Return `CAPTIONS_PER_LATENT` pairs of a caption's tokens and its target specificity in nats.

        Some targets exceed the specificity of the most complete true sentence, so that the decoder learns to stop.
        """
        templates = build_templates(self._grammar, CaptionContent.from_latent(latent))
        sampler = SentenceSampler(templates, self.language, self._get_information)
        limit = sampler.compute_specificity_limit(MAX_PADDED_NATS)
        max_target = float(np.clip(limit, 30.0, MAX_SPECIFICITY))
        targets = [draw_log_uniform(rng, 13, 32), *rng.uniform(16, max_target, CAPTIONS_PER_LATENT - 1)]
        extreme_range = (min(max_target, MAX_PADDED_NATS), MAX_SPECIFICITY) if rng.random() < 0.95 else (1, 13)
        targets[-1] = rng.uniform(*extreme_range)
        if rng.random() < 0.5:  # the range of `detailed`, which exceeds the limit of most short sounds
            targets[-2] = rng.uniform(80, MAX_PADDED_NATS)
        offsets = rng.normal(2, PREFIX_OFFSET_STD_NATS, len(targets))
        offsets *= rng.random(len(targets)) < PREFIX_OFFSET_PROBABILITY
        return [
            (sampler.draw_sentence(rng, min(target, limit), offset), target)
            for target, offset in zip(targets, offsets, strict=True)
        ]
