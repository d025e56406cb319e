"""The text encoder as one `.tflite` file, from UTF-8 bytes to an embedding with builtin ops only."""

import json
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from audiocaption_tf.exporting import flatbuffer
from audiocaption_tf.exporting.conversion import append_archive, convert_signatures
from audiocaption_tf.exporting.quantization import quantize_weights
from audiocaption_tf.models.text_encoder import MAX_PIECE_BYTES, SEPARATOR_TABLE, TextEncoder
from audiocaption_tf.runtime.embedding import MAX_TEXT_BYTES, TEXT_FORMAT, TEXT_FORMAT_VERSION

# A substring's hash is the sum of one random term for each of its bytes, which cannot overflow int32.
MAX_HASH_TERM = 2**31 // MAX_PIECE_BYTES - 1


class PieceLookup:
    """Hashes every substring of up to `MAX_PIECE_BYTES`, and finds the pieces among them by binary search."""

    def __init__(self, pieces: Sequence[str]) -> None:
        rng, hashes = np.random.default_rng(0), list[int]()
        while len(set(hashes)) < len(pieces):  # until no two pieces collide
            self._terms = rng.integers(-MAX_HASH_TERM, MAX_HASH_TERM, (MAX_PIECE_BYTES, 256), np.int32)
            hashes = [sum(self._terms[index] for index in enumerate(piece.encode())) for piece in pieces]
        self._order = np.argsort(hashes)
        self._keys = np.sort(hashes).astype(np.int32)

    def sort_table(self, table: np.ndarray) -> np.ndarray:
        """Return `table`, which has a row for each piece, in the order of `find_rows`, after a row of zeros."""
        return np.concatenate([np.zeros_like(table[:1]), table[self._order]]).astype(np.float32)

    def find_rows(self, text: tf.Tensor) -> tf.Tensor:
        """Map bytes `(MAX_TEXT_BYTES,)` to a row for each substring, which is 0 unless it is a piece."""
        padded = tf.pad(tf.cast(text, tf.int32), [[1, MAX_PIECE_BYTES - 1]])
        padded = tf.gather(np.array(list(SEPARATOR_TABLE), np.int32), padded)
        windows = tf.stack([padded[offset : offset + MAX_TEXT_BYTES + 1] for offset in range(MAX_PIECE_BYTES)], axis=1)
        terms = tf.gather(self._terms.ravel(), windows + 256 * np.arange(MAX_PIECE_BYTES, dtype=np.int32))
        hashes = tf.reshape(tf.cumsum(terms, axis=1), [-1])
        steps = [2**exponent for exponent in reversed(range((len(self._keys) - 1).bit_length()))]
        # The first step leaves a range whose length is a power of two, so no later step can pass the last key.
        middle = len(self._keys) - steps[0]
        indices = tf.cast(hashes >= self._keys[middle], tf.int32) * middle
        for step in steps[1:]:
            indices += tf.cast(hashes >= tf.gather(self._keys, indices + step), tf.int32) * step
        return (indices + 1) * tf.cast(tf.equal(hashes, tf.gather(self._keys, indices)), tf.int32)


def export_text_encoder(model: TextEncoder, pieces: Sequence[str], source_names: Sequence[str]) -> bytes:
    """Return the int8 model with the signature `embed_text`, followed by a zip of its metadata.

    Args:
        pieces: Distinct strings, one for each row of `model.piece_vectors`.
        source_names: The name of each of the model's source logits.
    """
    lookup = PieceLookup(pieces)
    vectors = lookup.sort_table(model.piece_vectors.numpy())

    def embed_text(text: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs = model(tf.reduce_sum(tf.gather(vectors, lookup.find_rows(text)), axis=0, keepdims=True))
        return {
            "embedding": outputs["embedding"][0],
            "sources": tf.sigmoid(outputs["source_logits"])[0],
            "known": tf.sigmoid(outputs["known_logit"]),
        }

    spec = tf.TensorSpec([MAX_TEXT_BYTES], tf.uint8, name="text")
    graph = flatbuffer.parse_model(convert_signatures({embed_text: [spec]}, [model]))
    quantize_weights(graph)
    metadata = {"format": TEXT_FORMAT, "format_version": TEXT_FORMAT_VERSION, "sources": list(source_names)}
    return append_archive(flatbuffer.serialize_model(graph), {"metadata.json": json.dumps(metadata)})
