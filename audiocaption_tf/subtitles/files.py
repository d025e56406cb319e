"""Read dialogue from SRT, and write it with the sound cues as SRT or WebVTT."""

import html
import re
import warnings
from collections.abc import Collection, Sequence
from operator import attrgetter
from pathlib import Path

from pysubs2 import SSAEvent, SSAFile
from pysubs2.formats.subrip import SubripFormat

from audiocaption_tf.errors import DataError, UsageError
from audiocaption_tf.files import write_atomically
from audiocaption_tf.subtitles.cues import Cue
from audiocaption_tf.subtitles.srt import escape_srt_markup

FORMATS = {".srt": "srt", ".vtt": "vtt"}
# pysubs2 reads \n, \N and \h in any text as escapes, so a backslash passes through it as this noncharacter.
BACKSLASH = "\ufdd0"
LINE_BREAK = r"\N"
TIMING_LINE = re.compile(r"\s*-?\d+:\d+.*-+ ?>")
# pysubs2 reads a subtitle's number as text unless it has a blank line before it and none after it.
NUMBER_LINE = re.compile(r"(?:\n *\d+ *\n|\n\n *\d+ *\n{2,})(?=[ \d:,.]+-->)")
VTT_TAG = re.compile(r"(</?[biu]>)", re.IGNORECASE)
SRT_ONLY_MARKUP = re.compile(rf"\{{{BACKSLASH}[^}}]*}}|</?font\b[^>]*>", re.IGNORECASE)


def get_subtitle_format(path: Path) -> str:
    """Return pysubs2's name for the format of the output file `path`."""
    if path.suffix.lower() not in FORMATS:
        raise UsageError(f"--out must end in .srt or .vtt, not {path.name!r}")
    return FORMATS[path.suffix.lower()]


def read_dialogue(path: Path, encoding: str) -> list[SSAEvent]:
    """Return the subtitles of an SRT file, with their markup. Raise `DataError` rather than misread one."""
    try:
        text = path.read_text(encoding=encoding).replace("\ufeff", "")  # joined files have several BOMs
    except UnicodeError:
        raise DataError(
            f"{path} is not {encoding} text; give --dialogue-encoding, such as cp1252, cp932 or utf-16"
        ) from None
    except LookupError:
        raise UsageError(f"--dialogue-encoding: there is no text encoding {encoding!r}") from None
    events = _parse_subtitles(NUMBER_LINE.sub("\n\n0\n", text), "srt")
    if text.lstrip().startswith(("WEBVTT", "[Script Info]")) or (text.strip() and not events):
        raise DataError(f"{path} is not an SRT file in {encoding}; convert it with `ffmpeg -i FILE dialogue.srt`")
    for line_number, line in enumerate(text.split("\n"), 1):
        has_two_timestamps = len(SubripFormat.TIMESTAMP.findall(line)) == 2
        if has_two_timestamps != bool(TIMING_LINE.match(line)) or (
            has_two_timestamps and re.search(r"(^|\s)-\d", line)
        ):
            raise DataError(f"{path}, line {line_number}: expected HH:MM:SS,mmm --> HH:MM:SS,mmm, not {line!r}")
    return events


def format_subtitles(cues: Sequence[Cue], dialogue: Sequence[SSAEvent], subtitle_format: str) -> str:
    """Return the content of an `srt` or `vtt` file, in order of start time."""
    subtitles = SSAFile()
    subtitles.events = [event.copy() for event in dialogue]
    for cue in cues:
        text = LINE_BREAK.join(escape_srt_markup(line).replace("\\", BACKSLASH) for line in cue.lines)
        subtitles.append(SSAEvent(start=round(cue.start * 1000), end=round(cue.end * 1000), text=text))
    if subtitle_format == "vtt":
        for event in subtitles:
            event.text = _convert_to_vtt(event.text)
    subtitles.events.sort(key=lambda event: event.start)
    return subtitles.to_string(subtitle_format, keep_ssa_tags=True).replace(BACKSLASH, "\\")


def check_replaceable(path: Path, dialogue: Sequence[SSAEvent], labels: Collection[str]) -> None:
    """Raise `UsageError` if `path` contains anything but `dialogue` and `labels`, the output of an earlier run."""
    if not path.exists():
        return
    subtitle_format, label_set = get_subtitle_format(path), set(labels)
    if path.is_file():
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        dialogue_events = _parse_subtitles(format_subtitles([], dialogue, subtitle_format), subtitle_format)
        get_key = attrgetter("start", "end", "text")
        dialogue_keys, events = set(map(get_key, dialogue_events)), _parse_subtitles(text, subtitle_format)
        if text.strip() in ("", "WEBVTT") or (
            events
            and all(
                get_key(event) in dialogue_keys or set(event.text.split(LINE_BREAK)) <= label_set for event in events
            )
        ):
            return
    raise UsageError(
        f"{path} exists and contains more than sound cues and --dialogue; choose another --out, or delete it"
    )


def write_subtitles(path: Path, content: str) -> None:
    """Replace `path` atomically."""
    with write_atomically(path) as partial_path:
        partial_path.write_text(content, encoding="utf-8")


def _parse_subtitles(text: str, subtitle_format: str) -> list[SSAEvent]:
    with warnings.catch_warnings(action="ignore"):  # `read_dialogue` reports the malformed lines
        return SSAFile.from_string(text.replace("\\", BACKSLASH), subtitle_format, keep_html_tags=True).events


def _convert_to_vtt(text: str) -> str:
    """Keep bold, italics and underline, drop the markup that WebVTT lacks, and escape the rest."""
    parts = VTT_TAG.split(SRT_ONLY_MARKUP.sub("", text))
    return "".join(part.lower() if index % 2 else html.escape(part, quote=False) for index, part in enumerate(parts))
