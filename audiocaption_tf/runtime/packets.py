"""Decode the packets of one audio track, continuing past those that fail."""

from collections.abc import Iterator
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.stream import Discard, Disposition, Stream

from audiocaption_tf.errors import format_os_error
from audiocaption_tf.runtime.wav import PLACEHOLDER_SIZES, TAG_SIGNATURES

MAX_CONSECUTIVE_DEMUX_ERRORS = 100
MAX_JITTER_SECONDS = 0.01  # a frame whose timestamp deviates by more starts a new block


class DecodedBlock(NamedTuple):
    """Contiguous `samples`, `(frames, channels)`. `timestamp` is in seconds, or None to continue the previous block."""

    samples: np.ndarray
    sample_rate: int
    timestamp: float | None
    follows_damage: bool

    @property
    def duration(self) -> float:
        """In seconds."""
        return len(self.samples) / self.sample_rate


class TrackDecoder:
    """Decodes `stream`. All times are in seconds on the container's clock.

    Attributes:
        has_video: Whether there is a video track, not counting cover art.
        start_time: The time at which playback starts, or None if that is the first frame's.
        decoded_end: The end of the last decoded frame.
        undecodable_end: The end of the last packet that failed to decode.
        other_tracks_end: The end of the last packet of any other track.
        failure: The cause, if reading stopped before the end of the input or inside a packet.
    """

    def __init__(self, container: InputContainer, stream: av.AudioStream) -> None:
        self._container, self._stream = container, stream
        self.time_base = float(stream.time_base or 0)
        self.has_video = any(not video.disposition & Disposition.attached_pic for video in container.streams.video)
        self.start_time: float | None = None
        if (self.has_video or len(container.streams.audio) > 1) and container.start_time is not None:
            self.start_time = container.start_time / av.time_base
        self.decoded_end = self.undecodable_end = self.other_tracks_end = 0.0
        self.failure: str | None = None
        if stream.codec_context.name == "flac":  # saves interleaving the channels, which the downmix would undo
            stream.codec_context.options["request_sample_fmt"] = "s16p"  # deeper samples become s32p
        # MP4 declares the duration of each track, so the packets of the others need not be read.
        self._has_track_duration = container.format.name.startswith("mov")
        for other in container.streams if self._has_track_duration else ():
            if other is not stream:
                other.discard = Discard.all

    def iter_blocks(self, block_samples: int) -> Iterator[DecodedBlock]:
        """Join the codec's frames, which are too short to process efficiently, into blocks.

        A block ends at a discontinuity, at a change of format, or once it has `block_samples` over all channels.
        """
        fifo, block_format = av.AudioFifo(), None
        block_timestamp: float | None = None
        block_follows_damage, block_end, block_frames, buffered_frames = False, 0.0, 0, 0
        time_base = self.time_base

        def read_block() -> DecodedBlock:
            joined = fifo.read()
            assert joined is not None
            return DecodedBlock(_convert_to_array(joined), joined.sample_rate, block_timestamp, block_follows_damage)

        for frame, follows_damage in self._iter_frames():
            pts, frame_count, sample_rate = frame.pts, frame.samples, frame.sample_rate
            timestamp = self.decoded_end if pts is None else pts * time_base
            frame_format = (sample_rate, frame.format, frame.layout)
            if follows_damage or frame_format != block_format or abs(timestamp - block_end) > MAX_JITTER_SECONDS:
                if buffered_frames:
                    yield read_block()
                fifo, block_format, buffered_frames = av.AudioFifo(), frame_format, 0
                block_frames = max(1, block_samples // frame.layout.nb_channels)
            if not buffered_frames:
                block_timestamp = None if pts is None else timestamp
                block_follows_damage, block_end = follows_damage, timestamp
            frame.pts = None  # the FIFO rejects any jitter
            fifo.write(frame)
            duration = frame_count / sample_rate
            self.decoded_end = timestamp + duration
            block_end += duration
            buffered_frames += frame_count
            if buffered_frames >= block_frames:
                yield read_block()
                buffered_frames = 0
        if buffered_frames:
            yield read_block()

    def _iter_frames(self) -> Iterator[tuple[av.AudioFrame, bool]]:
        """Yield each frame, and whether a corrupt or undecodable packet precedes it."""
        has_exact_packets = self._container.format.name != "wav"  # with `ignore_length`, the last read is always short
        has_frames = follows_damage = is_incomplete = is_inside_tag = False
        for packet in self._iter_packets():
            if packet.size and has_exact_packets:
                is_incomplete = packet.is_corrupt
            try:
                frames = self._stream.decode(packet)
            except av.FFmpegError:
                # FFmpeg delivers a tag after an MP3 file's audio as packets: dozens, if it contains cover art.
                is_inside_tag |= bytes(packet).startswith(TAG_SIGNATURES)
                follows_damage |= not is_inside_tag
                if packet.pts is not None and not is_inside_tag:
                    self.undecodable_end = (packet.pts + (packet.duration or 0)) * self.time_base
                    if self.start_time is None and not has_frames:
                        self.start_time = packet.pts * self.time_base
                continue
            for frame in frames:
                yield frame, follows_damage
                has_frames, follows_damage, is_inside_tag = True, False, False
            follows_damage |= is_incomplete
        if is_incomplete:
            self.failure = self.failure or "truncated"

    def get_declared_end(self) -> float:
        """Return the end time in the container's header, or 0 if FFmpeg only estimated it."""
        if self._container.duration_estimation_method != "stream":
            return 0.0
        declared_bytes = (
            (self._container.duration or 0) * (self._stream.codec_context.bit_rate or 0) // (8 * av.time_base)
        )
        if self._container.format.name == "aiff" and declared_bytes in PLACEHOLDER_SIZES:
            return 0.0
        if self._has_track_duration:
            return (min(0, self._stream.start_time or 0) + (self._stream.duration or 0)) * self.time_base
        return (min(0, self._container.start_time or 0) + (self._container.duration or 0)) / av.time_base

    def _iter_packets(self) -> Iterator[av.Packet[Stream]]:
        error_count, stream_index = 0, self._stream.index
        while True:
            try:
                for packet in self._container.demux():
                    error_count = 0
                    if packet.stream_index == stream_index:
                        yield packet
                    elif packet.pts is not None:
                        end = (packet.pts + (packet.duration or 0)) * float(packet.time_base)
                        self.other_tracks_end = max(self.other_tracks_end, end)
                return
            except (av.FFmpegError, OSError) as error:
                error_count += 1
                if not isinstance(error, av.InvalidDataError) or error_count > MAX_CONSECUTIVE_DEMUX_ERRORS:
                    self.failure = f"reading failed: {format_os_error(error)}"
                    return


def _convert_to_array(frame: av.AudioFrame) -> np.ndarray:
    """Return the samples as `(frames, channels)`."""
    if frame.format.name.startswith("s64"):  # which `to_ndarray` rejects
        [frame] = av.AudioResampler("flt").resample(frame)
    samples = frame.to_ndarray(copy=frame.format.is_planar and frame.layout.nb_channels > 1)
    return samples.reshape(frame.samples, -1) if len(samples) == 1 else samples.T
