"""Disk caches of each clip's network input: front-end features, or the latents of a frozen encoder.

A clip's file contains its variants: one for each segment of a long recording and for each augmentation of that segment.
The file is named after the audio's digest, in a directory named after the settings, so an entry is never stale.
"""

import hashlib
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

import audiocaption_tf
from audiocaption_tf.data.audio_augmentation import apply_spec_augment, augment_waveform
from audiocaption_tf.features.front_end import FrontEnd
from audiocaption_tf.files import write_atomically
from audiocaption_tf.runtime import audio
from audiocaption_tf.training.clips import TrainingClip
from audiocaption_tf.training.progress import track_progress

MAX_SEGMENT_SECONDS = 30


class CachedFeatures(NamedTuple):
    """The variants of one clip, of which the first is not augmented."""

    source: Path | np.ndarray  # features (variants, frames, width) or latents (variants, z), or their .npy file
    seconds: float = 0.0  # the duration of one variant's features; 0 for latents

    def load_variant(self, index: int) -> np.ndarray:
        """Return a float32 copy of the variant at `index`, modulo the variant count."""
        variants = self.load_variants()
        return np.array(variants[index % len(variants)], np.float32)

    def load_variants(self) -> np.ndarray:
        return np.asarray(np.load(self.source, mmap_mode="r") if isinstance(self.source, Path) else self.source)


class FeatureCache:
    """Stores the features of `front_end` under `directory`. `settings` are further parts of the cache key."""

    def __init__(self, directory: Path, front_end: FrontEnd, *settings: object) -> None:
        self.front_end = front_end
        key = repr((audiocaption_tf.__version__, type(front_end).__name__, *settings))
        self.directory = directory / hashlib.sha256(key.encode()).hexdigest()[:16]

    def cache_clips(self, clips: Sequence[TrainingClip]) -> list[CachedFeatures]:
        """Return the entry of each clip, and compute those that are missing."""
        return [self._cache_clip(clip) for clip in track_progress(clips, "features", "clip")]

    def _cache_clip(self, clip: TrainingClip) -> CachedFeatures:
        path, segment_count = self.directory / f"{clip.digest}.npy", self._count_segments(clip.seconds)
        if not path.is_file():
            rng, segments = np.random.default_rng(int(clip.digest, 16)), self._iter_segments(clip, segment_count)
            variants = [variant for segment in segments for variant in self._compute_variants(segment, rng)]
            with write_atomically(path) as partial_path:
                np.save(partial_path, np.stack(variants))
        return CachedFeatures(path, clip.seconds / segment_count)

    def _count_segments(self, seconds: float) -> int:
        return math.ceil(seconds / MAX_SEGMENT_SECONDS)

    def _iter_segments(self, clip: TrainingClip, segment_count: int) -> Iterator[np.ndarray]:
        """Yield `segment_count` segments of equal length, with only one of them in memory."""
        segment_samples = math.ceil(clip.seconds * self.front_end.sample_rate / segment_count)
        buffer, remaining_count = np.zeros(0, np.float32), segment_count
        for chunk in audio.iter_audio_chunks(clip.file, None, self.front_end.sample_rate):
            buffer = np.concatenate([buffer, chunk])
            while len(buffer) >= segment_samples and remaining_count > 1:
                yield buffer[:segment_samples]
                buffer, remaining_count = buffer[segment_samples:], remaining_count - 1
        yield np.pad(buffer[:segment_samples], (0, max(0, segment_samples - len(buffer))))

    def _compute_variants(self, samples: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        return [self.front_end.compute_features(samples).astype(np.float16)]


class LatentCache(FeatureCache):
    """Stores the latents of a frozen `encoder`.

    Args:
        variant_count: The number of variants of each segment. All but the first go through `augment_waveform`.
        spec_augment: Whether the features of the augmented variants are masked too.
    """

    def __init__(
        self, directory: Path, front_end: FrontEnd, encoder: keras.Model, variant_count: int, spec_augment: bool = False
    ) -> None:
        self.variant_count, self.spec_augment = variant_count, spec_augment
        settings = (type(self).__name__, compute_weights_digest(encoder), variant_count, spec_augment)
        super().__init__(directory, front_end, *settings)

        @tf.function(input_signature=[tf.TensorSpec(encoder.input["features"].shape)], autograph=False)
        def encode_batch(features: tf.Tensor) -> tf.Tensor:
            return encoder({"features": features, "mask": tf.ones_like(features[..., 0])})["latent"]

        self._encode_batch = encode_batch

    def _cache_clip(self, clip: TrainingClip) -> CachedFeatures:
        return super()._cache_clip(clip)._replace(seconds=0.0)

    def _compute_variants(self, samples: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        variants = [self._encode_variant(self.front_end.compute_features(samples), rng)]
        for _ in range(self.variant_count - 1):
            features = self.front_end.compute_features(augment_waveform(samples, self.front_end.sample_rate, rng))
            if self.spec_augment:
                features = apply_spec_augment(features, rng)
            variants.append(self._encode_variant(features, rng))
        return variants

    def _encode_variant(self, features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.asarray(self._encode_batch(features[None])[0])


def compute_weights_digest(model: keras.Model) -> str:
    return hashlib.sha256(b"".join(weight.tobytes() for weight in model.get_weights())).hexdigest()
