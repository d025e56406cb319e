"""Locate the samples of a WAV file. FFmpeg stops at a stale `data` size, and reads big-endian PCM as little-endian."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, Self

from audiocaption_tf.runtime.byte_reader import ByteReader
from audiocaption_tf.runtime.media_input import PcmFormat

SIGNATURE = re.compile(rb"(RIFF|RIFX|RF64|BW64)....WAVE", re.DOTALL)
CHUNK_ID = re.compile(rb"[\w ]{4}")
TAG_SIGNATURES = (b"ID3", b"TAG", b"APETAGEX")
FILE_HEADER_BYTES, CHUNK_HEADER_BYTES = 12, 8
MAX_METADATA_BYTES = 1 << 24
PLACEHOLDER_SIZES = range(0x7E000000, 1 << 32)  # what a program declares when it writes to a pipe
EXTENSIBLE_FORMAT_TAG = 0xFFFE
# FFmpeg's name of each encoding without its byte order, by format tag and bytes per sample.
PCM_ENCODINGS = {
    (1, 1): "u8",
    (1, 2): "s16",
    (1, 3): "s24",
    (1, 4): "s32",
    (3, 4): "f32",
    (3, 8): "f64",
    (6, 1): "alaw",
    (7, 1): "mulaw",
}
MAX_PLAIN_FORMAT_BYTES = 18  # a longer `fmt ` chunk that is not extensible has codec-specific data
# Surround sound may be stored as if it were 16-bit PCM. These begin a frame of S/PDIF, 14-bit DTS and 16-bit DTS.
BITSTREAM_SYNC_WORDS = (b"\x72\xf8\x1f\x4e", b"\xff\x1f\x00\xe8", b"\xfe\x7f\x01\x80", b"\x7f\xfe\x80\x01")
BITSTREAM_PROBE_BYTES = 1 << 14


@dataclass
class WavFile:
    """One WAV file at the current position of `reader`. `data_size` is the declared size of its samples in bytes."""

    reader: ByteReader
    byte_order: Literal["little", "big"]
    header: bytes
    format_chunk: bytes
    data_size: int
    bytes_read: int = 0

    @classmethod
    def parse_header(cls, reader: ByteReader) -> Self | None:
        """Consume everything before the first sample. If that is not a WAV header, consume nothing and return None."""
        if not (signature := SIGNATURE.match(reader.peek(FILE_HEADER_BYTES))):
            return None
        byte_order: Literal["little", "big"] = "big" if signature[1] == b"RIFX" else "little"
        chunks: dict[bytes, bytes] = {}
        offset = FILE_HEADER_BYTES
        while offset < MAX_METADATA_BYTES:
            header = reader.peek(body_offset := offset + CHUNK_HEADER_BYTES)
            chunk_id, size = header[offset : offset + 4], int.from_bytes(header[offset + 4 :], byte_order)
            if len(header) < body_offset:
                break
            if chunk_id == b"data" and b"fmt " in chunks:
                if b"ds64" in chunks:
                    size = int.from_bytes(chunks[b"ds64"][8:16], byte_order)
                reader.skip(body_offset)
                return cls(reader, byte_order, header, chunks[b"fmt "], size)
            if chunk_id == b"data" or size > MAX_METADATA_BYTES:
                break
            chunks.setdefault(chunk_id, reader.peek(body_offset + size)[body_offset:])
            offset = body_offset + size + size % 2
        return None

    def get_pcm_format(self) -> PcmFormat | None:
        """Return the sample format, or None if the samples need FFmpeg's WAV demuxer."""
        is_big_endian = self.byte_order == "big"
        tag, channel_count, sample_rate, frame_bytes, sample_bits, *subformat = struct.unpack_from(
            f"{'>' if is_big_endian else '<'}HHI4xHH8xHH", self.format_chunk.ljust(28, b"\0")
        )
        is_extensible, sample_bytes = tag == EXTENSIBLE_FORMAT_TAG, frame_bytes // max(1, channel_count)
        if is_extensible:
            tag = max(subformat)  # big-endian writers byte-swap either 16 or 32 bits of the GUID
        if not (channel_count and (encoding := PCM_ENCODINGS.get((tag, sample_bytes)))):
            return None
        if not is_big_endian and (
            sample_bits != 8 * sample_bytes
            or (len(self.format_chunk) > MAX_PLAIN_FORMAT_BYTES and not is_extensible)
            or (encoding == "s16" and self._has_bitstream())
        ):
            return None
        suffix = "" if sample_bytes == 1 else "be" if is_big_endian else "le"
        return PcmFormat(sample_rate, channel_count, encoding + suffix)

    def iter_sample_bytes(self) -> Iterator[bytes]:
        """Yield all sample data, including any beyond `data_size`, and stop at the end of this WAV file."""
        for block in self.reader.iter_blocks(self.data_size):
            self.bytes_read += len(block)
            yield block
        self._skip_padding(self.data_size)
        if not self._is_at_chunk():  # the recorder stopped updating the header
            if not self.reader.peek(8).startswith(TAG_SIGNATURES):
                yield from self.reader.iter_blocks()
            return
        while self._is_at_chunk() and not SIGNATURE.match(header := self.reader.peek(FILE_HEADER_BYTES)):
            size = int.from_bytes(header[4:8], self.byte_order)
            self.reader.skip(CHUNK_HEADER_BYTES)
            if header.startswith(b"data"):
                yield from self.reader.iter_blocks(size)
            else:
                self.reader.skip(size)
            self._skip_padding(size)

    def get_declared_end(self, decoded_end: float, time_base: float) -> float:
        """Return the duration in seconds that `data_size` implies, given that `bytes_read` decoded to `decoded_end`."""
        is_unknown = self.data_size in PLACEHOLDER_SIZES or not self.bytes_read
        return 0.0 if is_unknown else decoded_end * self.data_size / self.bytes_read

    def _has_bitstream(self) -> bool:
        prefix = self.reader.peek(BITSTREAM_PROBE_BYTES)
        return any(sync_word in prefix for sync_word in BITSTREAM_SYNC_WORDS)

    def _skip_padding(self, chunk_size: int) -> None:
        """Skip the zero byte after a chunk of odd size, which some writers omit."""
        if chunk_size % 2 and self.reader.peek(1) == b"\0":
            self.reader.skip(1)
            if not self._is_at_chunk() and self.reader.peek(1):  # it was part of a sample
                self.reader.unread(b"\0")

    def _is_at_chunk(self) -> bool:
        header = self.reader.peek(FILE_HEADER_BYTES)
        if not CHUNK_ID.match(header):
            return False
        size = int.from_bytes(header[4:8], self.byte_order)
        return size <= MAX_METADATA_BYTES or header.startswith(b"data") or bool(SIGNATURE.match(header))
