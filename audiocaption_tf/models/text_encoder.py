"""The text encoder for search: the sum of the vectors of a text's pieces, then a small network.

A piece is a word, part of a word, or a few Japanese characters. Every occurrence of every piece counts, so a misspelled
word keeps most of its pieces. Word order is ignored.
"""

from collections.abc import Sequence
from functools import lru_cache

import keras
import numpy as np
import tensorflow as tf
from keras import layers

MAX_PIECE_BYTES = 16
# Maps each ASCII byte other than a letter or a digit to a space.
SEPARATOR_TABLE = bytes(byte if byte > 127 or chr(byte).isalnum() else ord(" ") for byte in range(256))


class PieceTokenizer:
    """Finds pieces for training. `exporting.text_encoder` does the same in the graph."""

    def __init__(self, pieces: Sequence[str]) -> None:
        self._indices = {piece.encode(): index for index, piece in enumerate(pieces)}
        self._tokenize_word = lru_cache(maxsize=1 << 18)(self._find_pieces)

    def tokenize(self, text: str) -> list[int]:
        """Return the index of each piece in `text`, which `normalize_text` has normalized."""
        words = text.encode().translate(SEPARATOR_TABLE).split()
        return [index for word in words for index in self._tokenize_word(word)]

    def _find_pieces(self, word: bytes) -> list[int]:
        padded = b" " + word + b" "
        substrings = (
            padded[start:end]
            for start in range(len(padded))
            for end in range(start + 1, min(start + MAX_PIECE_BYTES, len(padded)) + 1)
        )
        return [self._indices[substring] for substring in substrings if substring in self._indices]


class TextEncoder(keras.Model):
    """Maps the sum `(batch, piece_units)` of rows of `piece_vectors` to `embedding` and two kinds of logit.

    `source_logits` are for the sources that the text names, and `known_logit` for its having a recognizable word.
    """

    def __init__(
        self, piece_count: int, source_count: int, piece_units: int = 96, units: int = 512, embedding_units: int = 512
    ) -> None:
        super().__init__(name="text_encoder")
        initializer = keras.initializers.RandomNormal(stddev=0.03)
        self.piece_vectors = self.add_weight((piece_count, piece_units), initializer, name="piece_vectors")
        self.hidden, self.residual = layers.Dense(units, "relu"), layers.Dense(units, "relu")
        self.embedding = layers.Dense(embedding_units)
        self.source_logits = layers.Dense(source_count, bias_initializer=keras.initializers.Constant(-5.0))
        self.known_logit = layers.Dense(1)
        self(np.ones((1, piece_units), np.float32))

    def call(self, piece_sum: tf.Tensor) -> dict[str, tf.Tensor]:
        hidden = self.hidden(piece_sum * tf.math.rsqrt(tf.reduce_mean(piece_sum**2, -1, keepdims=True) + 0.01))
        hidden += self.residual(hidden)
        return {
            "embedding": tf.math.l2_normalize(self.embedding(hidden), axis=-1),
            "source_logits": self.source_logits(hidden),
            "known_logit": self.known_logit(hidden)[:, 0],
        }
