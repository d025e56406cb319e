"""Detects repeated words and n-grams, which greedy decoding produces on out-of-distribution audio."""

from collections import Counter
from collections.abc import Iterator, Sequence

NGRAM_SIZES = {"en": 3, "ja": 5}  # Japanese particles and endings are tokens of their own
MIN_REPEATABLE_FRACTION = 0.2  # of the captions that contain a word


def iter_repetitions(tokens: Sequence[str], ngram_size: int) -> Iterator[str]:
    """Yield each token that completes `a a`, `a b a b`, or a second occurrence of `ngram_size` tokens."""
    ngrams = set()
    for end, token in enumerate(tokens, 1):
        ngram = tuple(tokens[max(0, end - ngram_size) : end])
        is_tandem = any(end >= 2 * n and tokens[end - n : end] == tokens[end - 2 * n : end - n] for n in (1, 2))
        if is_tandem or ngram in ngrams:
            yield token
        ngrams.add(ngram)


def find_repeatable_words(captions: Sequence[Sequence[str]], ngram_size: int) -> list[str]:
    """Return the words that `captions` repeat intentionally, as in "beep beep"."""
    caption_counts = Counter(word for caption in captions for word in set(caption))
    repeat_counts = Counter(word for caption in captions for word in set(iter_repetitions(caption, ngram_size)))
    return sorted(
        word for word in repeat_counts if repeat_counts[word] >= MIN_REPEATABLE_FRACTION * caption_counts[word]
    )
