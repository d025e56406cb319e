"""Read a CSV or JSON Lines file, as editors and spreadsheets save it, into records with line numbers."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from audiocaption_tf.errors import DataError

DELIMITERS = ",;\t|"
MAX_HEADER_LINE = 50


@dataclass(frozen=True)
class TableRecord:
    """One row: the line on which it starts, and its (column, text) cells. A column may be repeated."""

    line: int
    cells: list[tuple[str, str]]


@dataclass(frozen=True)
class TableSchema:
    """The expected columns. Its functions take column names as `normalize_column` returns them."""

    is_header: Callable[[list[str]], bool]
    is_free_text: Callable[[str], bool]  # whether the column's text may itself contain a delimiter
    description: str  # of the required columns, for error messages


@dataclass(frozen=True)
class _CsvRow:
    line: int
    cells: list[str]
    source: str  # the unparsed text


@dataclass(frozen=True)
class _CsvLayout:
    """Properties of all rows of a CSV file."""

    delimiter: str
    row_lengths: set[int]  # in cells
    has_quotes: bool


def normalize_column(name: str) -> str:
    """Return the key of a column: `filename` for `File Name`, `file_name` and `FILENAME`."""
    return re.sub(r"[\W_]", "", name.casefold())


def read_text(path: Path) -> str:
    """Read a UTF-8 file with universal newlines, ignoring a byte-order mark."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise DataError(f'{path}, line {line}: not UTF-8 text; save it as UTF-8 ("CSV UTF-8" in Excel)') from None
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}") from None


def read_records(path: Path, schema: TableSchema) -> Iterator[TableRecord]:
    """Yield the non-blank rows of `path`. Raises `DataError` if they are malformed or do not match `schema`."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise DataError(f'{path} is a workbook; save its sheet as "CSV UTF-8"')
    text = re.sub(r"(?m)^```\w*$", "", read_text(path))  # a table pasted from Markdown keeps its fences
    if not text.strip():
        raise DataError(f"{path} is empty")
    if path.suffix.lower() in (".jsonl", ".ndjson", ".json"):
        return _parse_json_lines(path, text, schema)
    return _parse_csv(path, text, schema)


def _parse_json_lines(path: Path, text: str, schema: TableSchema) -> Iterator[TableRecord]:
    for line, source in enumerate(text.split("\n"), 1):
        if not source.strip():
            continue
        try:
            fields = json.loads(source)
        except ValueError, RecursionError:
            fields = None
        if not isinstance(fields, dict):
            raise DataError(f"{path}, line {line}: not JSON Lines, where each line is one complete {{...}} object")
        if not schema.is_header([normalize_column(name) for name in fields]):
            raise DataError(f"{path}, line {line}: needs {schema.description}, but has {', '.join(fields) or 'none'}")
        cells = [
            (normalize_column(name), str(item) if isinstance(item, str | int | float) else "")
            for name, value in fields.items()
            for item in (value if isinstance(value, list) and value else [value])
        ]
        yield TableRecord(line, cells)


def _parse_csv(path: Path, text: str, schema: TableSchema) -> Iterator[TableRecord]:
    lines = io.StringIO(text).readlines()
    header_index, delimiter = _find_header(path, lines, schema)
    header_row, *rows = _split_rows(path, lines, header_index, delimiter)
    header = [normalize_column(name) for name in header_row.cells]
    while header and not header[-1]:
        header.pop()
    rows = [row for row in rows if any(map(str.strip, row.cells)) and not _is_repeated_header(row.cells, header)]
    layout = _CsvLayout(delimiter, {len(row.cells) for row in rows}, '"' in text)
    for row in rows:
        if any(map(str.strip, row.cells[len(header) :])):
            raise DataError(
                f"{path}, line {row.line}: more cells than the header names; "
                f"name every column, and put double quotes around text that contains {delimiter!r}"
            )
        for index, (column, next_column) in enumerate(pairwise(header[: len(row.cells)])):
            if schema.is_free_text(column) and _may_be_split(row, index, layout, schema.is_free_text(next_column)):
                raise DataError(
                    f"{path}, line {row.line}: {row.cells[index + 1].strip()!r} could be the end of the caption or the "
                    f"next cell; put double quotes around the whole caption"
                )
        yield TableRecord(row.line, list(zip(header, row.cells + [""] * len(header), strict=False)))


def _find_header(path: Path, lines: list[str], schema: TableSchema) -> tuple[int, str]:
    """Return the index of the header in `lines`, and its delimiter."""
    for index, line in enumerate(lines[:MAX_HEADER_LINE]):
        for delimiter in DELIMITERS:
            if schema.is_header([normalize_column(name) for name in line.split(delimiter)]):
                return index, delimiter
    first_line = next(filter(None, map(str.strip, lines)))
    raise DataError(f"{path} has no header row with {schema.description}; it starts with {first_line[:80]!r}")


def _split_rows(path: Path, lines: list[str], header_index: int, delimiter: str) -> Iterator[_CsvRow]:
    # File names may start with a space, so a space after the delimiter is padding only if the header has it too.
    is_padded = f"{delimiter} " in lines[header_index]
    reader = csv.reader(lines[header_index:], delimiter=delimiter, skipinitialspace=is_padded, strict=True)
    start = header_index
    try:
        for cells in reader:
            end = header_index + reader.line_num
            yield _CsvRow(start + 1, cells, "".join(lines[start:end]))
            start = end
    except csv.Error:
        raise DataError(
            f"{path}, line {start + 1}: a double quote is not closed where the cell ends; "
            'write a quote inside a cell as ""'
        ) from None


def _is_repeated_header(cells: list[str], header: list[str]) -> bool:
    return [normalize_column(cell) for cell in cells[: len(header)]] == header


def _may_be_split(row: _CsvRow, index: int, layout: _CsvLayout, is_next_free_text: bool) -> bool:
    """Return whether the delimiter after the cell at `index` may be punctuation within unquoted text."""
    text, next_text, delimiter = row.cells[index].lstrip(), row.cells[index + 1].strip(), layout.delimiter
    if delimiter not in ",;" or not text or not next_text or text + delimiter not in row.source:
        return False
    is_ragged = len(layout.row_lengths) > 1
    if is_next_free_text and layout.has_quotes and not is_ragged:
        return False  # a CSV writer's output, such as Clotho's, with an extra space before one caption
    is_space_after = f"{text}{delimiter} " in row.source
    if is_space_after and f"{delimiter} {text}" not in row.source:
        return True  # the space is not this row's padding
    # Spacing is no evidence here, but a row that is longer than others and continues in lower case is.
    has_extra_cell = not row.cells[-1].strip() or is_space_after
    return has_extra_cell and len(row.cells) > min(layout.row_lengths) and next_text[0].islower()
