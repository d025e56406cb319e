"""CIDEr-D and ROUGE-L, equal to pycocoevalcap's, and the bootstrap. Scores are per clip and multiplied by 100."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from audiocaption_tf.data.tokenizer import is_word, tokenize

type Words = Sequence[str]
type Ngram = tuple[str, ...]

MAX_ORDER = 4
CIDER_SIGMA_WORDS = 6.0
ROUGE_BETA = 1.2
RESAMPLE_COUNT = 1000
RESAMPLE_BATCH_SIZE = 25

_CLITIC = re.compile(r"(?<=\w)(n't|'(?:s|re|ve|ll|d|m))\b|(?<=\bcan)(not)\b")


def words(text: str, language: str = "en") -> list[str]:
    """Return the lower-case words of `text`, without punctuation.

    Args:
        text: One caption.
        language: `"en"` splits as the Penn Treebank does, and `"ja"` as janome does.
    """
    if language == "ja":
        return list(filter(is_word, tokenize(unicodedata.normalize("NFKC", text).lower(), "ja")))
    text = unicodedata.normalize("NFC", text).lower().replace("’", "'")
    return _compile_word_pattern().findall(_CLITIC.sub(r" \g<0>", text))


def cider_d(candidates: Sequence[Words], references: Sequence[Sequence[Words]]) -> NDArray[np.float64]:
    """Return the CIDEr-D (Vedantam et al., 2015) of each clip, `(clips,)`. The corpus score is the mean.

    An n-gram's weight is its inverse document frequency over the clips, so a corpus of one clip always scores 0.

    Args:
        candidates: The `words` of one caption for each clip.
        references: The `words` of one or more reference captions for each clip.
    """
    return CiderScorer(references).score_candidates(candidates)


class _TfidfVector(NamedTuple):
    weights: dict[Ngram, float]
    norms: list[float]  # of each n-gram order, from 1
    word_count: int


class CiderScorer:
    """The TF-IDF vectors of a corpus's references, for the `cider_d` of several systems."""

    def __init__(self, references: Sequence[Sequence[Words]]) -> None:
        counts = [[_count_ngrams(text) for text in clip] for clip in references]
        clip_frequencies = Counter(chain.from_iterable(set[Ngram]().union(*clip) for clip in counts))
        self._idf = {ngram: math.log(len(references) / frequency) for ngram, frequency in clip_frequencies.items()}
        self._unknown_idf = math.log(len(references) or 1)
        self._references = [
            list(map(self._compute_vector, clip_counts, map(len, clip), strict=True))
            for clip_counts, clip in zip(counts, references, strict=True)
        ]

    def score_candidates(self, candidates: Sequence[Words]) -> NDArray[np.float64]:
        """Return the score of each clip's candidate, `(clips,)`."""
        scores = []
        for text, references in zip(candidates, self._references, strict=True):
            candidate = self._compute_vector(_count_ngrams(text), len(text))
            similarity = sum(_compute_similarity(candidate, reference) for reference in references)
            scores.append(10 * similarity / (MAX_ORDER * len(references)))
        return 100 * np.array(scores, np.float64)

    def _compute_vector(self, counts: Counter[Ngram], word_count: int) -> _TfidfVector:
        weights = {ngram: count * self._idf.get(ngram, self._unknown_idf) for ngram, count in counts.items()}
        squares = [0.0] * MAX_ORDER
        for ngram, weight in weights.items():
            squares[len(ngram) - 1] += weight * weight
        return _TfidfVector(weights, [math.sqrt(square) or 1.0 for square in squares], word_count)


def compute_rouge_l(candidates: Sequence[Words], references: Sequence[Sequence[Words]]) -> NDArray[np.float64]:
    """Return the ROUGE-L (Lin, 2004) of each clip, from its best precision and its best recall. See `cider_d`."""
    scores = []
    for candidate, clip in zip(candidates, references, strict=True):
        lcs_lengths = [_compute_lcs_length(candidate, reference) for reference in clip]
        precision = max(lcs_lengths) / max(1, len(candidate))
        recall = max(length / max(1, len(reference)) for length, reference in zip(lcs_lengths, clip, strict=True))
        scores.append(precision and (1 + ROUGE_BETA**2) * precision * recall / (recall + ROUGE_BETA**2 * precision))
    return 100 * np.array(scores, np.float64)


def interval(per_clip: NDArray[Any], statistic: Callable[[NDArray[Any]], float] | None = None) -> tuple[float, float]:
    """Return the 95% percentile bootstrap interval of a statistic over clips, with a fixed seed.

    Args:
        per_clip: `(clips, ...)`. For a paired comparison of two systems, the difference of their scores.
        statistic: Reduces one resample of `per_clip` to a number. None selects the mean.
    """
    rng, clip_count = np.random.default_rng(0), len(per_clip)
    values: list[float] = []
    while len(values) < RESAMPLE_COUNT:
        resamples = np.take(per_clip, rng.integers(clip_count, size=(RESAMPLE_BATCH_SIZE, clip_count)), axis=0)
        values += map(statistic, resamples) if statistic else resamples.reshape(len(resamples), -1).mean(1).tolist()
    low, high = np.percentile(values, [2.5, 97.5])
    return float(low), float(high)


@cache
def _compile_word_pattern() -> re.Pattern[str]:
    """Match one Treebank token. `\\w` excludes combining marks, such as Devanagari vowel signs, so they are added."""
    marks = "".join(mark for mark in map(chr, range(0x20000)) if unicodedata.category(mark).startswith("M"))
    word = rf"\w[\w{marks}]*"
    return re.compile(rf"n't\b|'(?:s|re|ve|ll|d|m)\b|\d+(?:[.,:]\d+)+|{word}(?:[-/']{word})*|[&/%+]")


def _count_ngrams(text: Words) -> Counter[Ngram]:
    suffixes = [text[start:] for start in range(MAX_ORDER)]
    return Counter(chain.from_iterable(zip(*suffixes[:order], strict=False) for order in range(1, MAX_ORDER + 1)))


def _compute_similarity(candidate: _TfidfVector, reference: _TfidfVector) -> float:
    """Return the sum over n-gram orders of the clipped cosine similarity, times the length penalty."""
    cosine_sum = sum(
        min(weight, reference_weight)
        * reference_weight
        / (candidate.norms[len(ngram) - 1] * reference.norms[len(ngram) - 1])
        for ngram, weight in candidate.weights.items()
        if (reference_weight := reference.weights.get(ngram))
    )
    return cosine_sum * math.exp(-((candidate.word_count - reference.word_count) ** 2) / (2 * CIDER_SIGMA_WORDS**2))


def _compute_lcs_length(first: Words, second: Words) -> int:
    """Return the length of the longest common subsequence, by the bit-vector form of the dynamic program."""
    position_masks: dict[str, int] = {}
    for index, word in enumerate(first):
        position_masks[word] = position_masks.get(word, 0) | 1 << index
    row = -1  # bit i is 0 where the length increases at `first[i]`
    for word in second:
        matches = row & position_masks.get(word, 0)
        row = (row + matches) | (row - matches)
    return (~row).bit_count()
