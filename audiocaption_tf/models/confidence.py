"""The confidence of a model trained on captions: how near the sound is to training clips that support the caption."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from audiocaption_tf.models.label_head import whiten
from audiocaption_tf.models.sampler import DecodingResult

MIN_KEYWORD_WEIGHT = 0.5  # of a clip's keywords, for a caption to name its source
MIN_SIMILARITY = -0.2  # stands for the cosine where there is no such prototype


def match_keywords(words: tf.Tensor, keyword_ids: np.ndarray, keyword_weights: np.ndarray) -> tf.Tensor:
    """Return `(captions, clips)`: 1.0 where `words` `(captions, n)` contain enough of a clip's keywords."""
    is_equal = tf.cast(words[..., None] == keyword_ids.ravel(), tf.float32)
    is_present = tf.reshape(tf.reduce_max(is_equal, axis=1), (-1, *keyword_ids.shape))
    return tf.cast(tf.reduce_sum(is_present * keyword_weights, axis=-1) > MIN_KEYWORD_WEIGHT, tf.float32)


class Calibrator(NamedTuple):
    """A logistic regression on the features of `compute_features`. A prototype is a training clip's embedding."""

    center: np.ndarray  # (width,)
    whitening: np.ndarray  # (width, width)
    prototypes: np.ndarray  # (prototypes, width), whitened
    keyword_ids: np.ndarray  # (prototypes, keywords)
    keyword_weights: np.ndarray  # (prototypes, keywords); each row sums to 1
    first_new_word_id: np.ndarray  # (): the size of the bundled vocabulary, or 0 in a model trained from scratch
    coefficients: np.ndarray  # (4,)

    def compute_features(self, latents: tf.Tensor, decoded: DecodingResult) -> tf.Tensor:
        """Return `(n, 4)`: a constant, two cosines and the geometric mean of the words' probabilities.

        The cosines are to the nearest prototype that the caption matches, and to the nearest one that it does not.
        """
        embeddings = whiten(latents[:, : len(self.center)], self.center, self.whitening)
        similarities = tf.nn.relu(tf.matmul(embeddings, self.prototypes.T) - MIN_SIMILARITY)
        is_match = match_keywords(decoded.words, self.keyword_ids, self.keyword_weights)
        nearest = [tf.reduce_max(similarities * mask, axis=-1) + MIN_SIMILARITY for mask in (is_match, 1.0 - is_match)]
        return tf.stack([tf.ones_like(decoded.probability), *nearest, decoded.probability], axis=-1)

    def compute_confidence(
        self, latents: tf.Tensor, decoded: DecodingResult, source_confidence: tf.Tensor | None
    ) -> tf.Tensor:
        """Return `(n,)`. `source_confidence` is the bundled encoder's, for captions in the bundled model's words."""
        features = self.compute_features(latents, decoded)
        confidence = tf.sigmoid(tf.reduce_sum(features * self.coefficients, axis=-1))
        if source_confidence is None:
            return confidence
        # A bundled name is wrong for a sound that the training captions name otherwise, so the cosines swap.
        is_trained_sound = tf.sigmoid(tf.reduce_sum(features * self.coefficients[[0, 2, 1, 3]], axis=-1))
        has_new_word = tf.reduce_max(decoded.words, axis=-1) >= int(self.first_new_word_id)
        is_trained_wording = has_new_word | (features[:, 1] > MIN_SIMILARITY)
        return tf.where(is_trained_wording, confidence, source_confidence * (1.0 - is_trained_sound))
