"""Selects a latent's caption for `auto` by minimum Bayes risk, with human captions of similar sounds as references."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from spellchecker import SpellChecker

from audiocaption_tf.data.tokenizer import tokenize
from audiocaption_tf.evaluation.metrics import CIDER_SIGMA_WORDS, MAX_ORDER
from recipe import sources
from recipe.caption_generation import english
from recipe.caption_generation.content import LAYOUT, CaptionContent, parse_slots
from recipe.caption_pool import find_neighbors
from recipe.weights import Arrays

NEIGHBOR_COUNT, TEMPERATURE = 800, 0.1
VOCABULARY_SIZE = 2000  # of the human captions' words; the grammar adds its own
MAX_WORDS = 16
MIN_SELECTION_COUNT = 4
# Naming a source has no penalty above a probability in this range, which rises with the best non-speech probability.
CERTAINTY_RANGE, MIN_PROBABILITY = (0.4, 0.7), 0.04
IS_NOT_SPEECH = np.array([sources.GENERAL.get(name, name) != "speech" for name in sources.NAMES])
SHORT_CLIP_SECONDS, SHORT_CLIP_WORDS = 7.0, 7  # a shorter clip's caption has at most this many words for each source
OMISSION_RAMP = (0.2, 0.5), (0, 1)  # maps a source's score to the fraction of the `omitted` and `order` penalties
CLEAR_MARGIN = 0.65  # between the scores of the best source and of any unrelated one
ABSENT_OFFSET = 1000  # of a source that a caption does not name
MAX_LENGTH = 63  # in words, for the length penalty
# Subtracted from a candidate's agreement, which is at most 1. `_simple` applies to a short clip or one clear source.
PENALTIES = {
    "hallucinated": 0.04,
    "hallucinated_simple": 1.5,
    "omitted_best": 0.15,
    "omitted_best_simple": 0.35,
    "omitted": 1.0,
    "order": 0.8,
    "sequence": 0.02,
}
OVERLAP_WEIGHT = 0.5  # raises the reference weight of a neighbor that names the latent's sources
# Details that the references cannot verify: counts, pitch, reversed order, objects and locations.
UNVERIFIABLE_PATTERN = re.compile(
    r"\b(once|twice|two|three|four|five|second|third|pitch\w*|after\w*|before|preced\w*|foreign|language|another|again)\b"
    r"|\b(marker|roof|range|station|boots|shoes|sidewalk|kitchen|room|window|container|drum|radio|snow|pile|sink)\b"
    r"|\b(objects?|stops|turned|continuously|constant|gets|used to|each other|in the air|in a crowd|like)\b"
    r"|\bon the ground in\b|\binto a (?!microphone)"
)
SETTING_PATTERN = re.compile(r"\b(distan\w+|background|foreground|nearby|microphone|outside|outdoors)\b")
SEQUENCE_PATTERN = re.compile(r"\b(follow\w*|then)\b")
UNGRAMMATICAL_PATTERN = re.compile(
    r"\b(\w{4,})\b.*\b\1\b|\b(\w+) \2\b|\ba [aeio]|\b(a|an|the|and|as|with|of|in|then|while|followed|is|are|some|to)$"
    r"|\ba (music|water|wind|rain|food|paper) (is|\w+s)\b|\bspeaking (, )?giving|\bin background"
    r"|^(man|woman|person|dog|with|while|as) |\b(noise sound|keyboard noise|adult woman|and speech)\b"
    r"|\b(crowd|people) applause\b|\bby a (man|woman|person)$|^a (man|woman) and a (cat|dog|baby)"
)
MIN_BIGRAM_COUNT = 3  # a rarer bigram is often a typing error


def _has_one_clear_source(latent: np.ndarray) -> bool:
    best, *others = parse_slots(latent)
    other_score = max((slot.score for slot in others if slot.general_source != best.general_source), default=0.0)
    return best.score - other_score > CLEAR_MARGIN


def _compute_source_probabilities(latent: np.ndarray) -> np.ndarray:
    """Invert `SourceSlots`: a general source's probability is its score plus that of its best subtype."""
    scores = np.zeros(len(sources.NAMES), np.float32)
    subtype_scores = np.zeros_like(scores)
    for slot in parse_slots(latent):
        scores[sources.INDICES[slot.source]] = slot.score
        if general := sources.GENERAL.get(slot.source):
            subtype_scores[sources.INDICES[general]] = max(subtype_scores[sources.INDICES[general]], slot.score)
    return scores + subtype_scores


class ConsensusSelector:
    """Ranks candidate captions by their expected CIDEr against the nearest captions of `pool`, minus penalties.

    The candidates are those neighbors that pass a filter, and the grammar's plain captions.

    Args:
        pool: From `build_caption_pool`.
    """

    def __init__(self, pool: Arrays) -> None:
        self._pool, texts = pool, [str(text).lower() for text in pool["text"]]
        self._tokens = [tokenize(text) for text in texts]
        self._words = self._select_words()
        self._bigram_counts = Counter(bigram for tokens in self._tokens for bigram in pairwise(tokens))
        self._is_candidate = np.array([*map(self._passes_filter, self._tokens)]) & pool["offsets"].any(axis=1)
        self._is_sequence = np.array([bool(SEQUENCE_PATTERN.search(text)) for text in texts])
        self._has_setting = np.array([bool(SETTING_PATTERN.search(text)) for text in texts])
        self._mentions = sparse.csr_array(pool["offsets"] > 0, dtype=np.float32)
        # A general source's offset is the lowest among its own and those of its subtypes.
        reversed_offsets = np.where(pool["offsets"] > 0, ABSENT_OFFSET - pool["offsets"], 0)
        self._offsets = ABSENT_OFFSET - sources.propagate_to_general(reversed_offsets)

        self._vectorizer = CountVectorizer(
            token_pattern=r"[\w'-]+", ngram_range=(1, MAX_ORDER), min_df=2, dtype=np.float32
        )
        counts = self._vectorizer.fit_transform(texts)
        self._idf = np.log(len(texts) / counts.getnnz(axis=0) / 3).clip(0.3, 6).astype(np.float32)
        self._orders = np.char.count(self._vectorizer.get_feature_names_out().astype(str), " ")
        self._lengths = np.array([len(text.split()) for text in texts])
        self._vectors = self._normalize_counts(counts, self._lengths)
        self._get_vector = lru_cache(100_000)(self._vectorize_text)

    def list_clean_captions(self) -> list[list[str]]:
        """Return the tokens of the pool's captions that contain only words of the vocabulary."""
        return [tokens for tokens in self._tokens if self._words.issuperset(tokens)]

    def _select_words(self) -> frozenset[str]:
        words, counts = np.unique([word for tokens in self._tokens for word in tokens], return_counts=True)
        dictionary_words = SpellChecker().known(part for word in words for part in word.split("-"))
        valid_words = [
            str(word)
            for word in words[np.argsort(-counts, kind="stable")]
            if set(word.split("-")) <= dictionary_words and (len(word) > 1 or word == "a")
        ]
        return frozenset([",", *valid_words[:VOCABULARY_SIZE]])

    def _passes_filter(self, tokens: Sequence[str]) -> bool:
        text = " ".join(tokens)
        is_rejected = UNVERIFIABLE_PATTERN.search(text) or UNGRAMMATICAL_PATTERN.search(text)
        has_common_bigrams = all(self._bigram_counts[bigram] >= MIN_BIGRAM_COUNT for bigram in pairwise(tokens))
        has_valid_words = 2 <= len(tokens) <= MAX_WORDS and self._words.issuperset(tokens)
        return has_valid_words and has_common_bigrams and not is_rejected

    def _normalize_counts(self, counts: sparse.csr_matrix, lengths: np.ndarray) -> sparse.csr_matrix:
        """Scale n-gram counts so that a dot product is CIDEr without its length penalty."""
        rows, orders = np.repeat(np.arange(len(lengths)), np.diff(counts.indptr)), self._orders[counts.indices]
        values, groups = counts.data * self._idf[counts.indices], rows * MAX_ORDER + orders
        size = len(lengths) * MAX_ORDER
        # The n-grams that occur in only one caption have no column, but contribute to the norm.
        missing = (lengths[:, None] - np.arange(MAX_ORDER)).ravel() - np.bincount(groups, counts.data, size)
        squares = np.bincount(groups, values**2, size) + missing.clip(0) * self._idf.max() ** 2
        counts.data = (values / np.sqrt(MAX_ORDER * squares[groups])).astype(np.float32)
        return counts

    def _vectorize_text(self, text: str) -> tuple[np.ndarray, np.ndarray, int]:
        """Return the column indices and the values of the vector of `text`, and its length in words."""
        length = len(text.replace(",", "").split())
        vector = self._normalize_counts(self._vectorizer.transform([text]), np.array([length]))
        return vector.indices, vector.data, length

    def select(self, latents: np.ndarray) -> list[str]:
        """Return the best caption for each of `latents` `(n, z)`, as tokens joined by spaces."""
        embeddings = latents[:, LAYOUT.embedding] / np.sqrt(LAYOUT.embedding.stop)
        neighbors = find_neighbors(embeddings, self._pool["embedding"], NEIGHBOR_COUNT)
        return [self._select_caption(*arguments) for arguments in zip(latents, *neighbors, strict=True)]

    def restrict_candidates(self, selected: Sequence[str]) -> None:
        """Remove the candidates that are rare in `selected`. The others score as well, and are easier to learn."""
        counts = Counter(selected)
        self._is_candidate &= np.array([counts[" ".join(tokens)] >= MIN_SELECTION_COUNT for tokens in self._tokens])

    def _select_caption(self, latent: np.ndarray, rows: np.ndarray, cosines: np.ndarray) -> str:
        """`rows` are the indices of the latent's neighbors in the pool, and `cosines` their similarities."""
        content = CaptionContent.from_latent(latent)
        plain_captions = english.list_plain_captions(content)
        if not content.mentions:
            return plain_captions[0]
        probabilities = _compute_source_probabilities(latent)
        overlap = (self._mentions[rows] @ probabilities) / np.sqrt(np.diff(self._mentions.indptr)[rows] + 1)
        weights = np.exp((cosines - cosines.max()) / TEMPERATURE + OVERLAP_WEIGHT * overlap)
        weights *= self._pool["weight"][rows]
        agreement = self._compute_agreement(rows, weights, plain_captions)

        is_short = bool(latent[LAYOUT.log_seconds][0] < np.log(SHORT_CLIP_SECONDS))
        is_simple = is_short or _has_one_clear_source(latent)  # then it lacks the background sounds of its neighbors
        certainty = np.clip(0.8 * probabilities[IS_NOT_SPEECH].max(), *CERTAINTY_RANGE)
        hallucination = self._mentions[rows] @ -np.log(np.clip(probabilities / certainty, MIN_PROBABILITY, 1))
        penalties = PENALTIES["hallucinated_simple" if is_simple else "hallucinated"] * hallucination
        penalties += self._compute_content_penalties(latent, content, rows, is_simple)
        is_allowed = self._is_candidate[rows]
        if is_short:
            is_allowed &= (self._lengths[rows] <= SHORT_CLIP_WORDS * len(content.mentions)) & ~self._has_setting[rows]
        penalties = np.r_[np.where(is_allowed, penalties, np.inf), np.zeros(len(plain_captions))]
        best = int(np.argmax(agreement / (agreement.max() + 1e-9) - penalties))
        return " ".join(self._tokens[rows[best]]) if best < len(rows) else plain_captions[best - len(rows)]

    def _compute_agreement(self, rows: np.ndarray, weights: np.ndarray, texts: Sequence[str]) -> np.ndarray:
        """Return the weighted CIDEr of each of `rows` against the others, and then of each of `texts` against all."""
        vectors, lengths = self._vectors[rows], self._lengths[rows]
        centroid = vectors.T @ weights
        text_vectors = [self._get_vector(text) for text in texts]
        self_similarity = weights * np.add.reduceat(np.append(vectors.data, 0) ** 2, vectors.indptr[:-1])
        text_similarity = [centroid[columns] @ values for columns, values, _ in text_vectors]
        agreement = np.r_[vectors @ centroid - self_similarity, text_similarity]
        length_differences = np.arange(MAX_LENGTH + 1)[:, None] - lengths
        length_factors = np.exp(-(length_differences**2) / (2 * CIDER_SIGMA_WORDS**2)) @ weights
        agreement *= length_factors[np.r_[lengths, [length for *_, length in text_vectors]].clip(max=MAX_LENGTH)]
        return np.asarray(agreement)

    def _compute_content_penalties(
        self, latent: np.ndarray, content: CaptionContent, rows: np.ndarray, is_simple: bool
    ) -> np.ndarray:
        """Return the penalty of each of `rows` for omitted sources, a wrong order and a false sequence."""
        offsets = self._offsets[rows[:, None], [sources.INDICES[mention.source] for mention in content.mentions]]
        is_absent, slot_scores = offsets == ABSENT_OFFSET, {slot.source: slot.score for slot in parse_slots(latent)}
        scores = np.array([slot_scores[mention.source] for mention in content.mentions])
        is_best, ramp = np.array([mention.is_best for mention in content.mentions]), np.interp(scores, *OMISSION_RAMP)
        best_penalty = PENALTIES["omitted_best_simple"] if is_simple else PENALTIES["omitted_best"] * scores.max() ** 2
        penalties = is_absent @ (best_penalty * is_best + PENALTIES["omitted"] * ramp * content.is_sequence)
        for index, mention in enumerate(content.mentions):
            if mention.is_after_previous:
                is_reversed = (offsets[:, index] < offsets[:, index - 1]) & ~is_absent[:, index - 1]
                penalties += PENALTIES["order"] * ramp[index - 1 : index + 1].min() * is_reversed
        return np.asarray(penalties + PENALTIES["sequence"] * self._is_sequence[rows] * (not content.is_sequence))
