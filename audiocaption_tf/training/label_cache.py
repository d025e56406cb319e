"""The disk cache of labeled recordings: a latent and some step vectors for each short segment."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np

from audiocaption_tf.data.labels import BACKGROUND
from audiocaption_tf.features.logmel import convert_to_power
from audiocaption_tf.models.config import ModelConfig
from audiocaption_tf.training.cache import LatentCache
from audiocaption_tf.training.clips import TrainingClip
from audiocaption_tf.training.step_encoder import StepEncoder

MAX_UNSEGMENTED_SECONDS = 10.5
SEGMENT_SECONDS = 5  # approximately
STEPS_PER_SEGMENT = 6
MAX_LABEL_VARIANTS = 4  # for each segment
MIN_STEP_POWER_RATIO, MIN_SEGMENT_POWER_RATIO = 10**-1.2, 10**-2.0  # to the peak power; anything lower is inactive


class EncodedRecording(NamedTuple):
    """A labeled recording. Variant 0 of each segment is not augmented."""

    latents: np.ndarray  # (segments, variants, z)
    steps: np.ndarray  # (segments, variants, STEPS_PER_SEGMENT, step_units), drawn from the active steps


class LabelCache(LatentCache):
    """Stores each variant as one row: its peak power, its step vectors and its latent."""

    def __init__(
        self, directory: Path, encoder: keras.Model, config: ModelConfig, variant_count: int, spec_augment: bool
    ) -> None:
        super().__init__(directory, config.build_front_end(), encoder, variant_count, spec_augment)
        self._step_encoder, self._step_units = StepEncoder(encoder), config.step_units

    def encode_recordings(self, clips: Sequence[TrainingClip]) -> list[EncodedRecording]:
        """Return each clip's segments. Inactive segments are dropped, except from a `background` clip."""
        recordings = []
        for clip, features in zip(clips, self.cache_clips(clips), strict=True):
            rows = np.array(features.load_variants())
            rows = rows.reshape(-1, self.variant_count, rows.shape[-1])
            if clip.label != BACKGROUND:
                peak_powers = rows[:, 0, 0]
                rows = rows[peak_powers >= MIN_SEGMENT_POWER_RATIO * peak_powers.max()]
            steps, latents = np.split(rows[..., 1:], [STEPS_PER_SEGMENT * self._step_units], axis=-1)
            recordings.append(EncodedRecording(latents, steps.reshape(*rows.shape[:2], STEPS_PER_SEGMENT, -1)))
        return recordings

    def _count_segments(self, seconds: float) -> int:
        return round(seconds / SEGMENT_SECONDS) if seconds > MAX_UNSEGMENTED_SECONDS else 1

    def _encode_variant(self, features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        latent, steps = self._step_encoder.encode(features)
        step_powers = np.asarray(convert_to_power(features)).sum(axis=-1).reshape(len(steps), -1).max(axis=-1)
        active_indices = np.flatnonzero(step_powers >= MIN_STEP_POWER_RATIO * step_powers.max())
        selected_steps = steps[np.resize(rng.permutation(active_indices), STEPS_PER_SEGMENT)]
        return np.concatenate([step_powers.max(keepdims=True), selected_steps.ravel(), latent])
