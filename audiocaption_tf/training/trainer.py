"""The paper's two alternating training steps (section 3.2), as one Keras `train_step`."""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from audiocaption_tf.data.vocabulary import BOS, PAD, Vocabulary
from audiocaption_tf.models.config import ModelConfig
from audiocaption_tf.models.decoder import compute_condition
from audiocaption_tf.training import losses
from audiocaption_tf.training.task import Batch

CLIP_NORM = 25.0  # of the gradient of a loss that is summed over words
BUCKET_COUNT = 12
BUCKET_STREAM, OFFSET_STREAM, STREAM_COUNT = 1, 2, 3  # the independent random streams of a step


def pad_captions(captions: Sequence[Sequence[int]]) -> np.ndarray:
    """Return encoded captions as one array `(captions, steps)`."""
    return np.asarray(keras.utils.pad_sequences(captions, padding="post", value=PAD))


class CaptionBank:
    """Samples the text of step 2: a uniform condition c, and the caption whose specificity is nearest to it.

    Each caption is the nearest one for an interval of c. The intervals are concatenated in order of caption length, and
    the result is divided into `BUCKET_COUNT` equal buckets. A batch samples from one bucket, to minimize padding.

    Args:
        captions: Encoded captions.
        information: `(words,)`, in nats.
        max_specificity: The upper limit of c, in nats.
    """

    def __init__(self, captions: Sequence[Sequence[int]], information: tf.Tensor, max_specificity: float) -> None:
        tokens = pad_captions(captions)
        specificities = losses.compute_caption_specificity(tf.constant(tokens), information).numpy()
        tokens, specificities = tokens[np.argsort(specificities, kind="stable")], np.sort(specificities)
        midpoints = (specificities[1:] + specificities[:-1]) / 2
        edges = np.r_[specificities[0], midpoints, specificities[-1]].clip(max=max_specificity)
        length_order = np.argsort(np.count_nonzero(tokens, axis=1), kind="stable")
        cumulative_widths = np.r_[0.0, np.cumsum(np.diff(edges)[length_order], dtype=np.float64)]
        self._tokens, self._total_width = tf.constant(tokens[length_order]), float(cumulative_widths[-1])
        self._boundaries = tf.constant(cumulative_widths[1:-1], tf.float32)
        self._shifts = tf.constant(edges[length_order] - cumulative_widths[:-1], tf.float32)

    def sample_captions(self, bucket: tf.Tensor, offsets: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Return c `(n,)` and tokens `(n, steps)`. `bucket` `()` and `offsets` `(n,)` are uniform in [0, 1)."""
        positions = self._total_width * (tf.floor(bucket * BUCKET_COUNT) + offsets) / BUCKET_COUNT
        indices = tf.searchsorted(self._boundaries, positions, side="right")
        tokens = tf.gather(self._tokens, indices)
        max_length = tf.reduce_max(tf.math.count_nonzero(tokens, axis=1, dtype=tf.int32))
        return positions + tf.gather(self._shifts, indices), tokens[:, :max_length]


class Trainer(keras.Model):
    """Trains a decoder, and optionally an encoder. Call `compile`, and then `fit` or `strategy.run`.

    A batch is a dict with a row for each caption:

    - `tokens` `(n, steps)`: from `Vocabulary.encode` and `pad_captions`.
    - `target_specificity` `(n,)`: the decoder's condition c in nats. At 0 there is no condition and no L_sp.
    - `weight` `(n,)`: 1.0, or 0.0 for a padding row.
    - `features` `(n, frames, width)` and `mask` `(n, frames)` for the encoder, or `latent` `(n, z)`.
    - Optionally `extra_features` and `extra_mask`, or `extra_latent`, with any number of rows: uncaptioned audio,
      which step 2 uses before the batch's own.

    Replica r of k must get rows r, r + k, ... of the global batch. Every random draw, loss and update then equals that
    of a single replica.

    Args:
        encoder: None if the batches have latents.
        captions: The encoded captions of step 2, which runs only if there are any. It is a second update, so the
            optimizer's iterations and schedules then advance twice a batch.
        step_2_batch: The maximum global batch size of step 2.
    """

    def __init__(
        self,
        config: ModelConfig,
        vocabulary: Vocabulary,
        decoder: keras.Model,
        encoder: keras.Model | None = None,
        *,
        captions: Sequence[Sequence[int]] = (),
        step_2_batch: int | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(name="trainer")
        self.model_config, self.encoder, self.decoder = config, encoder, decoder
        self.information = tf.constant(vocabulary.information, tf.float32)
        self.caption_bank = None
        if len(captions) and config.condition_dropout_rate < 1:
            self.caption_bank = CaptionBank(captions, self.information, config.max_specificity)
        self.step_2_batch, self.seed = step_2_batch, seed
        self.mean_losses = {name: keras.metrics.Mean(name) for name in ("loss", "generation", "specificity", "step_2")}
        self.built = True

    @property
    def metrics(self) -> list[keras.Metric]:
        return [metric for name, metric in self.mean_losses.items() if self.caption_bank or name != "step_2"]

    def compile(self, optimizer: keras.Optimizer) -> None:
        super().compile(optimizer, jit_compile=False, auto_scale_loss=False)
        optimizer.build(self.trainable_variables)

    @tf.autograph.experimental.do_not_convert  # no Python control flow depends on a tensor, and tracing is faster
    def train_step(self, batch: Batch) -> dict[str, tf.Tensor]:
        latent = self.run_step_1(batch)
        if self.caption_bank:
            self.run_step_2(latent, batch)
        return {metric.name: metric.result() for metric in self.metrics}

    @tf.autograph.experimental.do_not_convert
    def test_step(self, batch: Batch) -> dict[str, tf.Tensor]:
        return self._update_metrics(self._compute_step_1_losses(self._encode_audio(batch), batch), batch["weight"])

    def run_step_1(self, batch: Batch) -> tf.Tensor:
        """Update all networks on pairs of audio and a caption, by equation 7. Return the latents `(n, z)`."""
        with tf.GradientTape() as tape:
            latent = self._encode_audio(batch)
            step_losses = self._compute_step_1_losses(latent, batch)
            total_loss = tf.reduce_sum(step_losses["loss"] * batch["weight"])
        self._apply_gradients(tape, total_loss, self.trainable_variables, batch["weight"])
        self._update_metrics(step_losses, batch["weight"])
        return latent

    def run_step_2(self, latent: tf.Tensor, batch: Batch) -> None:
        """Update only the decoder, on real latents with a random c and an unrelated caption, by equation 11."""
        assert self.caption_bank
        weight, row_count = batch["weight"], tf.shape(batch["tokens"])[0]
        if extra := {name.removeprefix("extra_"): rows for name, rows in batch.items() if name.startswith("extra_")}:
            extra_latent = self._encode_audio(extra)
            latent = tf.concat([extra_latent, latent], 0)
            weight = tf.concat([tf.ones_like(extra_latent[:, 0]), weight], 0)
        replica = tf.distribute.get_replica_context()
        if self.step_2_batch:
            row_count = tf.minimum(row_count, max(1, self.step_2_batch // replica.num_replicas_in_sync))
        latent, weight = latent[:row_count], weight[:row_count]
        global_offsets = self._draw_uniform([row_count, replica.num_replicas_in_sync], OFFSET_STREAM)
        condition, tokens = self.caption_bank.sample_captions(
            self._draw_uniform([], BUCKET_STREAM), global_offsets[:, replica.replica_id_in_sync_group]
        )
        with tf.GradientTape() as tape:
            loss = losses.compute_step_2_loss(*self._compute_caption_losses(latent, tokens, condition, condition))
            total_loss = tf.reduce_sum(loss * weight)
        self._apply_gradients(tape, total_loss, self.decoder.trainable_variables, weight)
        self._update_metrics({"step_2": loss}, weight)

    def _encode_audio(self, batch: Batch) -> tf.Tensor:
        if self.encoder is None or "latent" in batch:
            return batch["latent"]
        return self.encoder({"features": batch["features"], "mask": batch["mask"]})["latent"]

    def _compute_step_1_losses(self, latent: tf.Tensor, batch: Batch) -> dict[str, tf.Tensor]:
        """L_sp is relative to the caption's own I_s, which differs from c only for a generated caption."""
        caption_specificity = losses.compute_caption_specificity(batch["tokens"], self.information)
        generation_loss, specificity_loss = self._compute_caption_losses(
            latent, batch["tokens"], batch["target_specificity"], caption_specificity
        )
        loss = losses.compute_step_1_loss(generation_loss, specificity_loss)
        return {"loss": loss, "generation": generation_loss, "specificity": specificity_loss}

    def _compute_caption_losses(
        self, latent: tf.Tensor, tokens: tf.Tensor, target_specificity: tf.Tensor, expected_specificity: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Return L_gen and L_sp `(n,)` under teacher forcing. `expected_specificity` is the c of equation 10."""
        previous_words = tf.pad(tokens[:, :-1], [[0, 0], [1, 0]], constant_values=BOS)
        cumulative_information = tf.cumsum(tf.gather(self.information, previous_words), axis=1)
        condition = compute_condition(self.model_config, target_specificity, cumulative_information)
        logits = self.decoder({"latent": latent, "words": previous_words, "condition": condition})
        estimate = losses.estimate_specificity(tokens, logits, self.information)
        specificity_loss = losses.compute_specificity_loss(estimate, expected_specificity)
        return losses.compute_generation_loss(tokens, logits), tf.where(target_specificity > 0, specificity_loss, 0.0)

    def _apply_gradients(
        self, tape: tf.GradientTape, total_loss: tf.Tensor, variables: list[keras.Variable], weight: tf.Tensor
    ) -> None:
        """Apply the clipped mean gradient of the global batch. Keras would clip each replica's gradient separately."""
        replica = tf.distribute.get_replica_context()
        local_gradients = map(tf.convert_to_tensor, tape.gradient(total_loss, variables))
        *gradients, total_weight = replica.all_reduce("SUM", [*local_gradients, tf.reduce_sum(weight)])
        scale = 1.0 / tf.maximum(total_weight, tf.linalg.global_norm(gradients) / CLIP_NORM)
        scale /= replica.num_replicas_in_sync  # the optimizer sums over the replicas
        self.optimizer.apply([gradient * scale for gradient in gradients], variables)

    def _update_metrics(self, step_losses: dict[str, tf.Tensor], weight: tf.Tensor) -> dict[str, tf.Tensor]:
        for name, loss in step_losses.items():
            self.mean_losses[name].update_state(loss, weight)
        return {name: self.mean_losses[name].result() for name in step_losses}

    def _draw_uniform(self, shape: Sequence[int | tf.Tensor], stream: int) -> tf.Tensor:
        """Return numbers that depend only on the seed, the iteration and `stream`, so a resumed run repeats them."""
        counter = tf.cast(self.optimizer.iterations, tf.int64) * STREAM_COUNT + stream
        return tf.random.stateless_uniform(shape, tf.stack([tf.constant(self.seed, tf.int64), counter]))
