"""Queries, and the ranking of an index's segments against one."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from audiocaption_tf.errors import AudioError, UsageError
from audiocaption_tf.runtime.audio import iter_audio_chunks
from audiocaption_tf.runtime.embedding import EMBEDDING_SIZE, load_text_model
from audiocaption_tf.runtime.model import Model
from audiocaption_tf.search.analysis import encode_segments
from audiocaption_tf.search.index import SearchIndex
from audiocaption_tf.search.keywords import TERM, build_document, list_query_phrases

SOURCE_WEIGHT = 0.3
KEYWORD_WEIGHT = 0.4
LABEL_WEIGHT = 1.0  # the text encoder was not trained on the labels of a fine-tuned model


class SearchQuery(NamedTuple):
    """What `rank_segments` scores against.

    Attributes:
        embedding: A unit vector `(512,)`, or zeros if the text encoder recognizes no word.
        source_weights: `(sources,)`, the weight of each of the model's source scores.
        phrases: FTS5 phrases to match against paths and tags.
    """

    embedding: np.ndarray
    source_weights: np.ndarray
    phrases: Sequence[str] = ()

    def score_audio(self, embeddings: np.ndarray, sources: np.ndarray) -> np.ndarray:
        """Return `(rows,)`: the cosine with `embeddings`, `(rows, 512)`, plus the weighted `(rows, sources)`."""
        return np.asarray(np.vecdot(embeddings, self.embedding) + np.vecdot(sources, self.source_weights))


class SearchResult(NamedTuple):
    """One segment. `start` and `end` are seconds, and `text` is its caption."""

    file: str
    start: float
    end: float
    score: float
    text: str


def build_text_query(model: Model, text: str) -> SearchQuery:
    """Return the query for a sentence or keywords. Raise `UsageError` if `text` has no usable word."""
    encoded, phrases = load_text_model().encode_text(text), list_query_phrases(text)
    probabilities = np.array([encoded.sources.get(name, 0.0) for name in model.sources], np.float32)
    label_weights = LABEL_WEIGHT * _match_labels(model, text)
    if encoded.has_known_word:
        source_weights = SOURCE_WEIGHT * probabilities / max(1.0, float(probabilities.sum()))
        return SearchQuery(encoded.embedding, np.maximum(source_weights, label_weights), phrases)
    if not phrases:
        raise UsageError(f"the query {text!r} has no keyword; describe a sound, such as 'a door slams'")
    return SearchQuery(np.zeros(EMBEDDING_SIZE, np.float32), label_weights, phrases)


def _match_labels(model: Model, text: str) -> np.ndarray:
    """Return 1 for each source that fine-tuning added and whose name `text` contains, and 0 for the others."""

    def join_words(phrase: str) -> str:
        return f" {' '.join(TERM.findall(build_document(phrase.lower())))} "

    labels = {label for label in model.metadata.get("labels", ()) if join_words(label) in join_words(text)}
    return np.array([name in labels for name in model.sources], np.float32)


def build_example_query(model: Model, file: str) -> SearchQuery:
    """Return a query for the mean embedding of the file's segments."""
    segments = encode_segments(model, iter_audio_chunks(file, None, model.sample_rate))
    if not segments:
        raise AudioError(f"{file}: every sample is zero")
    embedding = np.mean([segment.embedding for segment in segments], axis=0)
    return SearchQuery(embedding / np.linalg.norm(embedding), np.zeros(len(model.sources), np.float32))


def rank_segments(
    index: SearchIndex, query: SearchQuery, result_count: int, results_per_file: int = 1
) -> list[SearchResult]:
    """Return up to `result_count` segments by descending score. Without an embedding, only nonzero scores count."""
    with index.open_transaction():
        batches = [
            (batch.file_ids, batch.segment_ids, query.score_audio(batch.embeddings, batch.sources))
            for batch in index.iter_segment_batches()
        ]
        if not batches:
            raise AudioError(f"{index.directory}: no file in this directory decodes to a sound")
        file_ids, segment_ids, scores = map(np.concatenate, zip(*batches, strict=True))
        for phrase in query.phrases:
            scores += KEYWORD_WEIGHT / len(query.phrases) * np.isin(file_ids, index.match_phrase(phrase))
        sorted_rows = np.argsort(-scores, kind="stable")
        results: list[SearchResult] = []
        file_counts: Counter[int] = Counter()
        for row in sorted_rows if query.embedding.any() else sorted_rows[: np.count_nonzero(scores)]:
            file_id = int(file_ids[row])
            file_counts[file_id] += 1
            if file_counts[file_id] <= results_per_file:
                path, start, end, text = index.read_segment(file_id, int(segment_ids[row]))
                results.append(SearchResult(str(path), start, end, round(float(scores[row]), 3), text))
                if len(results) == result_count:
                    break
    return results
