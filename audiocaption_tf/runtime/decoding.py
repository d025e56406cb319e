"""Decode a file, pipe or URL: everything that decodes, at its playback time, with a warning for what was skipped."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from audiocaption_tf.errors import AudioError, AudioWarning, UsageError, WarningHandler, emit_warning, format_os_error
from audiocaption_tf.runtime.byte_reader import ByteReader
from audiocaption_tf.runtime.damage import DamageLog
from audiocaption_tf.runtime.downmix import (
    MAX_AMPLITUDE,
    check_channel_count,
    check_sample_rate,
    compute_window_frames,
    is_in_range,
)
from audiocaption_tf.runtime.media_input import AudioChunk, LiveInput, MediaInput, PcmFormat, get_input_name
from audiocaption_tf.runtime.pcm import SAMPLE_TYPES, iter_pcm_frames
from audiocaption_tf.runtime.playback_clock import PlaybackClock
from audiocaption_tf.runtime.splitting import ContainerSpec, split_input

CHUNK_SAMPLES = 1 << 17  # over all channels
INVALID_SAMPLES_CAUSE = "samples are NaN, infinite or far outside [-1, 1]"
# How much earlier than its declared end a complete recording may end.
END_TOLERANCE_SECONDS = 0.1
CODEC_DELAY_FRAMES = 2200  # headers disagree on whether the encoder's priming counts toward the duration
OTHER_TRACK_TOLERANCE_SECONDS = 1.0  # the last video packet may have no duration


def decode_audio(
    media_input: MediaInput, track: int | None = None, on_warning: WarningHandler = emit_warning
) -> Iterator[AudioChunk]:
    """Yield contiguous `(frames, sample_rate)` chunks, starting at playback time 0.

    `frames` is `(frames, channels)`, of finite floats or integers. The type, rate and channel count can change between
    chunks. A live input yields each packet as it arrives, and warns as soon as it is past a damaged interval.

    Args:
        media_input: A path, a `ByteStream` or a `NetworkStream`.
        track: The audio track's number, from 1. None selects the default track and warns if there are others.
        on_warning: Receives each warning.

    Raises:
        AudioError: Nothing decodes, or the sample rate or the channel count is unsupported.
    """
    if track is not None and (not isinstance(track, int | np.integer) or track < 1):
        raise UsageError(f"track must be an integer from 1 up, not {track!r}")
    name = get_input_name(media_input)
    decoder = _InputDecoder(media_input, track, lambda message: on_warning(AudioWarning(f"{name}: {message}")))
    try:
        yield from decoder.iter_valid_chunks()
    except AudioError as error:
        raise AudioError(f"{name}: {error}") from error


class _InputDecoder:
    """Decodes the containers of one input onto one clock, and continues past those that fail."""

    def __init__(self, media_input: MediaInput, track: int | None, warn: Callable[[str], None]) -> None:
        self._input, self._track, self._warn = media_input, track, warn
        self._is_live = isinstance(media_input, LiveInput)
        self._damage = DamageLog(warn)
        self._clock = PlaybackClock(self._damage)
        self._first_failure: str | None = None
        self._has_reported_tracks = track is not None

    def iter_valid_chunks(self) -> Iterator[AudioChunk]:
        position, has_valid_samples = 0.0, False
        for frames, sample_rate in self._iter_chunks():
            check_sample_rate(sample_rate)
            check_channel_count(frames.shape[1])
            is_mostly_valid = True
            if not is_in_range(frames):
                invalid_indices = np.flatnonzero(~(np.abs(frames) <= MAX_AMPLITUDE).all(axis=1))
                start, end = position + invalid_indices[[0, -1]] / sample_rate
                self._damage.add_interval(start, end, INVALID_SAMPLES_CAUSE)
                is_mostly_valid = 2 * len(invalid_indices) < len(frames)  # otherwise the others are not audio either
                frames = frames.copy()
                frames[invalid_indices if is_mostly_valid else slice(None)] = 0
            has_valid_samples |= is_mostly_valid
            position += len(frames) / sample_rate
            yield frames, sample_rate
            if self._is_live:
                self._damage.flush_before(position)
        if not has_valid_samples:
            raise AudioError(INVALID_SAMPLES_CAUSE if position else self._first_failure or "there are no samples")
        self._damage.flush()

    def _iter_chunks(self) -> Iterator[AudioChunk]:
        try:
            for spec in split_input(self._input):
                try:
                    if spec.pcm_format and spec.pcm_format.encoding in SAMPLE_TYPES and self._track in (None, 1):
                        yield from self._decode_pcm(spec, spec.pcm_format)
                    else:
                        yield from self._decode_container(spec)
                except AudioError as error:
                    self._record_failure(str(error))
        except OSError as error:
            self._record_failure(format_os_error(error))
        except (AudioError, ValueError) as error:  # the latter for a null byte in a path
            self._record_failure(str(error))

    def _decode_pcm(self, spec: ContainerSpec, pcm_format: PcmFormat) -> Iterator[AudioChunk]:
        assert isinstance(spec.file, ByteReader)
        sample_rate, start = pcm_format.sample_rate, self._clock.position
        check_sample_rate(sample_rate)
        # A live producer may write a few milliseconds at a time, but the downmix waits for a complete window anyway.
        frame_multiple = compute_window_frames(sample_rate) if self._is_live else 1
        for frames in iter_pcm_frames(spec.file.iter_blocks(), pcm_format, frame_multiple):
            self._clock.position += len(frames) / sample_rate
            yield frames, sample_rate
        if spec.get_declared_end:
            decoded_end = self._clock.position - start
            self._check_end(spec.get_declared_end(decoded_end, 1 / sample_rate) - decoded_end, sample_rate, None)

    def _decode_container(self, spec: ContainerSpec) -> Iterator[AudioChunk]:
        # Importing FFmpeg takes longer than captioning a clip, and arrays and linear PCM do not need it.
        import av

        from audiocaption_tf.runtime.containers import format_ffmpeg_error, open_container
        from audiocaption_tf.runtime.packets import TrackDecoder
        from audiocaption_tf.runtime.tracks import format_track_notice, select_track

        try:
            with open_container(spec) as container:
                stream = select_track(container, self._track)
                if len(container.streams.audio) > 1 and not self._has_reported_tracks:
                    self._has_reported_tracks = True
                    self._warn(format_track_notice(container, stream))
                decoder = TrackDecoder(container, stream)
                yield from self._clock.align_blocks(decoder, 0 if self._is_live else CHUNK_SAMPLES)
                if spec.get_declared_end:
                    declared_end = spec.get_declared_end(decoder.decoded_end, decoder.time_base)
                else:
                    declared_end = decoder.get_declared_end()
                other_end = decoder.other_tracks_end
                if other_end and declared_end - other_end <= OTHER_TRACK_TOLERANCE_SECONDS:
                    declared_end = 0.0  # it is the end of a longer track
                missing_seconds = max(declared_end, decoder.undecodable_end) - decoder.decoded_end
                self._check_end(missing_seconds, stream.codec_context.sample_rate, decoder.failure)
        except av.FFmpegError as error:
            raise AudioError(format_ffmpeg_error(error)) from error

    def _check_end(self, missing_seconds: float, sample_rate: int, failure: str | None) -> None:
        """Record a container that ended `missing_seconds` before its declared end, or with a `failure`."""
        if missing_seconds > max(END_TOLERANCE_SECONDS, CODEC_DELAY_FRAMES / (sample_rate or math.inf)):
            self._record_failure(failure or "less audio than the container declares", missing_seconds)
        elif failure:
            self._record_failure(failure)

    def _record_failure(self, cause: str, missing_seconds: float = 0.0) -> None:
        self._first_failure = self._first_failure or cause
        self._damage.add_interval(self._clock.position, self._clock.position + missing_seconds, cause)
