"""Reading and writing mono clips at the recipe's sample rate."""

from pathlib import Path

import numpy as np
import soundfile

from audiocaption_tf.runtime.audio import iter_audio_chunks
from recipe.dataset import SAMPLE_RATE

PEAK_AMPLITUDE = 0.89  # -1 dBFS


def load_clip(path: Path, max_seconds: float) -> np.ndarray:
    """Decode the first `max_seconds` of `path`."""
    max_samples, sample_count, chunks = round(max_seconds * SAMPLE_RATE), 0, []
    for chunk in iter_audio_chunks(path, None, SAMPLE_RATE):
        chunks.append(chunk)
        sample_count += len(chunk)
        if sample_count >= max_samples:
            break
    return np.concatenate(chunks)[:max_samples]


def normalize_peak(samples: np.ndarray) -> np.ndarray:
    normalized: np.ndarray = samples * (PEAK_AMPLITUDE / float(np.abs(samples).max()))
    return normalized


def write_flac(path: Path, samples: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.clip(samples, -1, 1), SAMPLE_RATE, "PCM_16")
