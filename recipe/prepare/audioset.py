"""AudioSet's ontology, class list and clip labels."""

import csv
import shutil
from collections.abc import Container
from pathlib import Path

from recipe.dataset import read_rows
from recipe.prepare.download import GitRepository, download_file

BASE_URL = "https://storage.googleapis.com/us_audioset/youtube_corpus/v1/csv"
ONTOLOGY_REPOSITORY = "audioset/ontology"
CLASS_TABLE = "class_labels_indices.csv"
SEGMENT_TABLES = ("balanced_train_segments.csv", "unbalanced_train_segments.csv", "eval_segments.csv")


def download_table(name: str, cache_directory: Path) -> Path:
    return download_file(f"{BASE_URL}/{name}", cache_directory / name)


def read_class_names(cache_directory: Path) -> dict[str, str]:
    """Return the display name of each class id."""
    return {row["mid"]: row["display_name"] for row in read_rows(download_table(CLASS_TABLE, cache_directory))}


def read_class_ids(cache_directory: Path, youtube_ids: Container[str]) -> dict[str, list[str]]:
    """Return the class ids of each of `youtube_ids` that is in AudioSet."""
    class_ids: dict[str, list[str]] = {}
    for name in SEGMENT_TABLES:
        with download_table(name, cache_directory).open(encoding="utf-8") as file:
            lines = (line for line in file if line.partition(",")[0] in youtube_ids)
            class_ids |= {row[0]: row[3].split(",") for row in csv.reader(lines, skipinitialspace=True)}
    return class_ids


def prepare_audioset(cache_directory: Path, output_directory: Path) -> None:
    """Write the ontology and the class list to `text/`."""
    text_directory = output_directory / "text"
    text_directory.mkdir(parents=True, exist_ok=True)
    shutil.copy(GitRepository(ONTOLOGY_REPOSITORY, cache_directory).fetch_file("ontology.json"), text_directory)
    shutil.copy(download_table(CLASS_TABLE, cache_directory), text_directory)
