"""Readers of the data directory that docs/data.md describes, and the memory-mapped training recordings."""

import csv
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
from tqdm import tqdm

from audiocaption_tf.files import write_atomically

SAMPLE_RATE = 16000
ESC50_ORIGIN = "esc50"
TRAINING_FOLDS, VALIDATION_FOLD = ("1", "2", "3"), "4"
ESC50_DRAW_FRACTION = 0.28
ORIGIN_WEIGHTS = {
    "Tonejs/audio": 0.25,
    "seth814/Audio-Classification": 0.5,
    "ESchae/SimilarSoundSearch": 2.0,
    "dlzou/smh": 1.5,
    "justinklchan/audioset": 1.5,
}
IMPULSE_RESPONSE_SAMPLES = SAMPLE_RATE * 3 // 4


@dataclass(frozen=True)
class Recording:
    path: Path
    label: str  # in lower case; for ESC-50, the category
    origin: str  # `ESC50_ORIGIN`, a GitHub repository or a Debian package


def read_rows(path: Path, encoding: str = "utf-8") -> list[dict[str, str]]:
    """Return the rows of a CSV file, keyed by its header."""
    with path.open(encoding=encoding, newline="") as file:
        return list(csv.DictReader(file))


def write_rows(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, str]], encoding: str = "utf-8") -> None:
    """Atomically write a CSV file with the header `columns`."""
    with write_atomically(path) as partial_path, partial_path.open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def list_esc50_clips(data_directory: Path, *, validation: bool) -> list[Recording]:
    """Return the clips of `VALIDATION_FOLD` if `validation` is set, and otherwise those of `TRAINING_FOLDS`."""
    folds = (VALIDATION_FOLD,) if validation else TRAINING_FOLDS
    return [
        Recording(data_directory / "esc50" / row["file"], row["category"], ESC50_ORIGIN)
        for row in read_rows(data_directory / "esc50/index.csv")
        if row["fold"] in folds
    ]


def list_collection_clips(data_directory: Path) -> list[Recording]:
    """Return the clips of the sound collections in `sounds/`."""
    return [
        Recording(data_directory / "sounds" / row["file"], row["label"].lower(), row["origin_repo"])
        for row in read_rows(data_directory / "sounds/index.csv")
    ]


def read_references(data_directory: Path, table_name: str) -> dict[Path, list[str]]:
    """Return the human captions of each clip in the validation table `dev/<table_name>.csv`."""
    references = defaultdict(list)
    for row in read_rows(data_directory / f"dev/{table_name}.csv"):
        references[data_directory / "dev" / row["file"]].append(row["caption"])
    return references


def load_samples(path: Path) -> np.ndarray:
    """Return the float32 samples `(n,)` of a mono file at `SAMPLE_RATE`."""
    samples, sample_rate = soundfile.read(path, dtype="float32")
    if sample_rate != SAMPLE_RATE or samples.ndim != 1:
        raise ValueError(f"{path} has shape {samples.shape} at {sample_rate} Hz, expected mono at {SAMPLE_RATE} Hz")
    return np.asarray(samples)


def load_impulse_responses(data_directory: Path) -> list[np.ndarray]:
    """Return at most `IMPULSE_RESPONSE_SAMPLES` of each response in `rooms/`, starting at its peak."""
    responses = map(load_samples, sorted((data_directory / "rooms").glob("*.opus")))
    return [response[np.abs(response).argmax() :][:IMPULSE_RESPONSE_SAMPLES] for response in responses]


class AudioDataset:
    """The training recordings, decoded once into `work_directory`. `dataset[i]` is the samples of `recordings[i]`."""

    def __init__(self, data_directory: Path, work_directory: Path) -> None:
        self.recordings = list_esc50_clips(data_directory, validation=False) + list_collection_clips(data_directory)
        samples_path, offsets_path = work_directory / "samples.npy", work_directory / "ends.npy"
        if not offsets_path.exists():
            clips = [load_samples(recording.path).astype(np.float16) for recording in tqdm(self.recordings, "decoding")]
            np.save(samples_path, np.concatenate(clips))
            with write_atomically(offsets_path) as partial_path:
                np.save(partial_path, np.cumsum([0, *map(len, clips)]))
        self._samples, self._offsets = np.load(samples_path, mmap_mode="r"), np.load(offsets_path)
        self.impulse_responses = load_impulse_responses(data_directory)
        self.is_speech = np.array([recording.label.startswith("speech") for recording in self.recordings])
        self.is_esc50 = np.array([recording.origin == ESC50_ORIGIN for recording in self.recordings])
        self._cumulative_weights = np.cumsum(self._compute_weights())

    def __getitem__(self, index: int) -> np.ndarray:
        return np.asarray(self._samples[self._offsets[index] : self._offsets[index + 1]].astype(np.float32))

    def _compute_weights(self) -> np.ndarray:
        """Return each recording's sampling probability, which rises with its duration and its label's rarity."""
        groups = [recording.label or recording.origin for recording in self.recordings]
        group_sizes = Counter(groups)
        weights = np.array([ORIGIN_WEIGHTS.get(recording.origin, 1.0) for recording in self.recordings])
        weights *= np.maximum([group_sizes[group] for group in groups], 12) ** -0.45
        weights *= np.clip(np.diff(self._offsets) / SAMPLE_RATE, 0.5, 25) ** 0.7 * ~self.is_esc50
        esc50_weights = ESC50_DRAW_FRACTION * self.is_esc50 / self.is_esc50.sum()
        return np.asarray((1 - ESC50_DRAW_FRACTION) * weights / weights.sum() + esc50_weights)

    def draw_index(self, rng: np.random.Generator) -> int:
        """Return the index of a recording, by weighted sampling."""
        return int(np.searchsorted(self._cumulative_weights, rng.random() * self._cumulative_weights[-1]))

    def draw_speech_index(self, rng: np.random.Generator) -> int:
        """Return the index of a speech recording, by uniform sampling."""
        return int(rng.choice(np.flatnonzero(self.is_speech)))
