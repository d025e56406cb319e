"""The inputs of `audiocaption detect`: files, pipes, URLs and microphones."""

import re
import socket
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from audiocaption_tf.errors import AudioError, UsageError, WarningHandler
from audiocaption_tf.runtime.decoding import decode_audio
from audiocaption_tf.runtime.media_input import AudioChunk, ByteStream, NetworkStream, get_input_name
from audiocaption_tf.runtime.microphone import Microphone
from audiocaption_tf.runtime.splitting import split_input

URL_SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "http", "https", "tcp", "udp", "rtp")
URL_PATTERN = re.compile(r"(?P<scheme>\w+)://(?:[^/?#]*@)?(?P<host>[^/?#]*)(?P<path>.*)", re.DOTALL)
NETWORK_OPTIONS = {"analyzeduration": "1000000"}  # in microseconds; by default, FFmpeg buffers 5 s before it decodes
RTSP_OPTIONS = {"rtsp_transport": "tcp", "allowed_media_types": "audio"}  # lost UDP packets sound like clicks


@dataclass(frozen=True)
class AudioInput:
    """An input that can be opened repeatedly.

    Attributes:
        name: For output. It contains no credentials.
        device_name: For MQTT. It is stable between runs.
        iter_chunks: Opens the input and yields its audio. It returns only if the input has ended permanently.
        reconnects: Whether to call `iter_chunks` again after an error.
        must_close: Whether `iter_chunks` must end before the process exits. Its reads must then time out.
    """

    name: str
    device_name: str
    iter_chunks: Callable[[], Iterator[AudioChunk]]
    reconnects: bool
    must_close: bool = False


class _RedactedStream(NetworkStream):
    @property
    def name(self) -> str:
        return redact_url(self.url)


def redact_url(url: str) -> str:
    """Return the scheme, host and port of `url`. Some cameras take their password in the path or the query."""
    match = URL_PATTERN.fullmatch(url)
    if not match:
        return "the URL"
    # After an unescaped "/" in a password, what looks like the host is part of the credentials.
    return f"{match['scheme']}://{'...' if '@' in match['path'] else match['host']}"


def create_file_input(file: str | ByteStream, track: int | None, on_warning: WarningHandler) -> AudioInput:
    """Return the input for a path or a pipe. `track` and `on_warning` are as in `decode_audio`."""
    name = get_input_name(file)
    device_name = Path(name).stem if isinstance(file, str) else f"{socket.gethostname()} {name}"
    return AudioInput(name, device_name, lambda: decode_audio(file, track, on_warning), reconnects=False)


def create_network_input(url: str, track: int | None, on_warning: WarningHandler) -> AudioInput:
    """Return the input for a URL. It ends only if it is a file on an HTTP server."""
    match = URL_PATTERN.fullmatch(url)
    if not match or (scheme := match["scheme"].lower()) not in URL_SCHEMES:
        raise UsageError(f"the URL's scheme must be one of {', '.join(URL_SCHEMES)}")
    options = NETWORK_OPTIONS | (RTSP_OPTIONS if scheme.startswith("rtsp") else {})
    stream = _RedactedStream(scheme + url[len(scheme) :], options=options)

    def iter_chunks() -> Iterator[AudioChunk]:
        yield from decode_audio(stream, track, on_warning)
        if not (scheme.startswith("http") and _has_fixed_length(stream)):
            raise AudioError(f"{stream.name}: the connection was closed")

    # The checksum distinguishes the channels of one recorder.
    device_name = f"{stream.name.partition('://')[2]} {zlib.crc32(match['path'].encode(errors='replace')) & 0xFFFF:04x}"
    return AudioInput(stream.name, device_name, iter_chunks, reconnects=True)


def create_microphone_input(microphone: Microphone) -> AudioInput:
    """Return the input for a microphone, which is looked up again by name after a failure."""
    has_started = False

    def iter_chunks() -> Iterator[AudioChunk]:
        nonlocal has_started
        if has_started:
            microphone.rescan_devices()
        has_started = True
        return microphone.iter_chunks()

    # PortAudio deadlocks if its exit handler runs while another thread closes a stream.
    device_name = f"{socket.gethostname()} {microphone.name}"
    return AudioInput(microphone.name, device_name, iter_chunks, reconnects=True, must_close=True)


def _has_fixed_length(stream: NetworkStream) -> bool:
    import av

    from audiocaption_tf.runtime.containers import open_container

    try:
        with open_container(next(split_input(stream))) as container:
            return (container.size or 0) > 0 and container.duration is not None
    except av.FFmpegError:
        return False
