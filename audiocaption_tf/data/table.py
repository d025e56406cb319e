"""Reads captions and labels from tables (including Clotho, AudioCaps and Hugging Face) and class directories."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from audiocaption_tf.data.audio_paths import AudioPathResolver, list_audiocaps_stems
from audiocaption_tf.data.labels import iter_class_files
from audiocaption_tf.data.records import TableRecord, TableSchema, read_records
from audiocaption_tf.errors import DataError

# Patterns for column keys. An earlier pattern takes precedence.
FILE_COLUMNS = ("file|filename", "path|filepath|audiofile|audiofilename|audiopath|audiofilepath|fname", "audio")
CAPTION_COLUMNS = (r"captions?\d*", "text|description|sentence|transcription")
LABEL_COLUMNS = ("label", "class|classname|category")  # beside captions, only the first is read
PREDICTION_COLUMN = "captionpredicted|predictedcaption|predicted|predictions?|hypothesis"
METADATA_FILES = ("metadata.csv", "metadata.jsonl")
REQUIRED_COLUMNS = "`file` and `caption` or `label` (or AudioCaps' `youtube_id`, `start_time` and `caption`)"


@dataclass(frozen=True)
class Row:
    """One caption of one recording. `file` is absolute and may not exist; `caption` and `label` may be empty."""

    file: Path
    caption: str
    line: int  # 0 for a file in a class directory
    names: tuple[str, ...] = ()
    """The recording's name in the table, then its alternative names."""
    label: str = ""

    def format_error(self, error: str) -> str:
        """Return `error` after the row's line number or, if it has none and `error` lacks it, its path."""
        if self.line:
            return f"line {self.line}: {error}"
        return error if str(self.file) in error else f"{self.file}: {error}"


def read_table(
    path: str | os.PathLike[str], audio: str | os.PathLike[str] | None = None, *, predictions: bool = False
) -> list[Row]:
    """Read a caption table, or a directory with a `metadata.csv` or `metadata.jsonl`, as one `Row` a caption.

    Any other directory is read as one subdirectory for each label.
    File names are relative to `audio`, or else to the table. A row with a missing file or an empty caption is returned,
    so that the caller can report them all. A malformed table raises `DataError`.
    A prediction column is read only if `predictions` is true, and then takes precedence over the caption columns.
    """
    if not (table := _find_table_file(Path(path))):
        return _read_class_directories(Path(path), audio)
    if audio is not None and not Path(audio).is_dir():
        raise DataError(f"the audio directory {audio} is not a directory")
    resolver = AudioPathResolver(table.parent if audio is None else Path(audio))
    records = list(read_records(table, TableSchema(_is_header, _is_caption_column, REQUIRED_COLUMNS)))
    if not records:
        raise DataError(f"{table} has a header but no rows")

    # Some AudioCaps downloads save a clip once for each of its captions. All its rows get the same file.
    caption_ids = defaultdict(list)
    for record in records:
        caption_ids[_get_audiocaps_key(record)].append(_get_cell(record, "audiocapid"))

    caption_columns = (PREDICTION_COLUMN, *CAPTION_COLUMNS) if predictions else CAPTION_COLUMNS
    rows = []
    for record in records:
        location = f"{table}, line {record.line}"
        youtube_id, start = _get_audiocaps_key(record)
        file_names = {text for _, text in _get_cells(record, FILE_COLUMNS) if text.strip()}
        if len(file_names) > 1:
            raise DataError(
                f"{location}: names more than one file ({', '.join(sorted(file_names))}); keep one file column"
            )
        if file_names:
            names = [file_names.pop()]
            if "\0" in names[0]:
                raise DataError(f"{location}: the file name contains a NUL character")
            file = resolver.resolve_path(names[0])
        elif youtube_id:
            names = list_audiocaps_stems(youtube_id, _parse_seconds(start, location))
            file = (
                resolver.find_by_stem(names + caption_ids[youtube_id, start]) or resolver.directory / f"{names[0]}.wav"
            )
        else:
            raise DataError(f"{location}: no file name; every row needs one, even under a row of the same file")
        has_captions = any(_is_caption_column(key) for key, _ in record.cells)
        captions = _get_captions(record, caption_columns, location) if has_captions else [""]
        labels = {_normalize_text(text) for _, text in _get_cells(record, LABEL_COLUMNS[: 1 if has_captions else None])}
        rows += [
            Row(file, caption, record.line, tuple(names), label)
            for caption in captions
            for label in sorted(labels - {""}) or [""]
        ]
    return rows


def by_clip(rows: Iterable[Row]) -> dict[Path, list[Row]]:
    """Group `rows` by recording, in the order of the table."""
    clips: dict[Path, list[Row]] = {}
    for row in rows:
        clips.setdefault(row.file, []).append(row)
    return clips


def _read_class_directories(directory: Path, audio: str | os.PathLike[str] | None) -> list[Row]:
    if audio is not None:
        raise DataError(f"{directory} is a directory with no {' or '.join(METADATA_FILES)}, so --audio does not apply")
    root = directory.resolve()
    rows = [
        Row(file, "", 0, (file.relative_to(root).as_posix(),), _normalize_text(label))
        for file, label in iter_class_files(root)
    ]
    if not any(row.label for row in rows):
        raise DataError(
            f"{directory} is a directory with no {' or '.join(METADATA_FILES)}, and no subdirectory of recordings; "
            "name the table instead, or put each class in a subdirectory"
        )
    return rows


def _find_table_file(path: Path) -> Path | None:
    if not path.is_dir():
        return path
    tables = [path / name for name in METADATA_FILES if (path / name).is_file()]
    if len(tables) == 1:
        return tables[0]
    tables = tables or sorted(file for name in METADATA_FILES for file in path.glob(f"*/{name}"))
    if tables:
        raise DataError(f"{path} contains no single table; name one of: {', '.join(map(str, tables))}")
    return None


def _is_header(keys: list[str]) -> bool:
    record = TableRecord(0, [(key, "") for key in keys])
    has_file_column = bool(_get_cells(record, FILE_COLUMNS)) or {"youtubeid", "starttime"} <= set(keys)
    return has_file_column and (any(map(_is_caption_column, keys)) or bool(_get_cells(record, LABEL_COLUMNS)))


def _is_caption_column(key: str) -> bool:
    return any(re.fullmatch(pattern, key) for pattern in (PREDICTION_COLUMN, *CAPTION_COLUMNS))


def _get_cells(record: TableRecord, patterns: Iterable[str]) -> list[tuple[str, str]]:
    for pattern in patterns:
        if cells := [(key, text) for key, text in record.cells if re.fullmatch(pattern, key)]:
            return cells
    return []


def _get_cell(record: TableRecord, key: str) -> str:
    return next((text.strip() for name, text in record.cells if name == key), "")


def _get_audiocaps_key(record: TableRecord) -> tuple[str, str]:
    return _get_cell(record, "youtubeid"), _get_cell(record, "starttime")


def _get_captions(record: TableRecord, patterns: Iterable[str], location: str) -> list[str]:
    """Return a row's non-blank captions in NFC, or one empty caption if it has none."""
    if not (cells := _get_cells(record, patterns)):
        raise DataError(f"{location}: there are only predictions; name the column of reference captions `caption`")
    if len(columns := {key for key, _ in cells if not key.startswith("caption")}) > 1:
        raise DataError(f"{location}: the captions could be {' or '.join(sorted(columns))}; name that column `caption`")
    texts = (_normalize_text(text) for _, text in sorted(cells, key=lambda cell: cell[0]))
    return [text for text in texts if text] or [""]


def _normalize_text(text: str) -> str:
    return unicodedata.normalize("NFC", " ".join(text.split()))


def _parse_seconds(text: str, location: str) -> int:
    match = re.fullmatch(r"(\d{1,9})(\.0*|,0{1,2})?", "".join(text.split()))
    if not match:
        raise DataError(f"{location}: start_time is {text!r}, not an integer number of seconds")
    return int(match[1])
