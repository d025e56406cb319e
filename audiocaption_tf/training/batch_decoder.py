"""Inference on many clips with the Keras networks of a run."""

import math
from collections.abc import Sequence
from itertools import batched

import numpy as np
import tensorflow as tf

from audiocaption_tf.data.vocabulary import PAD
from audiocaption_tf.models.sampler import DecodingResult
from audiocaption_tf.training.batches import collate_features
from audiocaption_tf.training.progress import track_progress
from audiocaption_tf.training.run import Run

ENCODING_BATCH_SIZE, DECODING_BATCH_SIZE = 16, 256


class BatchDecoder:
    """Greedy decoding with the current weights of a run."""

    def __init__(self, run: Run) -> None:
        signature = [tf.TensorSpec(run.decoder.input["latent"].shape), tf.TensorSpec((None,))]
        self._decode_batch = tf.function(run.decode, input_signature=signature, autograph=False)

    def __call__(self, latents: np.ndarray, target_specificities: np.ndarray) -> list[list[int]]:
        """As `decode`, but return only each caption's ids, with its EOS and without padding."""
        return [ids[ids != PAD].tolist() for ids in self.decode(latents, target_specificities).words]

    def decode(self, latents: np.ndarray, target_specificities: np.ndarray) -> DecodingResult:
        """Return the result of `Run.decode` as NumPy arrays.

        Args:
            latents: `(n, z)`.
            target_specificities: `(n,)`, in nats; 0 for no condition.
        """
        order = np.argsort(target_specificities, kind="stable")  # a batch of similar lengths finishes sooner
        batches = np.array_split(order, math.ceil(len(order) / DECODING_BATCH_SIZE))
        results = [
            self._decode_batch(latents[rows], target_specificities[rows].astype(np.float32))
            for rows in track_progress(batches, "captions", "batch")
        ]
        return DecodingResult(*(np.concatenate(arrays)[np.argsort(order)] for arrays in zip(*results, strict=True)))


def compute_latents(run: Run, variants: Sequence[np.ndarray]) -> np.ndarray:
    """Return the latents `(n, z)` of `variants`, which are either all features or all latents already."""
    batches = map(collate_features, batched(variants, ENCODING_BATCH_SIZE, strict=False))
    return np.concatenate([batch["latent"] if "latent" in batch else run.encoder(batch)["latent"] for batch in batches])
