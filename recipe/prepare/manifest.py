"""The manifest of sound collections. docs/data.md describes its columns."""

import re
from dataclasses import dataclass
from pathlib import Path

from recipe.dataset import read_rows

MANIFEST_PATH = Path(__file__).with_name("collections.csv")
MODEL_PARTS = frozenset({"encoder", "source head", "attribute branch"})


@dataclass(frozen=True)
class SoundCollection:
    repository: str  # "owner/name" on GitHub, or "debian:package"
    path_pattern: re.Pattern[str]
    label_rule: str
    license: str
    max_seconds: float
    max_files_per_label: float  # infinite if there is no limit
    used_by: frozenset[str]


def parse_collection(row: dict[str, str]) -> SoundCollection:
    used_by = frozenset(filter(None, row["used_by"].split("; ")))
    if not row["licence"]:
        raise ValueError(f"licence is empty for {row['repository']}")
    if not used_by <= MODEL_PARTS:
        raise ValueError(f"used_by is {row['used_by']!r} for {row['repository']}, expected {sorted(MODEL_PARTS)}")
    return SoundCollection(
        repository=row["repository"],
        path_pattern=re.compile(row["path_pattern"]),
        label_rule=row["label_rule"],
        license=row["licence"],
        max_seconds=float(row["max_seconds"]),
        max_files_per_label=float(row["max_files_per_label"] or "inf"),
        used_by=used_by,
    )


def read_manifest(path: Path = MANIFEST_PATH) -> list[SoundCollection]:
    return [parse_collection(row) for row in read_rows(path)]
