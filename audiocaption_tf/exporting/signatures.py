"""The signatures `listen`, `encode`, `describe` and `detect`, as one float TFLite model."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from audiocaption_tf.exporting.conversion import convert_signatures
from audiocaption_tf.exporting.detokenizer import ByteTable
from audiocaption_tf.exporting.endpoint import EndpointDetector, EndpointState, Thresholds
from audiocaption_tf.exporting.event_head import build_event_head, read_event_metadata
from audiocaption_tf.exporting.events import EventState, detect_events, get_state_shapes
from audiocaption_tf.exporting.quantization import FLOAT_SCOPE
from audiocaption_tf.models.decoder import build_decoder
from audiocaption_tf.models.encoder import build_encoder
from audiocaption_tf.models.label_head import get_label_head
from audiocaption_tf.models.tensor_ops import select
from audiocaption_tf.models.weights import get_named_weights, set_named_weights
from audiocaption_tf.runtime.model import BUNDLED_DIRECTORY
from audiocaption_tf.training.run import Run

type Tensors = dict[str, tf.Tensor]

ENCODE_BLOCK_COUNT = 4  # with more, the activations outgrow the CPU's cache
CONTEXT_PREFIXES = ("overlap", "conv_", "temporal_")  # of the states that the next step vectors depend on


class Signatures:
    """A run's networks at fixed shapes, from raw samples to text. docs/tflite.md describes the tensors.

    The state is one vector: the end of the last block, the encoder's states, then the endpoint detector's state.
    """

    def __init__(
        self, run: Run, thresholds: Thresholds | None = None, bundle_directory: Path = BUNDLED_DIRECTORY
    ) -> None:
        self.run, config = run, run.config
        self.front_end = config.build_front_end()
        self._endpoint = EndpointDetector(self.front_end.sample_rate, self.front_end.block_size, thresholds)
        self._models: list[keras.Model] = []
        self._encoder = self._copy_weights(run.encoder, build_encoder(config, block_count=1))
        self._multi_block_encoder = None
        if config.preset == "edge" and config.edge_version == 2:
            encoder = build_encoder(config, block_count=ENCODE_BLOCK_COUNT)
            self._multi_block_encoder = self._copy_weights(run.encoder, encoder.get_layer("listen"))

        def copy_decoder(source: keras.Model) -> keras.Model:
            return self._copy_weights(source, build_decoder(config, len(run.vocabulary), streaming=True))

        fallback = run.fallback and run.fallback._replace(decoder=copy_decoder(run.fallback.decoder))
        self._streaming_run = replace(run, decoder=copy_decoder(run.decoder), fallback=fallback)

        encoder_states = self._encoder.get_layer("listen").output
        self._encoder_shapes = {name: tuple(state.shape) for name, state in encoder_states.items()}
        self._shapes = {"overlap": (self.front_end.overlap_samples,)} | self._encoder_shapes
        self._shapes |= self._endpoint.state_shapes
        self._event_shapes = get_state_shapes(len(config.source_names))
        self.metadata: dict[str, Any] = {
            "sample_rate": self.front_end.sample_rate,
            "block_size": self.front_end.block_size,
            "state_size": _count_values(self._shapes.values()),
        }
        if self._multi_block_encoder:
            self.metadata["encode_size"] = ENCODE_BLOCK_COUNT * self.front_end.block_size
        self.event_head = None
        if "window_steps" in self._shapes:
            self.event_head = build_event_head(config, self._encoder, bundle_directory)
            self._models.append(self.event_head)
            self.metadata["detector_state_size"] = _count_values(self._event_shapes.values())
            self.metadata |= read_event_metadata(config, run.language, bundle_directory)

    def listen(self, audio: tf.Tensor, state: tf.Tensor) -> Tensors:
        """Encode one block, and find where sounds start and end."""
        states = _unpack_states(state, self._shapes)
        with tf.name_scope(FLOAT_SCOPE):
            decision = self._endpoint(audio, EndpointState(*(states[name] for name in EndpointState._fields)))
        reset_before, reset_after, excludes_block = (
            tf.reshape(flag, [1]) for flag in (decision.reset_before, decision.reset_after, decision.excludes_block)
        )
        previous = _pack_states(states[name] for name in self._encoder_shapes)
        states |= _unpack_states(previous * (1 - reset_before), self._encoder_shapes)
        states = self._encode_audio(self._encoder.get_layer("listen"), audio, states)
        current = _pack_states(states[name] for name in self._encoder_shapes)
        return {
            "state": _pack_states([states["overlap"], select(excludes_block, previous, current), *decision.state]),
            "stream_state": _pack_states([states["overlap"], current * (1 - reset_after), *decision.stream_state]),
            "event": tf.cast(tf.reshape(decision.event, [1]), tf.int32),
            "span": tf.reshape(decision.span, [2]),
        }

    def encode(self, audio: tf.Tensor, state: tf.Tensor) -> Tensors:
        """Encode `ENCODE_BLOCK_COUNT` blocks of a whole clip. The endpoint detector's state passes unchanged."""
        states = self._encode_audio(self._multi_block_encoder, audio, _unpack_states(state, self._shapes))
        return {"state": _pack_states(states[name] for name in self._shapes)}

    def describe(self, state: tf.Tensor, specificity: tf.Tensor) -> Tensors:
        """Decode a caption of the audio in `state`."""
        run, states = self._streaming_run, _unpack_states(state, self._shapes)
        pooling = self._encoder.get_layer("summary")
        encoded = pooling({name: states[name] for name in pooling.input})
        if run.config.labels:
            label_head = get_label_head(self._encoder)
            encoded = label_head.add_onset_label(encoded, states["window_steps"][0], states["seconds"])
        decoded = run.decode(encoded["latent"], resolve_specificity(run, specificity))
        words = tf.reshape(decoded.words, [run.config.max_words])
        text, length = ByteTable(run.vocabulary, run.language).detokenize(words)
        return {
            "text": text,
            "length": length,
            "specificity": tf.reshape(decoded.specificity, [1]),
            "confidence": tf.reshape(run.compute_confidence(encoded, decoded), [1]),
            # With no sources this is a zero, computed because some runtimes reject a constant output.
            "sources": encoded["sources"][0] if run.config.sources else tf.minimum(decoded.specificity, 0.0),
        } | ({"embedding": encoded["embedding"][0]} if run.config.sources and "embedding" in encoded else {})

    def detect(
        self, state: tf.Tensor, detector_state: tf.Tensor, thresholds: tf.Tensor, cooldown: tf.Tensor
    ) -> Tensors:
        """Detect events in the block that `listen` has just encoded.

        The output `state` always keeps the convolution context, and keeps the pooled audio only for a pending start.
        """
        assert self.event_head
        steps = _unpack_states(state, self._shapes)["window_steps"][0]
        probabilities = tf.sigmoid(self.event_head(steps))
        if self.run.config.labels:
            probabilities = get_label_head(self._encoder).score_steps(steps, probabilities)
        event_state = EventState(**_unpack_states(detector_state, self._event_shapes))
        default_thresholds = np.array(self.metadata["thresholds"], np.float32)
        decision = detect_events(probabilities, event_state, thresholds, default_thresholds, cooldown)
        # Slices, because a mask would add a constant as large as the state to the file.
        parts, start = [], 0
        for is_context, names in groupby(self._shapes, lambda name: name.startswith(CONTEXT_PREFIXES)):
            end = start + _count_values(self._shapes[name] for name in names)
            parts.append(state[start:end] if is_context else state[start:end] * decision.keeps_audio)
            start = end
        return {
            "state": tf.concat(parts, axis=0),
            "detector_state": _pack_states(decision.state),
            "event": tf.cast(decision.event, tf.int32),
            "score": decision.score,
            "age": decision.age,
        }

    def convert(self) -> bytes:
        """Return the float flatbuffer."""
        metadata, state = self.metadata, {"state": self.metadata["state_size"]}
        input_sizes = {"listen": {"audio": metadata["block_size"]} | state, "describe": state | {"specificity": 1}}
        if self._multi_block_encoder:
            input_sizes["encode"] = {"audio": metadata["encode_size"]} | state
        if self.event_head:
            sizes = {"detector_state": metadata["detector_state_size"], "thresholds": len(metadata["thresholds"])}
            input_sizes["detect"] = state | sizes | {"cooldown": 1}
        signatures = {
            getattr(self, signature): [tf.TensorSpec([size], name=name) for name, size in sizes.items()]
            for signature, sizes in input_sizes.items()
        }
        return convert_signatures(signatures, self._models)

    def _copy_weights(self, source: keras.Model, target: keras.Model) -> keras.Model:
        """Give `target` the weights of `source`, add it to the exported models, and return it."""
        set_named_weights(target, get_named_weights(source))
        self._models.append(target)
        return target

    def _encode_audio(self, encoder: keras.Model, audio: tf.Tensor, states: Tensors) -> Tensors:
        """Return `states` after the front end and `encoder`, a `listen` sub-model, have processed `audio`."""
        with tf.name_scope(FLOAT_SCOPE):
            features = self.front_end.call(tf.concat([states["overlap"], audio], axis=0)[None])
        inputs = {name: states[name] for name in self._encoder_shapes}
        outputs: Tensors = encoder(inputs | {"features": features, "mask": tf.ones(features.shape[:2])})
        return states | outputs | {"overlap": audio[-self.front_end.overlap_samples :]}


def resolve_specificity(run: Run, specificity: tf.Tensor) -> tf.Tensor:
    """Return the decoder's c in nats for a caller's `specificity`, in which 0 or less means `auto`."""
    auto = 0.0 if run.config.condition_dropout_rate else run.levels["normal"]
    maximum = 0.0 if run.config.condition_dropout_rate == 1 else run.config.max_specificity
    return tf.minimum(tf.where(specificity > 0, specificity, auto), maximum)


def _count_values(shapes: Iterable[Sequence[int]]) -> int:
    return sum(map(math.prod, shapes))


def _pack_states(states: Iterable[tf.Tensor]) -> tf.Tensor:
    return tf.concat([tf.reshape(state, [-1]) for state in states], axis=0)


def _unpack_states(state: tf.Tensor, shapes: Mapping[str, Sequence[int]]) -> Tensors:
    """Invert `_pack_states` with slices, because XNNPACK does not delegate a split."""
    states, start = {}, 0
    for name, shape in shapes.items():
        states[name] = tf.reshape(state[start : start + math.prod(shape)], shape)
        start += math.prod(shape)
    return states
