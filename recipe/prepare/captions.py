"""The caption tables of AudioCaps and Clotho, without audio."""

from collections.abc import Container
from pathlib import Path

from recipe.dataset import read_rows, write_rows
from recipe.prepare.audioset import read_class_ids
from recipe.prepare.download import GitRepository, download_file

AUDIOCAPS_TABLES = {
    "audiocaps_train.csv": ("cdjkim/audiocaps", "dataset/train.csv"),
    "audiocaps_val.csv": ("cdjkim/audiocaps", "dataset/val.csv"),
    "audiocaps_val_ja.csv": ("sarulab-speech/ml-audiocaps", "captions/ja/val.csv"),
}
AUDIOCAPS_COLUMNS = ("audiocap_id", "youtube_id", "start_time", "caption", "labels")
CLOTHO_URL = "https://zenodo.org/records/4783391/files"  # version 2.1
CLOTHO_ENCODINGS = {"clotho_captions_development.csv": "utf-8", "clotho_metadata_development.csv": "latin-1"}


def read_dev_clip_ids(dev_directory: Path) -> set[str]:
    """Return the stems in the `file` column of the tables in `dev_directory`: YouTube ids and Clotho file names."""
    return {Path(row["file"]).stem for path in dev_directory.glob("*.csv") for row in read_rows(path) if "file" in row}


def prepare_audiocaps(cache_directory: Path, output_directory: Path, excluded_ids: Container[str]) -> None:
    """Write `AUDIOCAPS_TABLES` to `text/` with each clip's AudioSet class ids, except the clips in `excluded_ids`."""
    tables = {
        name: read_rows(GitRepository(repository, cache_directory).fetch_file(path))
        for name, (repository, path) in AUDIOCAPS_TABLES.items()
    }
    class_ids = read_class_ids(cache_directory, {row["youtube_id"] for rows in tables.values() for row in rows})
    for name, rows in tables.items():
        labeled_rows = (
            row | {"labels": " ".join(class_ids.get(row["youtube_id"], []))}
            for row in rows
            if row["youtube_id"] not in excluded_ids
        )
        write_rows(output_directory / "text" / name, AUDIOCAPS_COLUMNS, labeled_rows)


def prepare_clotho(cache_directory: Path, output_directory: Path, excluded_ids: Container[str]) -> None:
    """Write the development split's captions and metadata to `text/`, except the clips in `excluded_ids`."""
    for name, encoding in CLOTHO_ENCODINGS.items():
        rows = read_rows(download_file(f"{CLOTHO_URL}/{name}", cache_directory / name), encoding)
        included_rows = (row for row in rows if Path(row["file_name"]).stem not in excluded_ids)
        write_rows(output_directory / "text" / name, list(rows[0]), included_rows, encoding)
