"""The manifest's label rules: a file's label, and the ids of the recording that it was cut from."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from recipe.dataset import read_rows
from recipe.prepare.audioset import read_class_ids, read_class_names
from recipe.prepare.download import GitRepository
from recipe.prepare.manifest import SoundCollection
from recipe.prepare.spreadsheet import read_spreadsheet

YOUTUBE_ID_LENGTH = 11
FSC22_METADATA_PATH = "Metadata/Metadata V1.0 FSC22_.xlsx"
URBANSOUND8K_CLASSES = (
    "air conditioner",
    "car horn",
    "children playing",
    "dog bark",
    "drilling",
    "engine idling",
    "gun shot",
    "jackhammer",
    "siren",
    "street music",
)


class FileLabel(NamedTuple):
    label: str
    recording_ids: set[str]  # candidate Freesound or YouTube ids


def normalize_label(text: str) -> str:
    """Return the words of `text` in lower case, split at camel case, without digits or single letters."""
    return " ".join(re.findall(r"[a-z]{2,}", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower()))


def find_freesound_ids(path: str) -> set[str]:
    """Return every number in the file name, because each corpus has the id at a different position."""
    return set(re.findall(r"\d+", PurePosixPath(path).stem))


def _label_from_template(collection: SoundCollection, paths: Sequence[str], cache_directory: Path) -> list[FileLabel]:
    file_labels = []
    for path in paths:
        match, parts = collection.path_pattern.search(path), PurePosixPath(path)
        groups = map(normalize_label, match.groups("") if match else ())
        fields = {"stem": normalize_label(parts.stem), "parent": normalize_label(parts.parent.name)}
        label = collection.label_rule.format(*groups, **fields).strip()
        file_labels.append(FileLabel(label, find_freesound_ids(path)))
    return file_labels


def _label_audioset(collection: SoundCollection, paths: Sequence[str], cache_directory: Path) -> list[FileLabel]:
    """File names start with a YouTube id. The label is empty if AudioSet does not list that id."""
    youtube_ids = [PurePosixPath(path).name[:YOUTUBE_ID_LENGTH] for path in paths]
    class_ids, class_names = read_class_ids(cache_directory, set(youtube_ids)), read_class_names(cache_directory)
    return [
        FileLabel("; ".join(class_names[class_id].lower() for class_id in class_ids.get(youtube_id, [])), {youtube_id})
        for youtube_id in youtube_ids
    ]


def _label_urbansound8k(collection: SoundCollection, paths: Sequence[str], cache_directory: Path) -> list[FileLabel]:
    """File names are `FREESOUND_ID-CLASS-OCCURRENCE-SLICE.wav`."""
    fields = (PurePosixPath(path).name.split("-") for path in paths)
    return [FileLabel(URBANSOUND8K_CLASSES[int(index)], {freesound_id}) for freesound_id, index, *_ in fields]


def _label_kitchen20(collection: SoundCollection, paths: Sequence[str], cache_directory: Path) -> list[FileLabel]:
    """File names end with `-CLASS.wav`, and kitchen20.csv names the classes."""
    rows = read_rows(GitRepository(collection.repository, cache_directory).fetch_file("kitchen20.csv"))
    labels = {row["target"]: normalize_label(row["category"]) for row in rows}
    return [FileLabel(labels[PurePosixPath(path).stem.split("-")[-1]], find_freesound_ids(path)) for path in paths]


def _label_fsc22(collection: SoundCollection, paths: Sequence[str], cache_directory: Path) -> list[FileLabel]:
    """The Freesound id is not in the file name, only in the spreadsheet."""
    rows = read_spreadsheet(GitRepository(collection.repository, cache_directory).fetch_file(FSC22_METADATA_PATH))
    file_labels = {
        row["Dataset File Name"]: FileLabel(
            normalize_label(row["Class Name"]), find_freesound_ids(row["Source File Name"])
        )
        for row in rows
    }
    return [file_labels[PurePosixPath(path).name] for path in paths]


CORPUS_RULES: dict[str, Callable[[SoundCollection, Sequence[str], Path], list[FileLabel]]] = {
    "@audioset": _label_audioset,
    "@fsc22": _label_fsc22,
    "@kitchen20": _label_kitchen20,
    "@urbansound8k": _label_urbansound8k,
}


def label_files(collection: SoundCollection, paths: Sequence[str], cache_directory: Path) -> list[FileLabel]:
    """Apply `collection.label_rule` to each of `paths`."""
    apply_rule = CORPUS_RULES[collection.label_rule] if collection.label_rule.startswith("@") else _label_from_template
    return apply_rule(collection, paths, cache_directory)
