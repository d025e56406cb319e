"""Samples the negatives: the encoder's outputs for sounds that a label must not match in fine-tuning."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tqdm import tqdm

from audiocaption_tf.data.audio_augmentation import augment_waveform
from audiocaption_tf.training.run import Run
from audiocaption_tf.training.step_encoder import StepEncoder
from audiocaption_tf.training.synthetic import synthesize_sound
from recipe.dataset import SAMPLE_RATE, list_collection_clips, list_esc50_clips, load_samples
from recipe.weights import Arrays

STEPS_PER_CLIP = 3
MAX_SAMPLES = 6 * SAMPLE_RATE
ESC50_FRACTION, SYNTHETIC_FRACTION, AUGMENTED_FRACTION = 0.3, 0.05, 0.3
# `benchmarks.fine_tuning` uses the sounds of these collections as new classes.
EXCLUDED_ORIGINS = ("marc-moreaux/kitchen20", "seth814/Audio-Classification")


def _iter_clips(data_directory: Path, clip_count: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield excerpts of training recordings, with rare labels oversampled, and synthetic sounds."""
    collection_clips = [clip for clip in list_collection_clips(data_directory) if clip.origin not in EXCLUDED_ORIGINS]
    esc50_clips = list_esc50_clips(data_directory, validation=False)
    _, inverse, counts = np.unique([clip.label for clip in collection_clips], return_inverse=True, return_counts=True)
    weights = np.maximum(counts[inverse], 20) ** -0.5
    esc50_probabilities = [ESC50_FRACTION / len(esc50_clips)] * len(esc50_clips)
    probabilities = np.r_[weights / weights.sum() * (1 - ESC50_FRACTION), esc50_probabilities]
    paths = [clip.path for clip in collection_clips + esc50_clips]
    for index in tqdm(rng.choice(len(paths), min(clip_count, len(paths)), False, probabilities), "negatives"):
        is_synthetic = rng.random() < SYNTHETIC_FRACTION
        samples = synthesize_sound(SAMPLE_RATE, rng) if is_synthetic else load_samples(paths[index])
        samples = samples[rng.integers(max(1, len(samples) - MAX_SAMPLES)) :][:MAX_SAMPLES]
        yield augment_waveform(samples, SAMPLE_RATE, rng) if rng.random() < AUGMENTED_FRACTION else samples


def sample_negatives(run: Run, data_directory: Path, clip_count: int) -> Arrays:
    """Encode at most `clip_count` clips with the encoder of `run`, and return the fields of `bundle.Negatives`."""
    rng, encoder, front_end = np.random.default_rng(0), StepEncoder(run.encoder), run.config.build_front_end()
    embeddings, steps = [], []
    for samples in _iter_clips(data_directory, clip_count, rng):
        latent, clip_steps = encoder.encode(front_end.compute_features(samples))
        embeddings.append(latent[run.config.latent_layout.embedding])
        steps.append(rng.choice(clip_steps, STEPS_PER_CLIP, replace=len(clip_steps) < STEPS_PER_CLIP))
    return {"embeddings": np.stack(embeddings), "steps": np.concatenate(steps)}
