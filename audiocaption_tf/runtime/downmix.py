"""Convert audio of any channel count and sample rate to a model's mono input."""

import math

import numpy as np
import soxr

from audiocaption_tf.errors import AudioError

MIN_SAMPLE_RATE, MAX_SAMPLE_RATE = 1_000, 768_000
WINDOW_SECONDS = 0.064
INACTIVE_POWER_RATIO = 1e-3  # a channel 30 dB below the loudest one is excluded from the mix
INVERTED_CORRELATION = -0.5
MIN_OFFSET_RATIO = 0.25  # audible sound cannot move a window's mean by this fraction of its standard deviation
RESAMPLE_FRAMES = 1 << 16  # per call, which bounds the size of soxr's buffers
MAX_BUFFER_SAMPLES = 1 << 19  # over all channels; enough to amortize the fixed cost of a downmix
MAX_CHANNELS = 256
MAX_AMPLITUDE = 31  # 30 dB over full scale: integers that were cast to float, not a loud recording


def check_sample_rate(sample_rate: object) -> None:
    """Raise `AudioError` unless `sample_rate` is a number from `MIN_SAMPLE_RATE` to `MAX_SAMPLE_RATE`."""
    if (
        not isinstance(sample_rate, (int, float, np.integer, np.floating))
        or not MIN_SAMPLE_RATE <= sample_rate <= MAX_SAMPLE_RATE
    ):
        raise AudioError(f"the sample rate must be {MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE} Hz, not {sample_rate!r}")


def check_channel_count(channel_count: int) -> None:
    """Raise `AudioError` if `channel_count` exceeds `MAX_CHANNELS`."""
    if channel_count > MAX_CHANNELS:
        raise AudioError(
            f"samples must be (frames, channels) with at most {MAX_CHANNELS} channels, not {channel_count}"
        )


def compute_window_frames(sample_rate: float) -> int:
    """Return the length of one downmix window at `sample_rate` Hz."""
    return round(sample_rate * WINDOW_SECONDS)


def is_in_range(samples: np.ndarray) -> bool:
    """Return whether no sample is NaN or beyond `MAX_AMPLITUDE`."""
    if samples.dtype.kind != "f" or not samples.size:
        return True
    return bool(-MAX_AMPLITUDE <= samples.min() <= samples.max() <= MAX_AMPLITUDE)


class DownmixResampler:
    """A streaming downmix and resampler, whose output does not depend on how the input is split into chunks.

    The mean of the channels would attenuate a sound next to silent channels and cancel one in opposite phase, and a
    DC offset would click at both ends. So each window gets its own coefficients, which are the channel weights and
    the offset, interpolated linearly from the previous window's. A single channel with no offset is unchanged.

    Args:
        source_rate: The sample rate of the input in Hz.
        target_rate: The sample rate of the output in Hz.
        block_samples: The consumer's block size. Input is buffered until it can complete another block of output,
            which saves calls and delays no block. None buffers `MAX_BUFFER_SAMPLES`, for the highest throughput.
        start_index: The index of the first output sample in the consumer's stream.

    Attributes:
        next_index: The index of the next output sample in the consumer's stream.
    """

    def __init__(
        self, source_rate: float, target_rate: int, block_samples: int | None = 1, start_index: int = 0
    ) -> None:
        check_sample_rate(source_rate)
        self.next_index = self._start_index = start_index
        self._rate_ratio, self._block_samples = target_rate / float(source_rate), block_samples
        self._window_frames = compute_window_frames(source_rate)
        self._resampler = (
            None if source_rate == target_rate else soxr.ResampleStream(float(source_rate), target_rate, 1)
        )
        self._buffer = np.empty((0, 0), np.float32)  # (channels, capacity); reused, to avoid page faults
        self._buffered_frames = self._processed_frames = 0
        self._coefficients: np.ndarray | None = None  # (channels + 1, 1), of the last window

    def feed(self, frames: np.ndarray) -> np.ndarray:
        """Take finite float or integer `(frames, channels)`, and return the float32 `(samples,)` that are ready.

        An error changes no state.
        """
        if not frames.size:
            return np.zeros(0, np.float32)
        self._append_frames(frames)
        ready_frames = self._buffered_frames - self._buffered_frames % self._window_frames
        is_full = ready_frames * len(self._buffer) >= MAX_BUFFER_SAMPLES
        if not (is_full or (ready_frames and self._can_complete_block(ready_frames))):
            return np.zeros(0, np.float32)
        return self._process_buffer(ready_frames)

    def close(self) -> np.ndarray:
        """Return the buffered samples."""
        parts = []
        if ready_frames := self._buffered_frames - self._buffered_frames % self._window_frames:
            parts.append(self._process_buffer(ready_frames))
        window, self._buffered_frames = self._buffer[:, None, : self._buffered_frames], 0
        if not window.size:
            mono = np.zeros(0, np.float32)
        elif self._coefficients is None:
            mono = self._mix_windows(window)
        else:  # a partial window is too short to measure
            mono = _apply_coefficients(window, self._coefficients).ravel()
        parts.append(self._resampler.resample_chunk(mono, last=True) if self._resampler else mono)
        self.next_index += len(parts[-1])
        return np.concatenate(parts)

    def _append_frames(self, frames: np.ndarray) -> None:
        channel_count, start, end = frames.shape[1], self._buffered_frames, self._buffered_frames + len(frames)
        if len(self._buffer) not in (0, channel_count):
            raise AudioError(f"the number of channels changed from {len(self._buffer)} to {channel_count}")
        if end > self._buffer.shape[1]:
            capacity = end + self._window_frames + MAX_BUFFER_SAMPLES // channel_count
            previous_buffer, self._buffer = self._buffer, np.empty((channel_count, capacity), np.float32)
            if start:
                self._buffer[:, :start] = previous_buffer[:, :start]
        _copy_as_float(frames, self._buffer[:, start:end])
        self._buffered_frames = end

    def _can_complete_block(self, frame_count: int) -> bool:
        """Return whether processing `frame_count` more frames could move `next_index` into a later block."""
        if self._block_samples is None:
            return False
        max_index = self._start_index + math.ceil((self._processed_frames + frame_count) * self._rate_ratio)
        min_delay_samples = 2 if self._resampler else 0  # soxr's filter always looks further ahead than this
        return (max_index - min_delay_samples) // self._block_samples > self.next_index // self._block_samples

    def _process_buffer(self, frame_count: int) -> np.ndarray:
        """Remove the first `frame_count` frames, a multiple of the window, from the buffer, and return their output."""
        buffer = self._buffer
        mono = self._mix_windows(buffer[:, :frame_count].reshape(len(buffer), -1, self._window_frames))
        slices = (mono[start : start + RESAMPLE_FRAMES] for start in range(0, frame_count, RESAMPLE_FRAMES))
        output = np.concatenate([*map(self._resampler.resample_chunk, slices)]) if self._resampler else mono.copy()
        self.next_index += len(output)
        self._processed_frames += frame_count
        self._buffered_frames -= frame_count
        buffer[:, : self._buffered_frames] = buffer[:, frame_count : frame_count + self._buffered_frames]
        return output

    def _mix_windows(self, windows: np.ndarray) -> np.ndarray:
        """(channels, windows, frames) -> (windows * frames,), which may be a view of the input."""
        current = _compute_coefficients(windows)
        first = current[:, :1] if self._coefficients is None else self._coefficients
        previous = np.concatenate([first, current[:, :-1]], axis=1)
        self._coefficients = current[:, -1:]
        if len(windows) == 1 and not (first[-1].any() or current[-1].any()):
            return windows.ravel()
        mono = _apply_coefficients(windows, previous)
        if (changed := (current != previous).any(axis=0).nonzero()[0]).size:
            ramp = np.linspace(0, 1, windows.shape[2], dtype=np.float32)
            mono[changed] += ramp * _apply_coefficients(windows[:, changed], (current - previous)[:, changed])
        return mono.ravel()


def _copy_as_float(frames: np.ndarray, output: np.ndarray) -> None:
    """Copy `(frames, channels)` to `output`, `(channels, frames)`, scaling integers to [-1, 1)."""
    if frames.dtype == "<i2" and frames.shape[1] == 2 and frames.flags.c_contiguous:
        packed = frames.view("<i4")[:, 0]  # the most common format; unlike a strided copy, this is vectorized
        output[0], output[1] = packed.astype(np.int16), packed >> 16
    else:
        output[...] = frames.T
    if frames.dtype.kind != "f":
        output *= np.float32(2.0 ** (1 - 8 * frames.itemsize))
    if frames.dtype.kind == "u":
        output -= 1


def _apply_coefficients(windows: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """(channels, windows, frames), (channels + 1, windows) -> (windows, frames)"""
    mono: np.ndarray = np.vecmat(coefficients[:-1].T, windows.swapaxes(0, 1))
    if coefficients[-1].any():
        mono -= coefficients[-1, :, None]
    return mono


def _compute_coefficients(windows: np.ndarray) -> np.ndarray:
    """(channels, windows, frames) -> (channels + 1, windows): each channel's weight, then the offset to subtract."""
    frame_count = windows.shape[2]
    power = np.vecdot(windows, windows) / frame_count
    mean = np.vecdot(windows, np.ones(frame_count, np.float32)) / frame_count
    variance = np.maximum(power - mean**2, 0)
    if len(windows) == 1:
        weights = np.ones_like(mean)
    else:
        window_indices, loudest = np.arange(windows.shape[1]), variance.argmax(axis=0)
        max_variance = variance[loudest, window_indices]
        is_active = variance >= INACTIVE_POWER_RATIO * max_variance
        if len(windows) == 2:  # stereo has only one pair, so the loudest channel need not be copied
            product = np.where(loudest == [[0], [1]], power, np.vecdot(*windows) / frame_count)
        else:
            product = np.vecdot(windows, windows[loudest, window_indices]) / frame_count
        covariance = product - mean * mean[loudest, window_indices]
        signs = np.where(covariance < INVERTED_CORRELATION * np.sqrt(variance * max_variance), -1, 1)
        signs *= signs[is_active.argmax(axis=0), window_indices]  # keeps the polarity when the loudest channel changes
        weights = (signs * is_active / is_active.sum(axis=0)).astype(np.float32)
    offset = sum(weights * np.where(mean**2 > MIN_OFFSET_RATIO**2 * variance, mean, 0))
    return np.vstack([weights, offset])
