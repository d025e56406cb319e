"""The inputs that the decoder accepts. Importing this module loads neither NumPy nor FFmpeg."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from io import BufferedIOBase
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np

type AudioChunk = tuple[np.ndarray, float]  # float or integer `(frames, channels)`, and the sample rate in Hz


@dataclass(frozen=True)
class PcmFormat:
    """Headerless interleaved samples. `encoding` names one of FFmpeg's PCM demuxers, such as `s16le`."""

    sample_rate: int
    channel_count: int = 1
    encoding: str = "s16le"


@dataclass(frozen=True)
class ByteStream:
    """An open binary file or pipe, decoded as its bytes arrive. `pcm_format` applies only if it has no header."""

    file: BufferedIOBase
    name: str
    pcm_format: PcmFormat | None = None


@dataclass(frozen=True)
class NetworkStream:
    """A URL, decoded as its packets arrive. `options` are FFmpeg's, such as `rtsp_transport`.

    A plain string is always a path, so that a file name in a table cannot open a connection.
    """

    url: str = field(repr=False)
    timeout_seconds: float = 10.0
    options: Mapping[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """The URL without its credentials and query, for messages."""
        return re.sub(r"(?<=://).*@", "", self.url, count=1).partition("?")[0]


LiveInput = ByteStream | NetworkStream
type MediaInput = str | os.PathLike[str] | LiveInput


def get_input_name(media_input: MediaInput) -> str:
    """Return the name that messages use for `media_input`."""
    return media_input.name if isinstance(media_input, LiveInput) else os.fspath(media_input)
