"""One line of the output of `audiocaption detect`."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal


def _format_wall_time() -> str:
    return datetime.now().astimezone().isoformat(timespec="milliseconds")


@dataclass(frozen=True, slots=True)
class Alert:
    """A `SoundEvent`, or a change in the input's status, for which `source` and `score` are None."""

    kind: Literal["start", "end", "offline", "online"]
    source: str | None
    score: float | None
    time: float  # seconds into the stream
    text: str
    input: str  # contains no credentials
    wall_time: str = field(default_factory=_format_wall_time)  # of the report, in ISO 8601
