"""Distills CLAP's text tower into the text encoder for search, which also learns the sources that a text names."""

import random
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from audiocaption_tf.exporting.text_encoder import export_text_encoder
from audiocaption_tf.files import write_atomically
from audiocaption_tf.models.text_encoder import PieceTokenizer, TextEncoder
from audiocaption_tf.training.loop import TrainingLoop
from audiocaption_tf.training.supervised import build_supervised_task
from audiocaption_tf.training.task import Batch
from recipe import sources, text_examples
from recipe.caption_pool import fit_text_to_audio
from recipe.optimizer import build_optimizer
from recipe.text_queries import list_words
from recipe.weights import Arrays

# The number of texts of each type in a batch. Names are the `is_name` rows of the query pool.
CAPTION_COUNT, QUERY_COUNT, NAME_COUNT, JAPANESE_COUNT = 256, 150, 70, 36
UNKNOWN_COUNT = 48  # texts with no known word, which are last in a batch and have only the `is_known` target
TRANSLATION_RATE = 0.22
SHORT_TEXT_WORDS, SHORT_TEXT_TYPO_RATE = 3, 0.2
CANDIDATE_COUNT = 384  # the audio embeddings that each text ranks in a step
TEMPERATURE = 0.06
RANKING_WEIGHT, SOURCE_WEIGHT, KNOWN_WEIGHT = 0.3, 0.1, 0.3


def _label_queries(texts: Sequence[str]) -> np.ndarray:
    """Return `(texts, sources)`: whether a query mentions a source, or is its name or one of its AudioSet classes."""
    labels, rows = sources.find_patterns("mentions", texts) > 0, {text: row for row, text in enumerate(texts)}
    for column, source in enumerate(sources.ROWS):
        for name in [source["name"], *source["audioset"].replace("|", ",").split(",")]:
            if (row := rows.get(" ".join(list_words(name)))) is not None:
                labels[row, column] = True
    return labels


class TextSampler:
    """Draws batches from the caption pool, the query pool and the Japanese translations of both.

    A target is the teacher's embedding plus its linear map to `audio_embeddings`, which retrieves better than either.

    Args:
        pool: From `build_caption_pool`.
        queries: From `build_query_pool`.
        japanese_pairs: From `read_japanese_pairs`.
        audio_embeddings: `(recordings, embedding_units)`, from the audio encoder.
    """

    def __init__(
        self, pool: Arrays, queries: Arrays, japanese_pairs: Sequence[tuple[str, str]], audio_embeddings: np.ndarray
    ) -> None:
        self.audio_embeddings = audio_embeddings.astype(np.float32)
        texts = [*pool["text"].tolist(), *queries["text"].tolist()]
        rows = {text: row for row, text in enumerate(texts)}
        self._words = [list_words(text) for text in texts]
        embeddings = np.concatenate([pool["embedding"], queries["embedding"]])
        self._embeddings = embeddings + fit_text_to_audio(embeddings, audio_embeddings[::2])["mean"]
        self._embeddings /= np.linalg.norm(self._embeddings, axis=1, keepdims=True)
        self._vocabulary = sorted({word for words in self._words for word in words if len(word) > 2})
        self._labels = np.concatenate([pool["offsets"] > 0, _label_queries(queries["text"].tolist())])
        self._japanese = [(rows[english], japanese) for english, japanese in japanese_pairs if english in rows]
        query_rows = np.arange(len(pool["text"]), len(texts))
        self._row_groups = [
            (np.arange(len(pool["text"])), CAPTION_COUNT),
            (query_rows, QUERY_COUNT),
            (query_rows[queries["is_name"]], NAME_COUNT),
        ]
        names = queries["text"][queries["is_name"]].tolist()
        self.pieces = text_examples.select_pieces(texts + 5 * names, [text for _, text in self._japanese])
        self._tokenizer = PieceTokenizer(self.pieces)

    def _augment_text(self, rng: random.Random, words: list[str]) -> str:
        if rng.random() < TRANSLATION_RATE and (translation := text_examples.translate_words(rng, words)):
            return translation
        typo_rate = SHORT_TEXT_TYPO_RATE if len(words) <= SHORT_TEXT_WORDS else text_examples.TYPO_RATE
        return text_examples.augment_english(rng, words, typo_rate)

    def draw_batch(self, generator: np.random.Generator) -> Arrays:
        """Return the `piece_indices` of all texts, concatenated, their `text_indices`, and each text's targets."""
        rng = random.Random(int(generator.integers(2**32)))
        english_rows = np.concatenate([generator.choice(rows, count) for rows, count in self._row_groups])
        examples = [(row, self._augment_text(rng, self._words[row])) for row in english_rows]
        examples += rng.choices(self._japanese, k=JAPANESE_COUNT)
        rows, texts = [row for row, _ in examples], [text for _, text in examples]
        texts += [text_examples.draw_unknown_text(rng, self._vocabulary) for _ in range(UNKNOWN_COUNT)]
        tokens = [self._tokenizer.tokenize(text) for text in texts]
        return {
            "piece_indices": np.fromiter(chain.from_iterable(tokens), np.int32),
            "text_indices": np.repeat(np.arange(len(texts), dtype=np.int32), [len(indices) for indices in tokens]),
            "embedding": self._embeddings[rows].astype(np.float32),
            "candidates": generator.choice(self.audio_embeddings, CANDIDATE_COUNT),
            "is_known": (np.arange(len(texts)) < len(rows)).astype(np.float32),
            "labels": self._labels[rows].astype(np.float32),
        }


def _compute_distillation_loss(model: TextEncoder, batch: Batch) -> tf.Tensor:
    """Return the cosine distance to the teacher, plus the losses of ranking `candidates` and of the classifiers."""
    piece_sum = tf.sparse.segment_sum(
        model.piece_vectors.value, batch["piece_indices"], batch["text_indices"], tf.size(batch["is_known"])
    )
    outputs = model(piece_sum)
    known_loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(batch["is_known"], outputs["known_logit"]))
    outputs = {name: output[:-UNKNOWN_COUNT] for name, output in outputs.items()}
    teacher_logits, student_logits = (
        tf.matmul(embedding, batch["candidates"], transpose_b=True) / TEMPERATURE
        for embedding in (batch["embedding"], outputs["embedding"])
    )
    ranking_loss = tf.nn.softmax_cross_entropy_with_logits(tf.nn.softmax(teacher_logits), student_logits)
    source_loss = tf.nn.sigmoid_cross_entropy_with_logits(batch["labels"], outputs["source_logits"])
    distance = 1 - tf.reduce_sum(outputs["embedding"] * batch["embedding"], axis=1)
    text_loss = distance + RANKING_WEIGHT * ranking_loss + SOURCE_WEIGHT * tf.reduce_sum(source_loss, axis=1)
    return tf.reduce_mean(text_loss) + KNOWN_WEIGHT * known_loss


def train_text_encoder(sampler: TextSampler, checkpoint_directory: Path, step_count: int, output_path: Path) -> None:
    """Train, resuming from `checkpoint_directory`, and write the `.tflite` file to `output_path`."""
    keras.utils.set_random_seed(0)
    model = TextEncoder(len(sampler.pieces), len(sources.NAMES), embedding_units=sampler.audio_embeddings.shape[1])
    optimizer = build_optimizer(4e-3, step_count, weight_decay=0.05)
    task = build_supervised_task(
        model, lambda batch: _compute_distillation_loss(model, batch), sampler.draw_batch, optimizer, step_count
    )
    TrainingLoop(task, checkpoint_directory).train()
    content = export_text_encoder(model, sampler.pieces, sources.NAMES)
    with write_atomically(output_path) as partial_path:
        partial_path.write_bytes(content)
