"""The stored formats of a listening test: its key, and the answers that its page saves."""

from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from audiocaption_tf.data.records import read_text
from audiocaption_tf.errors import DataError
from audiocaption_tf.files import OutputType

KEY_FORMAT, KEY_VERSION = "audiocaption-tf listening key", 2
ANSWERS_FORMAT, ANSWERS_VERSION = "audiocaption-tf listening answers", 1
KEY_FILE = OutputType("a listening test's key", KEY_FORMAT.encode())
POINTS = {"acceptability": [3, 2, 1, 0], "ab": [2, 1, 0, -1, -2]}

type ListeningTestKind = Literal["acceptability", "ab"]
type Answers = dict[int, int]  # points by trial index


class Trial(msgspec.Struct):
    """One caption of one clip, alone or paired with the baseline's."""

    clip: str
    captions: list[str]
    systems: list[str]  # those that gave the rated caption
    sign: Literal[1, -1] = 1  # -1 if the baseline's caption is first


class ListeningKey(msgspec.Struct, kw_only=True):
    """The mapping from a page's trials to clips and systems, which listeners must not see."""

    format: str
    format_version: int
    test: str
    kind: ListeningTestKind
    baseline: str | None
    systems: Annotated[list[str], msgspec.Meta(min_length=1)]
    trials: Annotated[list[Trial], msgspec.Meta(min_length=1)]
    ties: list[Trial] = []  # since version 2: A/B pairs of identical captions, which the page omits


class AnswersFile(msgspec.Struct):
    """One download from the page. Version 1 may omit the format fields."""

    test: str
    listener: str
    saved: Annotated[datetime, msgspec.Meta(tz=True)]
    answers: Answers
    format: str = ANSWERS_FORMAT
    format_version: int = 1


class _ListeningHeader(msgspec.Struct):
    format: str = ""
    format_version: int = 1


def read_key(path: Path) -> ListeningKey:
    """Read a key of any version up to `KEY_VERSION`."""
    type_error = "is not a listening test's key; name the .key.json file first, then the answers"
    return _decode_file(path, ListeningKey, KEY_FORMAT, KEY_VERSION, type_error)


def read_answers(paths: Sequence[Path], key: ListeningKey, warn: Callable[[str], None]) -> dict[str, Answers]:
    """Return the answers by listener id. A listener's files are merged, and the last saved answer to a trial counts.

    `warn` receives a message for each file that lacks answers of an earlier one, and each unfinished listener.
    """
    files = {path: _read_answers_file(path, key) for path in paths}
    listeners: dict[str, Answers] = {}
    for path, content in sorted(files.items(), key=lambda item: item[1].saved):
        answers = listeners.setdefault(content.listener, {})
        if missing_count := len(answers.keys() - content.answers.keys()):
            warn(f"{path} lacks {missing_count} of the answers that its listener saved earlier; the files are merged")
        answers |= content.answers
    for listener, answers in listeners.items():
        if len(answers) < len(key.trials):
            warn(f"listener {listener} answered {len(answers)} of {len(key.trials)} trials")
    return listeners


def _read_answers_file(path: Path, key: ListeningKey) -> AnswersFile:
    type_error = "is not a file of answers saved by a listening test's page"
    content = _decode_file(path, AnswersFile, ANSWERS_FORMAT, ANSWERS_VERSION, type_error)
    if content.test != key.test:
        raise DataError(f"{path} answers another test: its test is {content.test}, but the key's is {key.test}")
    for index, points in content.answers.items():
        if index not in range(len(key.trials)) or points not in POINTS[key.kind]:
            raise DataError(f"{path}: the answer {points} for trial {index} is out of range for this test")
    return content


def _decode_file[Content: ListeningKey | AnswersFile](
    path: Path, content_type: type[Content], format_name: str, max_version: int, type_error: str
) -> Content:
    text = read_text(path)
    try:
        header = msgspec.json.decode(text, type=_ListeningHeader)
        if header.format not in (format_name, ""):
            raise DataError(f"{path} {type_error}")
        if header.format_version > max_version:
            raise DataError(f"{path} has format version {header.format_version}; upgrade audiocaption-tf to read it")
        return msgspec.json.decode(text, type=content_type)
    except (msgspec.DecodeError, RecursionError) as error:
        raise DataError(f"{path} {type_error} ({error})") from error
