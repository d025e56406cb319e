"""Converts word ids to UTF-8 inside the graph, with a table of bytes. LiteRT.js has no string tensors."""

import numpy as np
import tensorflow as tf

from audiocaption_tf.data.tokenizer import FULL_STOP, is_sentence_end, spell_token
from audiocaption_tf.data.vocabulary import BOS, EOS, PAD, SPECIALS, Vocabulary


class ByteTable:
    """Every token's sentence-initial spelling, then its non-initial one, as `data.tokenizer.detokenize` writes them.

    EOS is the full stop.
    """

    def __init__(self, vocabulary: Vocabulary, language: str) -> None:
        words = vocabulary.words[len(SPECIALS) :]
        initial_spellings = [""] * len(SPECIALS) + [spell_token(word, language, is_first=True) for word in words]
        other_spellings = [FULL_STOP[language] * (index == EOS) for index in range(len(SPECIALS))]
        other_spellings += [spell_token(word, language, is_first=False) for word in words]
        spellings = [spelling.encode() for spelling in initial_spellings + other_spellings]
        sizes = [len(spelling) for spelling in spellings]
        self.table = np.frombuffer(b"".join(spellings) + b"\0", np.uint8)
        self.offsets = np.cumsum([0, *sizes], dtype=np.int32)
        self.non_initial_offset, self.max_token_bytes = len(initial_spellings), max(sizes)
        self.final_ids = np.array([PAD if is_sentence_end(word) else EOS for word in vocabulary.words], np.int32)

    def detokenize(self, words: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Map ids `(n,)` from `decode_greedy` to zero-padded bytes and their count `(1,)`."""
        token_count = words.shape[0] + 1
        capacity = token_count * self.max_token_bytes
        is_truncated = tf.cast(words[-1:] > EOS, tf.int32)
        ids = tf.concat([words, is_truncated * EOS], axis=0)
        # After sentence-final punctuation, EOS becomes PAD, which has no bytes.
        ids = tf.where(ids == EOS, tf.gather(self.final_ids, tf.concat([[BOS], words], axis=0)), ids)
        spellings = ids + np.minimum(np.arange(token_count, dtype=np.int32), 1) * self.non_initial_offset
        starts, stops = tf.gather(self.offsets, spellings), tf.gather(self.offsets, spellings + 1)
        byte_offsets = tf.cumsum(tf.concat([[0], stops - starts], axis=0))

        # The table index increments with each byte, and jumps where a token begins. The last jump is to the zero.
        zero_index = len(self.table) - 1
        jumps = tf.concat([starts, [zero_index]], axis=0) - tf.concat([[1], stops], axis=0)
        index = tf.cumsum(tf.scatter_nd(byte_offsets[:, None], jumps, [capacity + 1]) + 1)
        return tf.gather(self.table, tf.minimum(index, zero_index)), byte_offsets[-1:]
