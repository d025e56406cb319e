"""The trained backbone and attribute branch, run once over the recordings and over mixtures of them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from tqdm import tqdm

from audiocaption_tf.features.logmel import LogMel
from audiocaption_tf.models import conv_encoder, temporal_encoder
from audiocaption_tf.models.config import PRESETS, ModelConfig
from audiocaption_tf.models.conv_encoder import STEP_FRAMES, STEP_SAMPLES
from audiocaption_tf.models.streaming_state import StateRegistry, downsample_mask
from audiocaption_tf.models.weights import set_named_weights
from recipe import attributes, mixtures, onset_mixtures, scenes, sources, synthesis
from recipe.dataset import AudioDataset
from recipe.weights import Arrays

TAG_COUNT = 521
BATCH_STEPS = 400
RECORDINGS_PER_CHUNK = 1000
CONFIG = replace(
    PRESETS["edge"],
    conv_ranks=(0, 24, 48, 48, 72, 72, 88, 112),
    sources=sources.NAMES,
    kinds=sources.KINDS,
    attributes=tuple(attributes.GROUPS.values()),
    max_specificity=150.0,
    budget_periods=(7.0, 13.0, 24.0, 45.0),
)


def build_student(config: ModelConfig, *, batch_norm: bool = False, with_attributes: bool = False) -> keras.Model:
    """Map `features` `(n, frames, bands)` and `mask` `(n, frames)` to `steps`, `embedding` and `tag_logits`.

    Args:
        batch_norm: Whether to add the batch normalization layers, which only training needs.
        with_attributes: Whether to add the attribute branch, and its probabilities as the output `attributes`.
    """
    features, mask = keras.Input((None, LogMel.feature_count), name="features"), keras.Input((None,), name="mask")
    registry = StateRegistry(features, whole_clip=True)
    steps = conv_encoder.build_backbone(features, registry, config, batch_norm=batch_norm)
    states = conv_encoder.accumulate_embedding(steps, downsample_mask(mask, STEP_FRAMES), registry)
    tags = layers.Dense(TAG_COUNT, bias_initializer=keras.initializers.Constant(-6), name="tags")
    outputs = {"steps": steps, "embedding": conv_encoder.compute_embedding(states, config), "tag_logits": tags(steps)}
    if with_attributes:
        states = temporal_encoder.accumulate_attributes(features, mask, registry)[0]
        logits = temporal_encoder.compute_attribute_logits(states, config)
        outputs["attributes"] = temporal_encoder.compute_attribute_probabilities(logits, config)
    return keras.Model({"features": features, "mask": mask}, outputs)


class FrozenEncoder:
    """Maps clips of samples to the outputs of `build_student`, in float16."""

    def __init__(self, config: ModelConfig, weights: Arrays) -> None:
        model, front_end = build_student(config, with_attributes=True), LogMel()
        set_named_weights(model, weights)

        def encode_batch(samples: tf.Tensor) -> dict[str, tf.Tensor]:
            features = front_end.call(tf.pad(samples, [[0, 0], [front_end.overlap_samples, 0]]))
            outputs = model({"features": features, "mask": tf.ones_like(features[..., 0])})
            return {name: tf.cast(output, tf.float16) for name, output in outputs.items()}

        self._encode = tf.function(encode_batch, input_signature=[tf.TensorSpec((None, None))], autograph=False)

    def __call__(self, clips: Sequence[np.ndarray]) -> list[Arrays]:
        """Return each clip's outputs. Clips are padded to complete blocks, and batched by length."""
        block_size = LogMel.block_frames * LogMel.hop_samples
        lengths = np.array([len(clip) + -len(clip) % block_size for clip in clips])
        results: dict[int, Arrays] = {}
        for length in np.unique(lengths):
            indices = np.flatnonzero(lengths == length)
            batch_count = min(len(indices), len(indices) * length // STEP_SAMPLES // BATCH_STEPS + 1)
            for batch in np.array_split(indices, batch_count):
                samples = np.stack([np.pad(clips[index], (0, length - len(clips[index]))) for index in batch.tolist()])
                outputs = {name: output.numpy() for name, output in self._encode(samples.astype(np.float32)).items()}
                for row, index in enumerate(batch.tolist()):
                    results[index] = {name: output[row] for name, output in outputs.items()}
        return [results[index] for index in range(len(clips))]


def encode_recordings(dataset: AudioDataset, encoder: FrozenEncoder) -> Arrays:
    """Return each recording's `embedding` and `step_count`, and the concatenated `tag_logits` of all steps."""
    outputs = []
    indices = np.arange(len(dataset.recordings))
    for chunk in tqdm(np.array_split(indices, len(indices) // RECORDINGS_PER_CHUNK + 1), "encoding recordings"):
        outputs += encoder([mixtures.scale_to_reference_level(dataset[index]) for index in chunk])
    return {
        "embedding": np.stack([output["embedding"] for output in outputs]),
        "step_count": np.array([len(output["steps"]) for output in outputs]),
        "tag_logits": np.concatenate([output["tag_logits"] for output in outputs]),
    }


def _measure_activity(layers: list[mixtures.MixtureLayer]) -> np.ndarray:
    """Return `(layers, steps)` from 0 to 1: whether each layer is near its own peak and not masked by the others."""
    power = np.array([np.square(layer.samples).reshape(-1, STEP_SAMPLES).mean(axis=1) for layer in layers]) + 1e-12
    power[:, 1:] = np.maximum(power[:, 1:], power[:, :-1])
    peak_ratio_db = 10 * np.log10(power / power.max(axis=1, keepdims=True))
    mixture_ratio_db = 10 * np.log10(power / np.maximum(power.sum(axis=0), power.max() * 0.1))
    return np.asarray(np.interp(np.minimum(peak_ratio_db, mixture_ratio_db), [-26, -16], [0, 1]))


def _encode_shard(
    rng: np.random.Generator,
    draw_mixture: Callable[[], mixtures.Mixture],
    encoder: FrozenEncoder,
    shape: tuple[int, int, int],
) -> Arrays:
    """Encode mixtures at random levels. `shape` is `(mixtures, layers, steps)`; unused layers have zero activity."""
    origin, clips = np.zeros(shape[:2], np.int32), []
    origin_steps, activity = np.zeros(shape, np.int16), np.zeros(shape, np.float16)
    for row in range(len(origin)):
        mixture = draw_mixture()
        clips.append(mixtures.apply_random_level(rng, mixture.samples))
        activity[row, : len(mixture.layers)] = _measure_activity(mixture.layers)
        for column, layer in enumerate(mixture.layers):
            key = layer.origin
            origin[row, column] = ~list(synthesis.SYNTHESIZERS).index(key) if isinstance(key, str) else key
            origin_steps[row, column] = layer.origin_steps
    outputs = encoder(clips)
    encoded = {name: np.stack([output[name] for output in outputs]) for name in ("steps", "embedding", "attributes")}
    return encoded | {"origin": origin, "origin_steps": origin_steps, "activity": activity}


def encode_mixtures(dataset: AudioDataset, encoder: FrozenEncoder, seed: int, mixture_count: int) -> Arrays:
    """Return a shard of `mixture_count` mixtures, whose length depends on `seed`.

    Returns:
        The encoder's `steps`, `embedding` and `attributes`; `activity` and `origin_steps` `(mixtures, layers, steps)`;
        and `origin` `(mixtures, layers)`: the index of a recording, or -1 minus the index of a synthesizer.
    """
    rng, step_count = np.random.default_rng([1, seed]), mixtures.get_step_count(seed)
    shape = (mixture_count, mixtures.MAX_LAYER_COUNT, step_count)
    return _encode_shard(rng, lambda: mixtures.draw_mixture(rng, dataset, step_count), encoder, shape)


def encode_onset_mixtures(dataset: AudioDataset, encoder: FrozenEncoder, seed: int, mixture_count: int) -> Arrays:
    """Return a shard of `mixture_count` onset mixtures, in the format of `encode_mixtures`."""
    rng = np.random.default_rng([2, seed])
    shape = (mixture_count, onset_mixtures.MAX_LAYER_COUNT, onset_mixtures.STEP_COUNT)
    return _encode_shard(rng, lambda: onset_mixtures.draw_onset_mixture(rng, dataset), encoder, shape)


def encode_scenes(dataset: AudioDataset, encoder: FrozenEncoder, scene_count: int) -> list[Arrays]:
    """Return the encoder's outputs for `scene_count` scenes, which cover every attribute, including silence."""
    rng = np.random.default_rng(6)
    return encoder([scenes.draw_scene(rng, dataset).samples for _ in range(scene_count)])
