"""Impulse responses of rooms and outdoor spaces."""

import re
from pathlib import Path

import numpy as np
import soundfile
from tqdm import tqdm

from audiocaption_tf.runtime.audio import load_audio
from recipe.dataset import SAMPLE_RATE
from recipe.prepare.clips import normalize_peak
from recipe.prepare.download import GitRepository

REPOSITORY = "itsmusician/IR-Library"
PATH_PATTERN = re.compile(r"(Rooms|Outdoors)/.*\.wav")
RESPONSE_SAMPLES = SAMPLE_RATE * 3 // 2


def prepare_impulse_responses(cache_directory: Path, output_directory: Path) -> None:
    """Write each response to `rooms/`: at most `RESPONSE_SAMPLES`, starting at its peak."""
    repository = GitRepository(REPOSITORY, cache_directory)
    paths = list(filter(PATH_PATTERN.fullmatch, repository.list_files()))
    repository.fetch_files(paths)
    (output_directory / "rooms").mkdir(parents=True, exist_ok=True)
    for index, path in enumerate(tqdm(paths, REPOSITORY)):
        samples = load_audio(repository.directory / path, SAMPLE_RATE)
        response = normalize_peak(samples[np.abs(samples).argmax() :][:RESPONSE_SAMPLES])
        output_path = output_directory / f"rooms/{index:03}.opus"
        soundfile.write(output_path, response, SAMPLE_RATE, "OPUS", format="OGG", compression_level=0.5)
