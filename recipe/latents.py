"""The decoder's training inputs: the encoder's latents of real audio, and simulated latents of captions."""

from collections.abc import Sequence

import keras
import numpy as np
from scipy.special import expit

from audiocaption_tf.models import source_head
from audiocaption_tf.models.config import ModelConfig
from audiocaption_tf.models.conv_encoder import STEP_SECONDS
from audiocaption_tf.models.encoder import assemble_latent
from audiocaption_tf.models.streaming_state import StateRegistry, compute_timestamps
from audiocaption_tf.models.weights import set_named_weights
from recipe import sources
from recipe.caption_generation.content import MAX_SILENCE_PROBABILITY
from recipe.caption_pool import draw_text_embeddings
from recipe.train_sources import build_source_model
from recipe.weights import Arrays

BATCH_SIZE = 250
SIMULATED_STEPS = 40
RARE_SOURCE_COUNT = 100  # a source with fewer captions is oversampled to about this many
LOGIT_NOISE_STD = 1.0  # simulates the difference between the embedding's logits and the steps'


class LatentBuilder:
    """Builds latents `(n, z)` from the frozen encoder's outputs. `weights` are the source head's named weights."""

    def __init__(self, config: ModelConfig, weights: Arrays) -> None:
        probabilities = keras.Input((None, len(config.sources)))
        embedding, attributes = keras.Input((config.encoder_units,)), keras.Input((sum(map(len, config.attributes)),))
        timestamps = compute_timestamps(probabilities[..., :1] * 0.0 + 1.0, STEP_SECONDS)
        registry = StateRegistry(probabilities, whole_clip=True)
        moments = source_head.accumulate_sources(probabilities, timestamps, registry)["source_moments"]
        latent = assemble_latent(embedding, attributes, moments, timestamps[:, -1], config)["latent"]
        self._latent_model = keras.Model([probabilities, embedding, attributes], latent)
        self._source_model = build_source_model(config)
        for model in (self._latent_model, self._source_model):
            set_named_weights(model, weights)

    def build_from_batch(self, encoded: Arrays) -> np.ndarray:
        """Return the latents of clips of one length, from their `steps`, `embedding` and `attributes`."""
        steps = encoded["steps"]
        logits = self._source_model([steps.reshape(-1, steps.shape[-1]), encoded["embedding"]])[0].numpy()
        probabilities = expit(logits).reshape(*steps.shape[:2], -1)
        return np.asarray(self._latent_model([probabilities, encoded["embedding"], encoded["attributes"]]))

    def build_from_clips(self, clips: Sequence[Arrays]) -> np.ndarray:
        """Return the latents of the outputs of `FrozenEncoder`, which may differ in length."""
        lengths, latents = np.array([len(clip["steps"]) for clip in clips]), []
        for length in np.unique(lengths):
            group = [clips[index] for index in np.flatnonzero(lengths == length).tolist()]
            latents.append(self.build_from_batch({name: np.stack([clip[name] for clip in group]) for name in group[0]}))
        return np.concatenate(latents)[np.argsort(np.argsort(lengths, kind="stable"))]

    def simulate_from_captions(
        self, rng: np.random.Generator, mapped_captions: Arrays, rows: np.ndarray, attributes: np.ndarray
    ) -> np.ndarray:
        """Sample a latent for each caption in `rows`, with random time spans and a random row of `attributes`."""
        latents, positions = [], np.linspace(0, 1, SIMULATED_STEPS, dtype=np.float32)[:, None]
        for batch in np.array_split(rows, len(rows) // BATCH_SIZE + 1):
            embedding = draw_text_embeddings(rng, mapped_captions, batch)
            logits = self._source_model([np.zeros((1, self._source_model.inputs[0].shape[1])), embedding])[1].numpy()
            noise = LOGIT_NOISE_STD * rng.standard_normal(logits.shape, np.float32)
            peaks = sources.propagate_to_general(expit(logits + noise))
            start = rng.uniform(-1.0, 0.8, logits.shape).clip(0)[:, None].astype(np.float32)
            stop = start + rng.uniform(0.1, 2.0, logits.shape)[:, None].astype(np.float32)
            probabilities = peaks[:, None] * ((positions >= start) & (positions <= stop))
            latents.append(self._latent_model([probabilities, embedding, rng.choice(attributes, len(batch))]))
        return np.concatenate(latents)


def build_training_latents(
    builder: LatentBuilder,
    shards: Sequence[Arrays],
    scenes: Sequence[Arrays],
    pool: Arrays,
    mapped_captions: Arrays,
    caption_count: int,
) -> Arrays:
    """Return the `latents` of mixtures, scenes and `caption_count` captions, and the scenes' `attributes`.

    Args:
        shards: From `encode_mixtures`.
        scenes: From `encode_scenes`.
        pool: From `build_caption_pool`. Captions of rare sources are oversampled.
        mapped_captions: From `fit_text_to_audio`.
    """
    rng = np.random.default_rng(7)
    audio_latents = np.concatenate([*map(builder.build_from_batch, shards), builder.build_from_clips(scenes)])
    is_mentioned = pool["offsets"] > 0
    weights = 1 + (is_mentioned * RARE_SOURCE_COUNT / (is_mentioned.sum(axis=0) + 10)).max(axis=1)
    rows = rng.choice(len(is_mentioned), caption_count, p=weights / weights.sum())
    mixture_attributes = np.concatenate([shard["attributes"] for shard in shards if shard["steps"].shape[1] > 8])
    audible_attributes = mixture_attributes[mixture_attributes[:, 0] < MAX_SILENCE_PROBABILITY]
    caption_latents = builder.simulate_from_captions(rng, mapped_captions, rows, audible_attributes)
    return {
        "latents": np.concatenate([audio_latents, caption_latents]).astype(np.float16),
        "attributes": np.stack([scene["attributes"] for scene in scenes]),
    }
