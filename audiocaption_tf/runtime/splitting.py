"""Split an input into consecutive containers, since a file may be several WAV files or Ogg links in sequence."""

import io
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path

from audiocaption_tf.errors import AudioError, UsageError
from audiocaption_tf.runtime.byte_reader import READ_BYTES, ByteReader
from audiocaption_tf.runtime.media_input import ByteStream, MediaInput, NetworkStream, PcmFormat
from audiocaption_tf.runtime.ogg import CAPTURE_PATTERN, OggLink
from audiocaption_tf.runtime.wav import WavFile

NETWORK_PROTOCOLS = "http,https,rtmp,rtmps,rtp,srtp,tcp,tls,udp,crypto"  # RTSP is a demuxer on top of these
# With `ignore_length`, `WavFile` decides where the samples end. By default, probing for a codec hidden in the PCM
# takes longer than captioning.
WAV_OPTIONS = {"ignore_length": "1", "max_probe_packets": "1"}
PROBE_BYTES = 1 << 14
PIPE_READ_BYTES = 1 << 16  # the capacity of a pipe; each read allocates this much, however little it returns

type DeclaredEndFunction = Callable[[float, float], float]


@dataclass(frozen=True)
class ContainerSpec:
    """The arguments that open one container.

    Attributes:
        file: A URL for FFmpeg, or a file object.
        format: The name of FFmpeg's demuxer, or None to probe for it.
        options: FFmpeg's options for the protocol and the demuxer.
        timeout_seconds: The limit for opening and for each read.
        get_declared_end: Maps `(decoded_end, time_base)` to the end time in the header, all in seconds, for formats
            in which FFmpeg cannot determine it.
        pcm_format: Set if `file` is a `ByteReader` of headerless samples.
    """

    file: str | ByteReader | io.BufferedIOBase
    format: str | None = None
    options: Mapping[str, str] = field(default_factory=dict)
    timeout_seconds: float | None = None
    get_declared_end: DeclaredEndFunction | None = None
    pcm_format: PcmFormat | None = None


def split_input(media_input: MediaInput) -> Iterator[ContainerSpec]:
    """Yield the containers of `media_input` in playback order. Each is valid until the next one is requested."""
    if isinstance(media_input, NetworkStream):
        options = {"protocol_whitelist": NETWORK_PROTOCOLS, **media_input.options}
        yield ContainerSpec(media_input.url, options=options, timeout_seconds=media_input.timeout_seconds)
    elif isinstance(media_input, ByteStream):
        yield from _split_file(media_input.file, None, media_input.pcm_format)
    else:
        path = Path(media_input)
        with path.open("rb") as file:
            yield from _split_file(file, path, None)


def _split_file(file: io.BufferedIOBase, path: Path | None, pcm_format: PcmFormat | None) -> Iterator[ContainerSpec]:
    is_seekable = file.seekable() and file.tell() == 0
    reader = ByteReader(iter(partial(file.read1, READ_BYTES if is_seekable else PIPE_READ_BYTES), b""))
    if not reader.peek(1):
        raise AudioError("the file is empty" if path else "there are no samples")
    if spec := _parse_container(reader):
        while spec:
            yield spec
            assert isinstance(spec.file, ByteReader)
            spec.file.skip()
            spec = _parse_container(reader)
    elif path is None and not _has_header(reader):
        if pcm_format is None:
            raise UsageError("the input has no recognized header; for raw PCM, give --rate")
        yield _create_pcm_spec(reader, pcm_format)
    elif not is_seekable:
        yield ContainerSpec(reader)
    elif path:
        yield ContainerSpec(f"file:{path}")  # without the prefix, a colon in the name would select a protocol
    else:
        file.seek(0)
        yield ContainerSpec(file)


def _parse_container(reader: ByteReader) -> ContainerSpec | None:
    """Return the WAV file or Ogg link at the position of `reader`, if there is one."""
    if wav := WavFile.parse_header(reader):
        if pcm_format := wav.get_pcm_format():
            return _create_pcm_spec(ByteReader(wav.iter_sample_bytes()), pcm_format, wav.get_declared_end)
        content = ByteReader(chain([wav.header], wav.iter_sample_bytes()))
        return ContainerSpec(content, "wav", WAV_OPTIONS, get_declared_end=wav.get_declared_end)
    if reader.peek(len(CAPTURE_PATTERN)) == CAPTURE_PATTERN:
        link = OggLink(reader)
        return ContainerSpec(ByteReader(link.iter_bytes()), "ogg", get_declared_end=link.get_declared_end)
    return None


def _create_pcm_spec(
    reader: ByteReader, pcm_format: PcmFormat, get_declared_end: DeclaredEndFunction | None = None
) -> ContainerSpec:
    options = {"sample_rate": str(pcm_format.sample_rate), "ch_layout": f"{pcm_format.channel_count}C"}
    return ContainerSpec(reader, pcm_format.encoding, options, None, get_declared_end, pcm_format)


def _has_header(reader: ByteReader) -> bool:
    from audiocaption_tf.runtime.containers import is_encoded_audio

    return is_encoded_audio(reader.peek(PROBE_BYTES))
