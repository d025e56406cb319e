"""The sources that fine-tuning adds: a classifier of clips, a classifier of steps, and their effect on the latent."""

from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from audiocaption_tf.models.config import ModelConfig
from audiocaption_tf.models.latent import SLOT_COUNT, SLOT_FIELDS
from audiocaption_tf.models.source_head import EVENT_THRESHOLD
from audiocaption_tf.models.tensor_ops import encode_one_hot, is_positive

LAYER_NAME = "label_head"
MAX_ONSET_SECONDS = 1.6  # three blocks


class ClassifierWeights(NamedTuple):
    """A softmax classifier of whitened unit vectors. Its last class is every sound without a label."""

    center: np.ndarray  # (width,)
    whitening: np.ndarray  # (width, width)
    kernel: np.ndarray  # (width, labels + 1)
    bias: np.ndarray  # (labels + 1,)
    thresholds: np.ndarray  # (labels,)


def whiten(vectors: tf.Tensor, center: tf.Tensor, whitening: tf.Tensor) -> tf.Tensor:
    """Return `vectors` `(n, width)` centered, multiplied by `whitening` and scaled to unit length."""
    whitened = tf.matmul(vectors - center, whitening)
    return whitened * tf.math.rsqrt(tf.reduce_sum(tf.square(whitened), axis=-1, keepdims=True) + 1e-12)


def compute_probabilities(vectors: tf.Tensor, weights: ClassifierWeights | Classifier) -> tf.Tensor:
    """Return the probability `(n, labels)` of each label."""
    logits = tf.matmul(whiten(vectors, weights.center, weights.whitening), weights.kernel) + weights.bias
    return tf.nn.softmax(logits)[:, :-1]


class Classifier(keras.layers.Layer):
    """Maps `(n, width)` to the probabilities `(n, labels)`. `set_weights` takes `ClassifierWeights`."""

    def __init__(self, width: int, label_count: int, **kwargs: Any) -> None:
        super().__init__(trainable=False, **kwargs)
        shapes = [(width,), (width, width), (width, label_count + 1), (label_count + 1,), (label_count,)]
        self.center, self.whitening, self.kernel, self.bias, self.thresholds = (
            self.add_weight(shape, "zeros", name=name)
            for name, shape in zip(ClassifierWeights._fields, shapes, strict=True)
        )
        self.built = True

    def call(self, vectors: tf.Tensor) -> tf.Tensor:
        return compute_probabilities(vectors, self)


@keras.saving.register_keras_serializable("audiocaption")
class LabelHead(keras.layers.Layer):
    """Adds `config.labels` to an encoder's outputs. Unless a label reaches its threshold, the latent is unchanged.

    In the latent, label k has the source index `len(config.sources) + k`.

    Attributes:
        aliases: `(labels, sources)`, from 0 to 1: how far a label replaces each bundled source's name for its sound.
    """

    def __init__(self, config: dict[str, Any], **kwargs: Any) -> None:
        super().__init__(**kwargs | {"trainable": False})
        self.model_config = model = ModelConfig(**config)
        self.aliases = self.add_weight((len(model.labels), len(model.sources)), "zeros", name="aliases")
        self.clip_classifier = Classifier(model.encoder_units, len(model.labels), name="clip_classifier")
        self.step_classifier = Classifier(model.step_units, len(model.labels), name="step_classifier")
        self.built = True

    def call(self, outputs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        """Return the encoder's `outputs` with the best label in `latent`, `sources` and `confidence`."""
        probabilities, scores = self.score_latents(outputs["latent"])
        unlabeled = outputs["confidence"] * tf.nn.relu(1.0 - tf.reduce_sum(probabilities, axis=-1, keepdims=True))
        return self._apply_scores(outputs | {"confidence": unlabeled}, scores)

    def add_onset_label(
        self, outputs: dict[str, tf.Tensor], steps: tf.Tensor, seconds: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        """Give a short clip that `call` left unlabeled the label that the detector finds in its last `steps`.

        The embedding of a sound's first block is unlike that of a whole clip, and a start event describes no more.
        """
        source_count = len(self.model_config.sources)
        scores = tf.reduce_max(self._score_label_steps(steps), axis=0, keepdims=True)
        first_index = outputs["latent"][:, self.model_config.latent_layout.slots][:, :1]
        is_open = is_positive(source_count - first_index) * is_positive(MAX_ONSET_SECONDS - seconds)
        scores = _keep_best(scores, EVENT_THRESHOLD) * is_open
        updated = self._apply_scores(outputs | {"sources": outputs["sources"][:, :source_count]}, scores)
        return updated | {"sources": is_open * updated["sources"] + (1.0 - is_open) * outputs["sources"]}

    def _apply_scores(self, outputs: dict[str, tf.Tensor], scores: tf.Tensor) -> dict[str, tf.Tensor]:
        best_score = tf.reduce_max(scores, axis=-1, keepdims=True)
        return outputs | {
            "latent": self.insert_label(outputs["latent"], scores),
            "sources": self._join_scores(outputs["sources"] * self._compute_source_gains(scores), scores),
            "confidence": best_score + (1.0 - is_positive(best_score)) * outputs["confidence"],
        }

    def score_latents(self, latents: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the probabilities `(n, labels)`, and the same with 0 for all but a best label above its threshold."""
        layout, classifier = self.model_config.latent_layout, self.clip_classifier
        probabilities = classifier(latents[:, layout.embedding]) * (1.0 - latents[:, layout.attributes][:, :1])
        return probabilities, _keep_best(probabilities, classifier.thresholds)

    def insert_label(self, latents: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
        """Give the first slot, with its time span, to the one label of each row of `scores` that is not 0."""
        config, columns = self.model_config, self.model_config.latent_layout.slots
        slots = tf.reshape(latents[:, columns], (-1, SLOT_COUNT, len(SLOT_FIELDS)))
        is_source = encode_one_hot(tf.cast(slots[..., 0], tf.int32), len(config.sources))
        gains = 1.0 - tf.reduce_sum(is_source * (1.0 - self._compute_source_gains(scores))[:, None], axis=-1)
        indices = np.arange(len(config.labels), dtype=np.float32) + len(config.sources)
        label_fields = [tf.reduce_sum(is_positive(scores) * indices, axis=-1), tf.reduce_max(scores, axis=-1)]
        label_slot = tf.concat([tf.stack(label_fields, axis=-1), slots[:, 0, 2:]], axis=-1)
        old_slots = tf.concat([slots[..., :1], slots[..., 1:2] * gains[..., None], slots[..., 2:]], axis=-1)
        candidates = tf.concat([old_slots, label_slot[:, None]], axis=1)
        order = encode_one_hot(tf.math.top_k(candidates[..., 1], SLOT_COUNT).indices, SLOT_COUNT + 1)
        new_slots = tf.reshape(tf.matmul(order, candidates), (-1, columns.stop - columns.start))
        return tf.concat([latents[:, : columns.start], new_slots], axis=-1)

    def score_steps(self, steps: tf.Tensor, source_scores: tf.Tensor) -> tf.Tensor:
        """Extend the event head's `source_scores` of `steps` to `source_names`."""
        scores = self._score_label_steps(steps)
        return self._join_scores(source_scores * tf.nn.relu(1.0 - tf.matmul(scores, self.aliases)), scores)

    def _score_label_steps(self, steps: tf.Tensor) -> tf.Tensor:
        """Return the probabilities `(n, labels)` with their odds scaled, so that a threshold is `EVENT_THRESHOLD`."""
        probabilities, thresholds = self.step_classifier(steps), self.step_classifier.thresholds
        weights = probabilities * (1.0 - thresholds) * EVENT_THRESHOLD
        return weights / (weights + (1.0 - probabilities) * thresholds * (1.0 - EVENT_THRESHOLD) + 1e-12)

    def _compute_source_gains(self, scores: tf.Tensor) -> tf.Tensor:
        """Return the factors `(n, sources)` that keep the bundled sources below a label, and remove its aliases."""
        best_score = tf.reduce_max(scores, axis=-1, keepdims=True)
        return (1.0 - tf.matmul(is_positive(scores), self.aliases)) * (1.0 - is_positive(best_score) + best_score)

    def _join_scores(self, source_scores: tf.Tensor, label_scores: tf.Tensor) -> tf.Tensor:
        """Return the scores of `source_names`. A label with a bundled source's name shares that column."""
        config = self.model_config
        is_column = np.equal.outer(config.labels, config.source_names).astype(np.float32)
        padded = tf.pad(source_scores, [[0, 0], [0, len(config.source_names) - len(config.sources)]])
        return tf.maximum(padded, tf.matmul(label_scores, is_column))


def get_label_head(encoder: keras.Model) -> LabelHead:
    """Return the head of an encoder whose config has `labels`."""
    head: LabelHead = encoder.get_layer("summary").get_layer(LAYER_NAME)
    return head


def _keep_best(scores: tf.Tensor, thresholds: tf.Tensor | float) -> tf.Tensor:
    is_best = encode_one_hot(tf.argmax(scores, axis=-1, output_type=tf.int32), scores.shape[-1])
    return scores * is_best * is_positive(scores - thresholds)
