"""The encoders, which map features to the latent z for a whole clip or block by block."""

import math
from dataclasses import asdict

import keras
import numpy as np
from keras import KerasTensor, layers, ops

from audiocaption_tf.features.logmel import LogMel
from audiocaption_tf.models import conv_encoder, source_head, temporal_encoder
from audiocaption_tf.models.config import ModelConfig
from audiocaption_tf.models.conv_encoder import STEP_FRAMES, STEP_SECONDS
from audiocaption_tf.models.edge_v1 import encoder as edge_v1
from audiocaption_tf.models.label_head import LAYER_NAME, LabelHead
from audiocaption_tf.models.recurrent import apply_streaming_lstm
from audiocaption_tf.models.streaming_state import StateRegistry, Tensors, Zeros, compute_timestamps, downsample_mask

PAPER_STRIDE = 4


def build_encoder(config: ModelConfig, *, block_count: int | None = None) -> keras.Model:
    """Map `features` `(batch, n, feature_count)` and `mask` `(batch, n)` to a dict with `latent` `(batch, z)`.

    A clip is a whole number of blocks, and `mask` is 1.0 on its frames and 0.0 on the batch's padding. An encoder
    with sources also gives `sources` `(batch, K)` and `confidence` `(batch, 1)`. It consists of two sub-models:

    - `listen`: maps `features`, `mask` and the states to the new states. The initial states are zeros.
    - `summary`: maps the states that it names in its `input` to the encoder's outputs.

    `block_count` fixes the shapes at that many blocks of one clip, for export. The weights are the same.
    """
    front_end = config.build_front_end()
    batch_size, frame_count = (1, block_count * front_end.block_frames) if block_count else (None, None)

    def create_inputs() -> Tensors:
        return {
            "features": keras.Input((frame_count, front_end.feature_count), batch_size, name="features"),
            "mask": keras.Input((frame_count,), batch_size, name="mask"),
        }

    if config.preset == "paper":
        encode_block, pool_state = _encode_paper_block, _pool_paper_state
    elif config.edge_version == 1:
        encode_block, pool_state = edge_v1.encode_block, edge_v1.pool_state
    else:
        encode_block, pool_state = _encode_edge_block, _pool_edge_state
    block = create_inputs()
    registry = StateRegistry(block["features"])
    pooled = encode_block(block["features"], block["mask"], registry, config)
    block_encoder = keras.Model(block | registry.inputs, registry.outputs, name="listen")
    pooled = {name: keras.Input(state.shape[1:], batch_size, name=name) for name, state in pooled.items()}
    pooling = keras.Model(pooled, pool_state(pooled, config), name="summary")

    clip = create_inputs()
    states = block_encoder(
        clip | {name: Zeros(state.shape[1:])(clip["features"]) for name, state in registry.inputs.items()}
    )
    return keras.Model(clip, pooling({name: states[name] for name in pooled}), name="encoder")


def get_fingerprint(encoder: keras.Model) -> np.ndarray:
    """Return weights that identify an edge encoder's backbone, for the files that depend on its step vectors."""
    return np.concatenate(encoder.get_layer("listen").get_layer("output_norm").get_weights()).astype(np.float16)


def _encode_paper_block(
    features: KerasTensor, mask: KerasTensor, registry: StateRegistry, config: ModelConfig
) -> Tensors:
    """The paper gives no size for its encoder. This one is an LSTM over groups of four frames."""
    units, step_mask = config.encoder_units, downsample_mask(mask, PAPER_STRIDE)
    groups = layers.Conv1D(units, PAPER_STRIDE, PAPER_STRIDE, activation="relu", name="encoder_input")(features)
    outputs = apply_streaming_lstm(groups, registry, units, "encoder_lstm")
    return {
        "output_total": registry.accumulate_sum("output_total", ops.sum(outputs * step_mask, axis=1)),
        "peak": registry.accumulate_max("peak", ops.max(ops.relu(outputs) * step_mask, axis=1)),
        "steps": registry.accumulate_sum("steps", ops.sum(step_mask, axis=1)),
    }


def _pool_paper_state(states: Tensors, config: ModelConfig) -> Tensors:
    pooled = ops.concatenate([states["output_total"] / ops.maximum(states["steps"], 1.0), states["peak"]], axis=-1)
    return {"latent": layers.LayerNormalization(name="latent")(layers.Dense(config.encoder_units, name="pool")(pooled))}


def _encode_edge_block(
    features: KerasTensor, mask: KerasTensor, registry: StateRegistry, config: ModelConfig
) -> Tensors:
    steps, step_mask = conv_encoder.build_backbone(features, registry, config), downsample_mask(mask, STEP_FRAMES)
    states = conv_encoder.accumulate_embedding(steps, step_mask, registry)
    if config.sources:
        # The event detector reads the last block's step vectors from this state.
        registry.prepend_context("window_steps", steps, LogMel.block_frames // STEP_FRAMES)
        states["seconds"] = registry.accumulate_sum("seconds", ops.sum(step_mask, axis=1) * STEP_SECONDS)
        elapsed_seconds = ops.expand_dims(registry.inputs["seconds"], 1)
        probabilities = ops.sigmoid(source_head.compute_step_logits(steps, config)) * step_mask
        timestamps = compute_timestamps(step_mask, STEP_SECONDS, elapsed_seconds)
        states |= source_head.accumulate_sources(probabilities, timestamps, registry)
        states |= temporal_encoder.accumulate_attributes(features, mask, registry, elapsed_seconds)[0]
    return states


def _pool_edge_state(states: Tensors, config: ModelConfig) -> Tensors:
    """With sources, the latent has the layout of `LatentLayout`. Without, it is the scaled embedding."""
    embedding = conv_encoder.compute_embedding(states, config)
    if not config.sources:
        return {"latent": embedding * math.sqrt(config.encoder_units), "embedding": embedding}
    logits = temporal_encoder.compute_attribute_logits(states, config)
    attributes = temporal_encoder.compute_attribute_probabilities(logits, config)
    outputs = assemble_latent(embedding, attributes, states["source_moments"], states["seconds"], config)
    return dict(LabelHead(asdict(config), name=LAYER_NAME)(outputs)) if config.labels else outputs


def assemble_latent(
    embedding: KerasTensor, attributes: KerasTensor, moments: KerasTensor, seconds: KerasTensor, config: ModelConfig
) -> Tensors:
    """Return the outputs of an edge encoder with sources. `moments` are those of `accumulate_sources`."""
    silence, embedding_logits = attributes[:, :1], source_head.compute_embedding_logits(embedding, config)
    probabilities = source_head.compute_clip_probabilities(embedding_logits, moments) * (1.0 - silence)
    sources = source_head.SourceSlots(config.kinds, name="source_slots")(probabilities, moments, seconds)
    scaled_embedding = embedding * math.sqrt(config.encoder_units)
    parts = [scaled_embedding, attributes, source_head.compute_log_seconds(seconds), layers.Flatten()(sources["slots"])]
    return {
        "latent": ops.concatenate(parts, axis=-1),
        "embedding": embedding,
        "sources": sources["scores"],
        "confidence": ops.maximum(source_head.compute_confidence(sources["scores"]), silence),
    }
