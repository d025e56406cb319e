"""ESC-50. Fold 5 is the test set: its audio is never downloaded."""

from pathlib import Path

from tqdm import tqdm

from recipe.dataset import VALIDATION_FOLD, read_rows, write_rows
from recipe.prepare.clips import load_clip, write_flac
from recipe.prepare.download import GitRepository

REPOSITORY = "karolpiczak/ESC-50"
METADATA_PATH = "meta/esc50.csv"
CLIP_SECONDS = 5
TEST_FOLD = "5"
HELD_OUT_FOLDS = (VALIDATION_FOLD, TEST_FOLD)


def read_held_out_ids(cache_directory: Path) -> set[str]:
    """Return the Freesound ids of the recordings that `HELD_OUT_FOLDS` were cut from."""
    rows = read_rows(GitRepository(REPOSITORY, cache_directory).fetch_file(METADATA_PATH))
    return {row["src_file"] for row in rows if row["fold"] in HELD_OUT_FOLDS}


def prepare_esc50(cache_directory: Path, output_directory: Path) -> None:
    """Write folds 1 to 4 to `esc50/`, except training clips that share a Freesound id with `HELD_OUT_FOLDS`."""
    repository, held_out_ids = GitRepository(REPOSITORY, cache_directory), read_held_out_ids(cache_directory)
    rows = [
        row
        for row in read_rows(repository.fetch_file(METADATA_PATH))
        if row["fold"] != TEST_FOLD and (row["fold"] in HELD_OUT_FOLDS or row["src_file"] not in held_out_ids)
    ]
    repository.fetch_files(f"audio/{row['filename']}" for row in rows)
    index_rows = []
    for row in tqdm(rows, REPOSITORY):
        source_path = repository.directory / "audio" / row["filename"]
        file_name = f"{source_path.stem}.flac"
        write_flac(output_directory / "esc50" / file_name, load_clip(source_path, CLIP_SECONDS))
        index_rows.append({"file": file_name, "fold": row["fold"], "category": row["category"]})
    write_rows(output_directory / "esc50/index.csv", ["file", "fold", "category"], index_rows)
