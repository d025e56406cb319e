"""The sound collections of the manifest."""

import hashlib
import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence, Set
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from audiocaption_tf.errors import AudioError
from recipe.dataset import SAMPLE_RATE, write_rows
from recipe.prepare.clips import load_clip, normalize_peak, write_flac
from recipe.prepare.download import GitRepository, download_debian_package
from recipe.prepare.labels import label_files
from recipe.prepare.manifest import SoundCollection

INDEX_COLUMNS = ("file", "seconds", "label", "licence", "origin_repo", "origin_path")
AUDIO_SUFFIX = re.compile(r"\.(flac|flv|m4a|mp3|mp4|ogg|wav)$", re.IGNORECASE)
DEBIAN_PREFIX = "debian:"
MIN_SAMPLES = SAMPLE_RATE // 5
MIN_PEAK_AMPLITUDE = 1e-3

logger = logging.getLogger(__name__)


class SelectedFile(NamedTuple):
    label: str
    collection: SoundCollection


def hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def select_files(
    collections: Sequence[SoundCollection], paths: Sequence[str], cache_directory: Path, excluded_ids: Set[str]
) -> dict[str, SelectedFile]:
    """Assign each of one repository's `paths` to the first of `collections` that matches it and is below its limit."""
    # Hash order is a reproducible shuffle, so that `max_files_per_label` samples every directory.
    audio_paths = sorted(filter(AUDIO_SUFFIX.search, paths), key=hash_text)
    selection: dict[str, SelectedFile] = {}
    for collection in collections:
        if not (matches := list(filter(collection.path_pattern.search, audio_paths))):
            raise ValueError(
                f"path_pattern {collection.path_pattern.pattern} matches no audio in {collection.repository}"
            )
        file_counts: Counter[str] = Counter()
        file_labels = label_files(collection, matches, cache_directory)
        for path, (label, recording_ids) in zip(matches, file_labels, strict=True):
            is_eligible = path not in selection and recording_ids.isdisjoint(excluded_ids)
            if is_eligible and file_counts[label] < collection.max_files_per_label:
                selection[path] = SelectedFile(label, collection)
                file_counts[label] += 1
    return selection


def download_files(
    origin: str, collections: Sequence[SoundCollection], cache_directory: Path, excluded_ids: Set[str]
) -> tuple[Path, dict[str, SelectedFile]]:
    """Return the local directory of the repository or package `origin`, and the selected files in it."""
    if origin.startswith(DEBIAN_PREFIX):
        directory = download_debian_package(origin.removeprefix(DEBIAN_PREFIX), cache_directory)
        paths = [path.relative_to(directory).as_posix() for path in directory.rglob("*")]
        return directory, select_files(collections, paths, cache_directory, excluded_ids)
    repository = GitRepository(origin, cache_directory)
    selection = select_files(collections, repository.list_files(), cache_directory, excluded_ids)
    repository.fetch_files(selection)
    return repository.directory, selection


def convert_files(
    origin: str, source_directory: Path, selection: dict[str, SelectedFile], sounds_directory: Path
) -> Iterator[dict[str, str]]:
    """Write a clip and yield its index row for each file, except damaged, silent, short and duplicate files."""
    digests = set()
    for path, (label, collection) in tqdm(selection.items(), origin):
        try:
            samples = np.trim_zeros(load_clip(source_directory / path, collection.max_seconds), "b")
        except AudioError as error:
            logger.warning("skipping %s", error)
            continue
        digest = hashlib.sha256(samples.tobytes()).digest()
        if len(samples) < MIN_SAMPLES or np.abs(samples).max() < MIN_PEAK_AMPLITUDE or digest in digests:
            continue
        digests.add(digest)
        name = hash_text(f"{origin}:{path}")
        file = f"{name[0]}/{name}.flac"
        write_flac(sounds_directory / file, normalize_peak(samples))
        values = (file, f"{len(samples) / SAMPLE_RATE:.2f}", label, collection.license, origin, path)
        yield dict(zip(INDEX_COLUMNS, values, strict=True))


def prepare_sounds(
    cache_directory: Path, output_directory: Path, collections: Sequence[SoundCollection], excluded_ids: Set[str]
) -> None:
    """Write `collections` to `sounds/`, except files whose Freesound or YouTube id is in `excluded_ids`."""
    rows: list[dict[str, str]] = []
    for origin in dict.fromkeys(collection.repository for collection in collections):
        origin_collections = [collection for collection in collections if collection.repository == origin]
        source_directory, selection = download_files(origin, origin_collections, cache_directory, excluded_ids)
        rows += convert_files(origin, source_directory, selection, output_directory / "sounds")
    write_rows(output_directory / "sounds/index.csv", INDEX_COLUMNS, rows)
