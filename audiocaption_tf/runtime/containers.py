"""Open containers with FFmpeg, and tell them from raw PCM."""

import io
from collections.abc import Mapping

import av
from av.container import InputContainer

from audiocaption_tf.errors import format_os_error
from audiocaption_tf.runtime.splitting import ContainerSpec

BUFFER_BYTES = 1 << 16
# FLV and MPEG-PS have no stream table, so a track that starts late is found only by reading up to it.
DEEP_PROBE_OPTIONS = {"probesize": str(256 << 20), "analyzeduration": str(3600 * av.time_base)}
# Headers that can be longer than the probed prefix: ID3, FLAC, Matroska, ASF, AIFF, CAF, AVI, Wave64, MXF and FLV.
LONG_HEADER_SIGNATURES = (
    *(b"ID3", b"fLaC", b"\x1aE\xdf\xa3", b"0&\xb2u", b"FORM", b"caff"),
    *(b"RIFF", b"riff", b"\x06\x0e+4", b"FLV\1"),
)
# Raw PCM can reach these probe scores by chance, but streams of frames with no file header often score no higher.
AMBIGUOUS_PROBE_SCORES = range(25, 51)
FRAMED_FORMATS = frozenset({"aac", "ac3", "eac3", "mp3", "mpeg", "mpegts"})


def open_container(spec: ContainerSpec) -> InputContainer:
    """Open the container. The caller closes it."""
    container = _open_with_options(spec, {})
    if not container.streams.audio and isinstance(spec.file, str) and spec.file.startswith("file:"):
        container.close()
        container = _open_with_options(spec, DEEP_PROBE_OPTIONS)
    return container


def _open_with_options(spec: ContainerSpec, extra_options: Mapping[str, str]) -> InputContainer:
    options = {"protocol_whitelist": "file", **spec.options, **extra_options}  # a playlist must not open URLs
    return av.open(
        spec.file, "r", spec.format, container_options=options, buffer_size=BUFFER_BYTES, timeout=spec.timeout_seconds
    )


def format_ffmpeg_error(error: av.FFmpegError) -> str:
    """Return the cause of `error` for a message."""
    if isinstance(error, av.ExitError):
        return "timed out"
    return format_os_error(error) if isinstance(error, OSError) else f"not audio, or damaged ({error.strerror})"


def is_encoded_audio(prefix: bytes) -> bool:
    """Return whether the input that starts with `prefix` is in a format that FFmpeg recognizes, and not raw PCM."""
    if prefix.startswith(LONG_HEADER_SIGNATURES) or prefix[4:8] == b"ftyp":
        return True
    try:
        with open_container(ContainerSpec(io.BytesIO(prefix))) as container:
            if container.probe_score in AMBIGUOUS_PROBE_SCORES:
                return container.format.name in FRAMED_FORMATS and bool(container.streams.audio)
            return container.probe_score >= AMBIGUOUS_PROBE_SCORES.stop
    except av.FFmpegError, OSError:
        return False
