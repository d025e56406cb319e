"""Captions and search results as text, JSON Lines, CSV, SRT and WebVTT."""

import csv
import html
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, TextIO

from audiocaption_tf.runtime.caption import Caption
from audiocaption_tf.subtitles.srt import escape_srt_markup

RECORD_FORMATS, SUBTITLE_FORMATS = ("text", "json", "csv"), ("srt", "vtt")
CAPTION_FORMATS = RECORD_FORMATS + SUBTITLE_FORMATS
CAPTION_COLUMNS = ("file", "start", "end", "text", "specificity", "confidence")
FORMULA_PREFIX = re.compile(r"\s*[=+\-@]|[\t\r]")
# Control characters, line separators, bidirectional overrides, and the surrogates that stand for the bytes of a
# file name that are not UTF-8.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
SURROGATE_ESCAPES = range(0xDC80, 0xDD00)


class RecordWriter:
    """Writes records in one of `RECORD_FORMATS`. `columns` are the keys for CSV, including `file` and `text`."""

    def __init__(self, output: TextIO, output_format: str, columns: Sequence[str]) -> None:
        self._output, self._format = output, output_format
        self._csv_writer = csv.DictWriter(output, columns, lineterminator="\n", extrasaction="ignore")
        if output_format == "csv":
            self._csv_writer.writeheader()

    def write_record(self, record: dict[str, Any], text_line: str) -> None:
        """Write `record`, or in the text format `text_line`."""
        if self._format == "csv":
            # A spreadsheet must not evaluate a cell as a formula. "./" prevents that and names the same file.
            cells = {"file": _format_csv_cell(record["file"], "./"), "text": _format_csv_cell(record["text"], "'")}
            self._csv_writer.writerow(record | cells)
        else:
            line = format_json_line(record) if self._format == "json" else escape_unprintable(text_line)
            self._output.write(line + "\n")


class CaptionWriter(RecordWriter):
    """Writes captions in one of `CAPTION_FORMATS`. With `show_file_names`, each line of text starts with its file."""

    def __init__(self, output: TextIO, output_format: str, show_file_names: bool = False) -> None:
        super().__init__(output, output_format, CAPTION_COLUMNS)
        self._show_file_names, self._cue_count = show_file_names, 0
        if output_format == "vtt":
            output.write("WEBVTT\n\n")

    def write(self, file: str, caption: Caption, is_timed: bool) -> None:
        """Write and flush `caption`. The text format shows its time span only if `is_timed`."""
        if self._format in SUBTITLE_FORMATS:
            self._output.write(self._format_cue(caption))
        else:
            name = f"{file}: " if self._show_file_names else ""
            span = f"{format_time_span(caption.start, caption.end)} " if is_timed else ""
            self.write_record(_build_record(file, caption), f"{name}{span}{caption.text}")
        self._output.flush()

    def _format_cue(self, caption: Caption) -> str:
        # pysubs2 serializes only entire files, and importing it takes longer than captioning a clip.
        self._cue_count += 1
        span = f"{format_timestamp(caption.start)} --> {format_timestamp(caption.end)}"
        text = escape_unprintable(caption.text)
        if self._format == "srt":
            return f"{self._cue_count}\n{span.replace('.', ',')}\n{escape_srt_markup(text)}\n\n"
        return f"{span}\n{html.escape(text, quote=False)}\n\n"


def format_json_line(record: Mapping[str, Any]) -> str:
    """Return `record` as one line of JSON, in which only unprintable characters are escaped."""
    return UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", json.dumps(record, ensure_ascii=False))


def format_time_span(start: float, end: float) -> str:
    """Return `[HH:MM:SS.s - HH:MM:SS.s]` for two times in seconds."""
    return f"[{format_timestamp(start)[:-2]} - {format_timestamp(end)[:-2]}]"


def format_timestamp(seconds: float) -> str:
    """Return `HH:MM:SS.mmm`."""
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"


def escape_unprintable(text: str) -> str:
    """Backslash-escape whatever would break a line, control a terminal or be invalid UTF-8."""
    return UNPRINTABLE.sub(_escape_character, text)


def _escape_character(match: re.Match[str]) -> str:
    code_point = ord(match[0])
    return f"\\x{code_point & 0xFF:02x}" if code_point in SURROGATE_ESCAPES else ascii(match[0])[1:-1]


def _format_csv_cell(value: str, formula_guard: str) -> str:
    """Escape `value`, except for the newlines and tabs that CSV allows, and prefix it if it looks like a formula."""
    escaped = UNPRINTABLE.sub(lambda match: match[0] if match[0] in "\n\t" else _escape_character(match), value)
    return formula_guard + escaped if FORMULA_PREFIX.match(value) else escaped


def _build_record(file: str, caption: Caption) -> dict[str, Any]:
    return {
        "file": file,
        "start": caption.start,
        "end": caption.end,
        "text": caption.text,
        "specificity": round(caption.specificity, 2),
        "confidence": round(caption.confidence, 3),
        "sources": [{"name": name, "score": round(score, 3)} for name, score in caption.sources],
    }
