"""Greedy decoding. The same loop generates sample captions in training and runs inside the `.tflite` file."""

import math
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from audiocaption_tf.data.vocabulary import BOS, EOS, PAD, UNK, Vocabulary
from audiocaption_tf.models.config import ModelConfig
from audiocaption_tf.models.decoder import compute_condition
from audiocaption_tf.models.tensor_ops import encode_one_hot

BLOCKED_LOGIT = -1e4


class DecodingResult(NamedTuple):
    words: tf.Tensor  # (batch, max_words): ids, then EOS unless the caption was truncated, then PAD
    specificity: tf.Tensor  # (batch,): equation 2, in nats
    probability: tf.Tensor  # (batch,): the geometric mean of the selected words' probabilities


def find_repetitions(history: tf.Tensor, ngram_size: int, vocabulary_size: int) -> tf.Tensor:
    """Return `(batch, vocabulary_size)`, positive for each next word that `iter_repetitions` would yield.

    `history` `(batch, n)` holds the previous words, latest first, and then PAD.
    """
    size = history.shape[1]
    padded = tf.pad(history, [[0, 0], [0, ngram_size]], constant_values=-1)
    # is_equal[i][:, j]: the word i + 1 before `history[:, j]` equals the word i + 1 before the next one.
    is_equal = [
        tf.cast(padded[:, i + 1 : i + 1 + size] == padded[:, i : i + 1], tf.float32) for i in range(ngram_size - 1)
    ]
    is_latest, is_second_latest = np.eye(2, size, dtype=np.float32)
    is_repeat = is_latest + is_second_latest * is_equal[0] + math.prod(is_equal)
    return tf.matmul(is_repeat[:, None], encode_one_hot(history, vocabulary_size))[:, 0]


def find_absent_label_words(latent: tf.Tensor, config: ModelConfig, vocabulary: Vocabulary) -> tf.Tensor:
    """Return `(batch, words)`: 1 for the `label_words` of all but the label in the first slot; 0 without a label."""
    is_label_word = np.array([np.isin(vocabulary.words, words) for words in config.label_words], np.float32)
    label_indices = np.arange(len(config.labels), dtype=np.int32) + len(config.sources)
    is_label = tf.cast(latent[:, config.latent_layout.slots][:, :1], tf.int32) == label_indices
    return tf.matmul(tf.cast(is_label, tf.float32), is_label_word.max(axis=0) - is_label_word)


def decode_greedy(
    decoder: keras.Model,
    config: ModelConfig,
    vocabulary: Vocabulary,
    latent: tf.Tensor,
    target_specificity: tf.Tensor,
    is_active: tf.Tensor | None = None,
) -> DecodingResult:
    """Equations 3 and 6: select the most probable word at each step.

    Args:
        latent: `(batch, z)`.
        target_specificity: `(batch,)`: c in nats, or 0 for no condition.
        is_active: Boolean `(batch,)`. A row for which it is false takes no steps, and has only PAD.
    """
    step, information = decoder.get_layer("step"), tf.constant(vocabulary.information, tf.float32)
    logit_bias = np.isin(np.arange(len(vocabulary)), [PAD, BOS, UNK]).astype(np.float32) * BLOCKED_LOGIT
    if any(config.label_words):
        logit_bias = logit_bias + find_absent_label_words(latent, config, vocabulary) * BLOCKED_LOGIT
    repeat_penalty = np.isin(vocabulary.words, config.repeatable_words, invert=True).astype(np.float32) * BLOCKED_LOGIT
    indices = np.arange(config.max_words, dtype=np.int32)
    initial_states = decoder.get_layer("start")(latent)

    def is_unfinished(loop: dict[str, Any]) -> tf.Tensor:
        return (loop["index"] < config.max_words) & (tf.reduce_max(loop["is_active"]) > 0)

    def decode_step(loop: dict[str, Any]) -> list[dict[str, Any]]:
        condition = compute_condition(config, target_specificity, loop["cumulative_information"][:, None])
        outputs = step(initial_states | loop["states"] | {"words": loop["word"][:, None], "condition": condition})
        logits = outputs.pop("logits")[:, 0] + logit_bias
        if config.no_repeat_ngram_size:
            logits += find_repetitions(loop["history"], config.no_repeat_ngram_size, len(vocabulary)) * repeat_penalty
        probabilities = tf.nn.softmax(logits)
        step_weight = tf.cast(loop["is_active"], tf.float32)
        word = tf.argmax(probabilities, axis=-1, output_type=tf.int32) * loop["is_active"]
        updated = {
            "index": loop["index"] + 1,
            "is_active": loop["is_active"] * tf.cast(word != EOS, tf.int32),
            "word": word,
            "words": loop["words"] + word[:, None] * tf.cast(loop["index"] == indices, tf.int32),
            "cumulative_information": loop["cumulative_information"] + tf.gather(information, word),
            "log_probability": loop["log_probability"] + tf.math.log(tf.reduce_max(probabilities, -1)) * step_weight,
            "length": loop["length"] + step_weight,
            "states": outputs,
        }
        if config.no_repeat_ngram_size:
            updated["history"] = tf.concat([word[:, None], loop["history"][:, :-1]], 1)
        return [updated]

    ones = tf.ones_like(target_specificity, tf.int32)
    initial = {
        "index": 0,
        "is_active": ones if is_active is None else tf.cast(is_active, tf.int32),
        "word": ones * BOS,
        "words": ones[:, None] * (indices * PAD),
        "states": {name: state for name, state in initial_states.items() if name in step.output},
    } | dict.fromkeys(("cumulative_information", "log_probability", "length"), tf.zeros_like(target_specificity))
    if config.no_repeat_ngram_size:
        initial["history"] = initial["words"]
    [final] = tf.while_loop(is_unfinished, decode_step, [initial])
    probability = tf.exp(final["log_probability"] / tf.maximum(final["length"], 1.0))
    return DecodingResult(final["words"], final["cumulative_information"], probability)
