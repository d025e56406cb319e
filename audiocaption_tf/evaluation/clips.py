"""Reads the clips of an evaluation, and matches a table of predictions to them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from audiocaption_tf.data.audio_paths import normalize_filename
from audiocaption_tf.data.labels import normalize_label
from audiocaption_tf.data.table import Row, by_clip, read_table
from audiocaption_tf.data.tokenizer import JAPANESE_CHARACTER, is_word
from audiocaption_tf.errors import DataError
from audiocaption_tf.evaluation.tables import format_list
from audiocaption_tf.runtime.directories import AUDIO_SUFFIXES


@dataclass(frozen=True)
class EvaluationClip:
    """A recording with its reference captions, its label or both. `line` and `names` are those of its first row."""

    file: Path
    references: list[str]
    line: int
    names: tuple[str, ...]
    label: str = ""


def read_clips(
    table: Path, audio: Path | None, *, require_audio: bool, allow_labels: bool = False
) -> tuple[list[EvaluationClip], int, list[str]]:
    """Return the usable clips, the total clip count, and an error message for each invalid row.

    Args:
        table: A caption table, or a directory with one subdirectory for each class.
        audio: The directory that the file names are relative to. None selects that of `table`.
        require_audio: Whether a missing audio file is an error.
        allow_labels: Whether to read labels. A clip with a label then needs no caption.
    """
    clips, errors = [], []
    rows_by_file = by_clip(read_table(table, audio))
    all_rows = [row for rows in rows_by_file.values() for row in rows]
    if not allow_labels and any(row.label for row in all_rows) and not any(row.caption for row in all_rows):
        raise DataError(f"{table} has only labels, but the command needs reference captions")
    for file, rows in rows_by_file.items():
        labels = {normalize_label(row.label): row.label for row in rows if row.label and allow_labels}
        errors += [
            row.format_error("empty caption" if row.line else "the recording is in no class directory")
            for row in rows
            if not is_word(row.caption) and not labels
        ]
        references = [row.caption for row in rows if is_word(row.caption)]
        if require_audio and not file.is_file():
            errors.append(rows[0].format_error(f"{file}: no such file"))
        elif len(labels) > 1 and not references:
            errors.append(rows[0].format_error(f"{file} has more than one label: {', '.join(labels.values())}"))
        elif references or labels:
            label = next(iter(labels.values())) if len(labels) == 1 else ""
            clips.append(EvaluationClip(file, references, rows[0].line, rows[0].names, label))
    return clips, len(rows_by_file), errors


def detect_language(captions: Sequence[str]) -> str:
    """Return `ja` if most of `captions` contain kana or kanji, and otherwise `en`."""
    japanese_count = sum(bool(JAPANESE_CHARACTER.search(caption)) for caption in captions)
    return "ja" if 2 * japanese_count > len(captions) else "en"


def read_predictions(path: Path, clips: Sequence[EvaluationClip]) -> tuple[list[str], int]:
    """Return the prediction for each of `clips`, and the number of rows that match no clip. Reads no audio."""
    rows = read_table(path, predictions=True)
    index = _PredictionIndex(rows)
    clip_by_row: dict[Row, EvaluationClip] = {}
    missing_names = []
    for clip in clips:
        candidates = next((matches for matches in index.iter_matches(clip) if matches), [])
        if len(candidates) > 1:
            lines = ", ".join(map(str, sorted({row.line for row in candidates})))
            raise DataError(f"{path} has {len(candidates)} predictions for {clip.names[0]} (line {lines}); expected 1")
        if not candidates or not candidates[0].caption:
            missing_names.append(clip.names[0])
        elif (other_clip := clip_by_row.setdefault(candidates[0], clip)) is not clip:
            raise DataError(
                f"{path}, line {candidates[0].line}: matches both {other_clip.names[0]} and {clip.names[0]}"
            )
    if missing_names:
        names = format_list(missing_names)
        raise DataError(f"{path} has no prediction for {len(missing_names)} of {len(clips)} clips: {names}")
    return [row.caption for row in clip_by_row], len(rows) - len(clip_by_row)


class _PredictionIndex:
    """Predictions by path and by name, since they are often made in another directory or on another machine."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self._by_path = by_clip(rows)
        self._by_name: dict[str, list[Row]] = defaultdict(list)
        self._by_normalized_name: dict[tuple[str, ...], list[Row]] = defaultdict(list)
        self._by_path_suffix: dict[tuple[str, ...], list[Row]] = defaultdict(list)
        for row in rows:
            self._by_name[row.names[0]].append(row)
            self._by_normalized_name[_split_name(row.names[0])].append(row)
            for suffix in _list_path_suffixes(row.file):
                self._by_path_suffix[suffix].append(row)

    def iter_matches(self, clip: EvaluationClip) -> Iterator[list[Row]]:
        """Yield the rows that match `clip`, from the strictest kind of match to the loosest."""
        yield self._by_path.get(clip.file, [])
        yield self._by_name.get(clip.names[0], [])
        yield from (self._by_normalized_name.get(_split_name(name), []) for name in clip.names)
        yield from (self._by_path_suffix.get(_split_name(name), []) for name in clip.names)
        yield from (self._by_normalized_name.get(suffix, []) for suffix in _list_path_suffixes(clip.file))


def _split_name(name: str) -> tuple[str, ...]:
    path = Path(normalize_filename(name).replace("\\", "/"))
    return (path.with_suffix("") if path.suffix in AUDIO_SUFFIXES else path).parts


def _list_path_suffixes(file: Path) -> list[tuple[str, ...]]:
    parts = _split_name(str(file))
    return [parts[start:] for start in range(len(parts))]
