"""Version 1 of the edge encoder, and the decoder's projection of its latent."""

import keras
from keras import KerasTensor, layers, ops

from audiocaption_tf.models import temporal_encoder
from audiocaption_tf.models.config import ModelConfig
from audiocaption_tf.models.conv_encoder import STEP_FRAMES, STEP_SECONDS
from audiocaption_tf.models.edge_v1 import conv_encoder, source_prior
from audiocaption_tf.models.edge_v1.slot_selection import SLOT_COUNT, SLOT_FLAGS, SlotSelector
from audiocaption_tf.models.streaming_state import StateRegistry, Tensors, compute_timestamps, downsample_mask

SLOT_UNITS = 64


def encode_block(features: KerasTensor, mask: KerasTensor, registry: StateRegistry, config: ModelConfig) -> Tensors:
    steps, step_mask = conv_encoder.build_backbone(features, registry, config), downsample_mask(mask, STEP_FRAMES)
    states = {"embedding": conv_encoder.accumulate_embedding(steps, features, step_mask, registry)}
    if config.sources:
        states["seconds"] = registry.accumulate_sum("seconds", ops.sum(step_mask, axis=1) * STEP_SECONDS)
        elapsed_seconds = ops.expand_dims(registry.inputs["seconds"], 1)
        timestamps = compute_timestamps(step_mask, STEP_SECONDS, elapsed_seconds)
        logits, attention = conv_encoder.compute_step_logits(steps, config)
        states["sources"] = conv_encoder.accumulate_sources(
            logits, attention, timestamps, step_mask, config.speech_source_count, registry
        )
        states |= temporal_encoder.accumulate_attributes(features, mask, registry, elapsed_seconds)[0]
    if config.tag_count:
        states["tags"] = source_prior.accumulate_tags(steps, step_mask, config, registry)
    return states


def pool_state(states: Tensors, config: ModelConfig) -> Tensors:
    """The latent is the embedding, then the attributes, then the slots."""
    embedding = states["embedding"] / (ops.mean(states["embedding"], axis=-1, keepdims=True) + 1e-9)
    embedding = layers.LayerNormalization(center=False, scale=False, name="embedding_norm")(embedding)
    if not config.sources:
        return {"latent": embedding}
    inputs = [states["sources"], temporal_encoder.compute_attribute_logits(states, config), states["seconds"]]
    if config.tag_count:
        mean_tags = states["tags"] * STEP_SECONDS / (states["seconds"] + 1e-6)
        inputs += [
            source_prior.compute_tag_prior(mean_tags, config),
            source_prior.compute_embedding_prior(embedding, config),
        ]
    group_sizes, has_priors = [len(group) for group in config.attributes], bool(config.tag_count)
    selector = SlotSelector(group_sizes, config.kinds, config.speech_source_count, has_priors, name="slot_selector")
    selection = selector(*inputs)
    latent = ops.concatenate([embedding, selection["flags"], layers.Flatten()(selection["slots"])], axis=-1)
    return {"latent": latent, "sources": selection["sources"], "confidence": selection["confidence"]}


def get_latent_size(config: ModelConfig) -> int:
    return (
        config.encoder_units + sum(map(len, config.attributes)) + SLOT_COUNT * (len(config.sources) + len(SLOT_FLAGS))
    )


def project_latent(latent: KerasTensor, config: ModelConfig) -> tuple[KerasTensor, KerasTensor]:
    """Return the input of the decoder's initial states, and a vector for each slot."""
    slot_offset = config.encoder_units + sum(map(len, config.attributes))
    slots = ops.reshape(latent[:, slot_offset:], (-1, SLOT_COUNT, len(config.sources) + len(SLOT_FLAGS)))
    initializer = keras.initializers.RandomNormal(stddev=0.5)
    slots = layers.Dense(SLOT_UNITS, use_bias=False, kernel_initializer=initializer, name="slot")(slots)
    return ops.concatenate([latent[:, :slot_offset], layers.Flatten()(slots)], axis=-1), slots
