"""Recordings as MP3 data URIs, in constant memory."""

import base64
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import av

from audiocaption_tf.runtime.audio import iter_audio_chunks

BASE64_CHUNK_BYTES = 3 << 16  # a multiple of 3, so that only the last chunk is padded


def encode_mp3_uri(file: Path, *, sample_rate: int, bit_rate: int, **options: str) -> Iterator[str]:
    """Encode `file` eagerly as mono MP3 without its tags, and return an iterator over the parts of its data URI.

    Args:
        file: The recording. `AudioError` is raised if it cannot be decoded.
        sample_rate: The MP3's sample rate in Hz.
        bit_rate: The MP3's bit rate in bit/s.
        options: Options of FFmpeg's libmp3lame encoder.
    """
    with ExitStack() as cleanup:
        mp3_file = cleanup.enter_context(tempfile.TemporaryFile())
        with av.open(mp3_file, "w", format="mp3") as container:
            stream = container.add_stream("mp3", sample_rate, options, layout="mono", bit_rate=bit_rate)
            for samples in filter(len, iter_audio_chunks(file, None, sample_rate)):
                frame = av.AudioFrame.from_ndarray(samples[None], format="fltp", layout="mono")
                frame.sample_rate = sample_rate
                container.mux(stream.encode(frame))
            container.mux(stream.encode(None))
        cleanup.pop_all()  # the iterator closes the file
    return _iter_data_uri(mp3_file)


def _iter_data_uri(mp3_file: IO[bytes]) -> Iterator[str]:
    with mp3_file:
        mp3_file.seek(0)
        yield "data:audio/mpeg;base64,"
        while chunk := mp3_file.read(BASE64_CHUNK_BYTES):
            yield base64.b64encode(chunk).decode()
