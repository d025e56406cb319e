"""Five synthetic sound classes with invented names, and writers for the two layouts of training data."""

import csv
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from test_support.audio_files import write_audio

SAMPLE_RATE = 16000
CLASS_NAMES = ("zorble", "quindle", "frabjet", "plinth", "wumple")


def synthesize_recording(name: str, rng: np.random.Generator, seconds: float | None = None) -> np.ndarray:
    """Return samples of the class `name`, with a random pitch, tempo, level and noise, and by default 2 to 5 s long."""
    time = np.arange(round((seconds or rng.uniform(2, 5)) * SAMPLE_RATE)) / SAMPLE_RATE
    pitch, tempo = np.exp(rng.uniform(-0.2, 0.2, 2))
    position, noise = time * tempo + rng.random(), rng.normal(size=len(time))

    def compute_phase(frequency_hz: np.ndarray) -> np.ndarray:
        return np.asarray(2 * np.pi * np.cumsum(frequency_hz) * pitch / SAMPLE_RATE)

    generators: dict[str, Callable[[], np.ndarray]] = {
        "zorble": lambda: np.sin(compute_phase(900 + 300 * np.sin(2 * np.pi * 7 * position))),
        "quindle": lambda: (
            np.sin(compute_phase(500 * 1.26 ** np.floor(8 * position % 6))) * np.exp(-4 * (8 * position % 1))
        ),
        "frabjet": lambda: np.sign(np.sin(compute_phase(np.full_like(time, 140)))) * (5 * position % 1 < 0.5) * 0.5,
        "plinth": lambda: (
            np.sin(compute_phase(3500 * np.exp(-3 * (2 * position % 1)))) * np.exp(-2 * (2 * position % 1))
        ),
        "wumple": lambda: (
            (np.sin(compute_phase(np.full_like(time, 220))) + 0.3 * noise) * np.sin(np.pi * 3 * position) ** 4
        ),
    }
    return np.asarray((generators[name]() + noise * 10 ** rng.uniform(-3, -1.3)) * 10 ** rng.uniform(-1.5, -0.5))


def write_recordings(directory: Path, count: int, seed: int) -> list[tuple[Path, str]]:
    """Write `count` recordings of each class. Return each file with its class name."""
    rng = np.random.default_rng(seed)
    directory.mkdir(parents=True, exist_ok=True)
    return [
        (write_audio(directory / f"{name}-{index}.wav", synthesize_recording(name, rng), SAMPLE_RATE), name)
        for name in CLASS_NAMES
        for index in range(count)
    ]


def write_table(path: Path, rows: Iterable[tuple[Path, str]]) -> Path:
    """Write a caption table from pairs of a file and its caption, and return `path`."""
    with path.open("w", newline="", encoding="utf-8") as table:
        csv.writer(table).writerows([("file", "caption"), *rows])
    return path


def write_class_directories(directory: Path, rows: Iterable[tuple[Path, str]]) -> Path:
    """Copy each file into the subdirectory of its label, and return `directory`."""
    for file, label in rows:
        (directory / label).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, directory / label)
    return directory
