"""A model's output tokens and the information content of each (section 2.2 of the paper)."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from audiocaption_tf.data.tokenizer import is_word
from audiocaption_tf.errors import DataError

PAD, BOS, EOS, UNK = range(4)
SPECIALS = ("<pad>", "<bos>", "<eos>", "<unk>")
LEVEL_PERCENTILES = {"brief": 10, "normal": 50, "detailed": 90}

type Tokens = Sequence[str]


def compute_word_information(count: int, total: int) -> float:
    """Equation 1: I_w = -log p_w in nats, with p_w = N_w / N."""
    return math.log(total / count)


def count_words(captions: Iterable[Tokens]) -> Counter[str]:
    """Return N_w of equation 1 for every token, including punctuation."""
    return Counter(token for caption in captions for token in caption)


@dataclass(frozen=True)
class Vocabulary:
    """Words by id, beginning with `SPECIALS`, and the information of each in nats.

    PAD, BOS, EOS and punctuation have 0. UNK, which represents any unseen word, has that of a word with a count of 1.
    Tokens that differ only in letter case count as one word.
    """

    words: tuple[str, ...]
    information: tuple[float, ...]

    @classmethod
    def build(cls, captions: Iterable[Tokens]) -> Self:
        """Estimate every word's information from tokenized captions."""
        return cls.from_counts(count_words(captions))

    @classmethod
    def from_counts(cls, counts: Counter[str]) -> Self:
        """As `build`, from the result of `count_words`."""
        total = _count_word_tokens(counts)
        if not total:
            raise DataError("the captions contain no words")
        specials = cls(SPECIALS, (0.0, 0.0, 0.0, compute_word_information(1, total)))
        return specials._append_words(counts, total)

    def extend(self, captions: Iterable[Tokens]) -> Self:
        """Append the captions' new words, as if seen in the corpus. Known words keep their ids and information."""
        counts = count_words(captions)
        corpus_size = round(math.exp(self.information[UNK]))
        return self._append_words(counts, max(corpus_size, _count_word_tokens(counts)))

    def _append_words(self, counts: Counter[str], total: int) -> Self:
        new_words = sorted(counts.keys() - self.ids.keys(), key=lambda word: (-counts[word], word))
        caseless_counts: Counter[str] = Counter()
        for word in new_words:
            caseless_counts[word.lower()] += counts[word]
        nats_by_word = {word: compute_word_information(count, total) for word, count in caseless_counts.items()}
        nats_by_word |= {word.lower(): nats for word, nats in zip(self.words, self.information, strict=True)}
        information = [nats_by_word[word.lower()] if is_word(word) else 0.0 for word in new_words]
        return type(self)((*self.words, *new_words), (*self.information, *information))

    def __len__(self) -> int:
        return len(self.words)

    @cached_property
    def ids(self) -> dict[str, int]:
        return {word: index for index, word in enumerate(self.words)}

    def encode(self, caption: Tokens) -> list[int]:
        """Return the decoder's target: the ids, then EOS. An unknown token takes its lower-case id, or else UNK."""
        return [*(self.ids.get(word) or self.ids.get(word.lower(), UNK) for word in caption), EOS]

    def decode(self, ids: Iterable[int]) -> list[str]:
        """Return the words before the first EOS, without BOS or padding."""
        words = []
        for index in map(int, ids):
            if index == EOS:
                break
            if index not in (PAD, BOS):
                words.append(self.words[index])
        return words

    def compute_specificity(self, caption: Tokens) -> float:
        """Equation 2: I_s, the sum of the information of a caption's words."""
        return sum(self.information[index] for index in self.encode(caption))

    def compute_levels(self, captions: Iterable[Tokens]) -> dict[str, float]:
        """Return each named specificity level in nats: a percentile of the specificities of `captions`."""
        specificities = list(map(self.compute_specificity, captions))
        return {name: round(float(np.percentile(specificities, rank)), 1) for name, rank in LEVEL_PERCENTILES.items()}


def _count_word_tokens(counts: Counter[str]) -> int:
    return sum(count for word, count in counts.items() if is_word(word))
