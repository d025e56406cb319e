"""Sentence templates, and the search for the sentence of the highest utility at a target specificity.

A template is a list of fields, and a field maps each of its alternative phrases to a utility. A sentence takes one
phrase from each field of one template, and its utility and its specificity are sums over those phrases. A template
with an empty field has no sentences.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache, reduce

import numpy as np

from audiocaption_tf.data.tokenizer import COMMA, tokenize
from recipe.caption_generation.content import AttributeValues, Mention

type Field = dict[str, float]
type Template = list[Field]
type PhraseTable = Mapping[str, Sequence[str]]  # for each attribute value, its phrases in order of preference

UTILITY = {
    "source": 14.0,
    "count": 5.0,
    "glide": 5.0,
    "envelope": 4.5,
    "pitch": 4.0,
    "timbre": 1.2,
    "length": 1.3,
    "background": 0.8,
    "timing": 1.2,
}
UTILITY_OVERRIDES = {"steady": 1.2, "middle": 0.7, "many times": 3.0, "metallic": 2.5}  # by attribute value
RANK_PENALTY = 0.25  # for each position of a phrase in its order of preference
REDUNDANCY_PENALTY = 1.5  # for two phrases of nearly the same meaning
MIN_LIMIT_NATS = 52.0  # a target up to this specificity is met even with redundant phrases
POSITION_TAGS = ("early", "midway", "late")  # the other timing tags are durations
MAX_SAMPLING_ATTEMPTS = 20
REPEATED_NGRAM_LENGTH = {"en": 3, "ja": 5}  # Japanese particles and inflections are separate tokens


def build_field(phrases: Sequence[str], utility: float = 0.0) -> Field:
    """Return a field whose first phrase has `utility`. Each later one has `RANK_PENALTY` less."""
    return {phrase: utility - RANK_PENALTY * rank for rank, phrase in enumerate(phrases)}


def make_optional(field: Field) -> Field:
    """Return `field` with the empty phrase added."""
    return {"": 0.0} | field


def build_attribute_field(attributes: AttributeValues, group: str, table: PhraseTable) -> Field:
    """Return the phrases for the value of `group`. The field is empty if `table` lacks that value."""
    return build_field(table.get(attributes[group], ()), UTILITY_OVERRIDES.get(attributes[group], UTILITY[group]))


def build_optional_field(attributes: AttributeValues, group: str, table: PhraseTable) -> Field:
    """Return `build_attribute_field` with the empty phrase added."""
    return make_optional(build_attribute_field(attributes, group, table))


def join_fields(first: Field, second: Field, pattern: str) -> Field:
    """Return every pair of a phrase of `first` and one of `second`, as `{0}` and `{1}` in `pattern`."""
    return {pattern.format(left, right): first[left] + second[right] for left in first for right in second}


def combine_fields(first: Field, second: Field, pattern: str) -> Field:
    """Return the phrases of `first`, of `second`, and of `join_fields`."""
    return first | second | join_fields(first, second, pattern)


def build_length_fields(
    attributes: AttributeValues, continuous_table: PhraseTable, repeated_table: PhraseTable
) -> tuple[Field, Field]:
    """Return the optional `length` field of a sentence that omits the count, and of one that states it."""
    continuous = build_optional_field(attributes, "length", continuous_table)
    repeated = build_optional_field(attributes, "length", repeated_table)
    count = attributes["count"]
    return continuous if count in ("", "once", "many times") else {"": 0.0}, continuous if count == "once" else repeated


def build_timing_field(
    table: Mapping[str, Sequence[Sequence[str]]],
    pattern: str,
    mention: Mention,
    index: int,
    tags: Sequence[str] | None = None,
    max_phrases: int = 2,
) -> Field:
    """Return an optional field for the position of `mention` in the clip, its duration, or both.

    Args:
        table: For each timing tag, the phrases for each index of a mention. They differ, so that none is repeated.
        pattern: Joins a position `{0}` and a duration `{1}`.
        index: The index of `mention` in the sentence.
        tags: The timing tags to consider; by default, all in `table`.
        max_phrases: The maximum for each tag.
    """
    position: Field = {}
    duration: Field = {}
    for tag in tags or table:
        if tag in mention.timing:
            field = position if tag in POSITION_TAGS else duration
            field |= build_field(table[tag][index][:max_phrases], UTILITY["timing"])
    return make_optional(combine_fields(position, duration, pattern))


@cache
def tokenize_phrase(phrase: str, language: str) -> tuple[str, ...]:
    """Return the tokens of `phrase`, including a leading or trailing comma, which `tokenize` removes."""
    comma, tokens = COMMA[language], tokenize(phrase, language)
    return (comma,) * phrase.startswith(comma) + tuple(tokens) + (comma,) * bool(tokens and phrase.endswith(comma))


def has_repeated_phrase(tokens: Sequence[str], language: str) -> bool:
    """Return whether an n-gram of `REPEATED_NGRAM_LENGTH` tokens occurs twice, ignoring commas."""
    words, length = [token for token in tokens if token not in COMMA.values()], REPEATED_NGRAM_LENGTH[language]
    ngrams = [tuple(words[start : start + length]) for start in range(len(words) - length + 1)]
    return len(set(ngrams)) < len(ngrams)


def _sum_over_sentences(template: Template, get_value: Callable[[Field, str], float]) -> np.ndarray:
    """Return the sum of `get_value(field, phrase)` for each sentence of `template`, in row-major order."""
    values = [np.array([get_value(field, phrase) for phrase in field], np.float32) for field in template]
    return reduce(lambda sums, field_values: (sums[:, None] + field_values).ravel(), values)


class SentenceSampler:
    """Samples from all sentences of `templates`. `get_information` returns the specificity of a phrase in nats."""

    def __init__(self, templates: list[Template], language: str, get_information: Callable[[str], float]) -> None:
        self._templates, self._language = [template for template in templates if all(template)], language
        utilities = [_sum_over_sentences(template, dict.__getitem__) for template in self._templates]
        self._offsets = np.cumsum([0, *map(len, utilities)])
        self._utility = np.concatenate(utilities)
        self._specificity = np.concatenate(
            [_sum_over_sentences(template, lambda _, phrase: get_information(phrase)) for template in self._templates]
        )

    def compute_specificity_limit(self, max_padded_nats: float) -> float:
        """Return the specificity of the most complete sentence. Longer phrases may raise it to `max_padded_nats`."""
        longest_nats = self._specificity[self._utility > self._utility.max() - 2].max()
        complete_nats = np.clip(max_padded_nats, self._specificity[self._utility.argmax()], longest_nats)
        return float(max(complete_nats, min(MIN_LIMIT_NATS, self._specificity.max())))

    def draw_sentence(self, rng: np.random.Generator, target_nats: float, prefix_offset_nats: float = 0.0) -> list[str]:
        """Return the tokens of a sentence of about `target_nats`, if possible without a repeated phrase.

        Args:
            prefix_offset_nats: If nonzero, the sentence begins as the best one for `target_nats` plus this offset does.
        """
        scores = self._compute_scores(target_nats)
        if prefix_offset_nats:
            offset_index = int(self._compute_scores(max(1.0, target_nats + prefix_offset_nats)).argmax())
            is_excluded = np.ones(len(scores), bool)
            is_excluded[self._draw_prefix_range(rng, offset_index)] = False
            scores[is_excluded] = -np.inf
        candidates = np.flatnonzero(scores > scores.max() - 4)
        order = np.argsort(-scores[candidates] - 0.25 * rng.gumbel(size=len(candidates)))
        for index in candidates[order[:MAX_SAMPLING_ATTEMPTS]]:
            tokens = self._build_sentence(index)
            if not has_repeated_phrase(tokens, self._language):
                break
        return tokens

    def _compute_scores(self, target_nats: float) -> np.ndarray:
        return np.asarray(self._utility - np.square((self._specificity - target_nats) / (0.25 + target_nats / 80)))

    def _locate_sentence(self, index: int) -> tuple[Template, int]:
        """Return the template of sentence `index`, and the sentence's index within that template."""
        template_index = int(np.searchsorted(self._offsets, index, side="right")) - 1
        return self._templates[template_index], index - self._offsets[template_index]

    def _draw_prefix_range(self, rng: np.random.Generator, index: int) -> slice:
        """Return the range of the sentences that share a random number of leading fields with sentence `index`."""
        template, local_index = self._locate_sentence(index)
        suffix_count = math.prod(len(field) for field in template[rng.integers(len(template)) + 1 :])
        start = index - local_index % suffix_count
        return slice(start, start + suffix_count)

    def _build_sentence(self, index: int) -> list[str]:
        template, local_index = self._locate_sentence(index)
        phrase_indices = np.unravel_index(local_index, [len(field) for field in template])
        phrases = (list(field)[phrase_index] for field, phrase_index in zip(template, phrase_indices, strict=True))
        return [token for phrase in phrases for token in tokenize_phrase(phrase, self._language)]
