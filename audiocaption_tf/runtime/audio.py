"""Files, streams and arrays as mono samples at a model's sample rate."""

import os
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from audiocaption_tf.errors import AudiocaptionError, AudioError, UsageError, WarningHandler, emit_warning
from audiocaption_tf.runtime.decoding import CHUNK_SAMPLES, decode_audio
from audiocaption_tf.runtime.downmix import MAX_AMPLITUDE, DownmixResampler, check_channel_count, is_in_range
from audiocaption_tf.runtime.media_input import AudioChunk, LiveInput, MediaInput

type Audio = MediaInput | ArrayLike


def load_audio(path: str | os.PathLike[str], sample_rate: int) -> np.ndarray:
    """Decode an entire file to float32 mono `(samples,)` at `sample_rate` Hz."""
    return np.concatenate(list(iter_audio_chunks(path, None, sample_rate)))


def iter_audio_chunks(
    audio: Audio,
    source_rate: float | None,
    sample_rate: int,
    track: int | None = None,
    on_warning: WarningHandler = emit_warning,
) -> Iterator[np.ndarray]:
    """Yield `audio` as contiguous chunks of float32 mono `(samples,)`, starting at playback time 0.

    Args:
        audio: A path, a `ByteStream`, a `NetworkStream` or an array of samples.
        source_rate: The sample rate of an array in Hz, and otherwise None.
        sample_rate: The sample rate of the output in Hz.
        track: See `decode_audio`.
        on_warning: See `decode_audio`.
    """
    if isinstance(audio, str | os.PathLike | LiveInput):
        if source_rate is not None:
            raise UsageError(
                f"a file has its own sample rate, but sample_rate is {source_rate!r}; give a specificity by keyword"
            )
        chunks = decode_audio(audio, track, on_warning)
    elif source_rate is None:
        raise UsageError("give a file's path, or an array of samples and its sample rate")
    elif track is not None:
        raise UsageError(f"track={track!r} applies to a file, not to an array of samples")
    else:
        chunks = ((convert_to_frames(frames), source_rate) for frames in _split_array(audio))
    yield from convert_to_mono(chunks, sample_rate, 1 if isinstance(audio, LiveInput) else None)


def convert_to_mono(chunks: Iterable[AudioChunk], sample_rate: int, block_samples: int | None) -> Iterator[np.ndarray]:
    """Yield the output of a `MonoConverter`. If `chunks` raises an error, the buffered samples precede it."""
    converter = MonoConverter(sample_rate, block_samples)
    try:
        for frames, source_rate in chunks:
            if (samples := converter.feed(frames, source_rate)).size:
                yield samples
    except AudiocaptionError:
        if (samples := converter.flush()).size:
            yield samples
        raise
    yield converter.flush()


class MonoConverter:
    """A `DownmixResampler` for input whose sample rate and channel count may change. It takes the same arguments."""

    def __init__(self, target_rate: int, block_samples: int | None) -> None:
        self._target_rate, self._block_samples = target_rate, block_samples
        self._resampler: DownmixResampler | None = None
        self._input_format: tuple[float, int] | None = None

    def feed(self, frames: np.ndarray, source_rate: float) -> np.ndarray:
        """Take valid `(frames, channels)` at `source_rate` Hz, and return the float32 `(samples,)` that are ready."""
        if self._resampler and self._input_format == (source_rate, frames.shape[1]):
            return self._resampler.feed(frames)
        previous = self._resampler
        buffered_samples = self.flush()
        start_index = previous.next_index if previous else 0
        self._resampler = DownmixResampler(source_rate, self._target_rate, self._block_samples, start_index)
        self._input_format = source_rate, frames.shape[1]
        samples = self._resampler.feed(frames)
        return np.concatenate([buffered_samples, samples]) if buffered_samples.size else samples

    def flush(self) -> np.ndarray:
        """Return the buffered samples. Later input starts a new block."""
        resampler, self._resampler = self._resampler, None
        return resampler.close() if resampler else np.zeros(0, np.float32)


def convert_to_frames(samples: ArrayLike) -> np.ndarray:
    """Validate float or integer samples, `(frames,)` or `(frames, channels)`, and return `(frames, channels)`."""
    frames = _validate_array(samples)
    check_channel_count(frames.shape[1])
    if not is_in_range(frames):
        if not np.isfinite(frames).all():
            raise AudioError("samples are NaN or infinite")
        peak = float(np.abs(frames).max())
        if peak > MAX_AMPLITUDE**2 or np.square(frames, dtype=float).mean() > MAX_AMPLITUDE**2:  # not a few outliers
            raise AudioError(f"float samples must lie in [-1, 1], but these reach {peak:.0f}")
    return frames


def _validate_array(samples: ArrayLike) -> np.ndarray:
    try:
        array = np.asarray(samples)
    except (TypeError, ValueError) as error:
        raise AudioError(f"the samples are not an array: {error}") from error
    # 64-bit integers, as from a list of ints, do not define a full scale.
    if array.dtype.kind != "f" and (array.dtype.kind not in "iu" or array.itemsize > 4):
        raise AudioError(f"samples must be floats or 8, 16 or 32-bit integers, not {array.dtype.name}")
    if array.ndim not in (1, 2):
        raise AudioError(f"samples must have one or two dimensions, not the shape {array.shape}")
    return array[:, None] if array.ndim == 1 else array


def _split_array(samples: ArrayLike) -> Iterator[np.ndarray]:
    array = _validate_array(samples)
    if not array.size:
        raise AudioError("there are no samples")
    if array.shape[1] > array.shape[0]:  # channels first, as from librosa and torchaudio
        array = array.T
    chunk_frames = max(1, CHUNK_SAMPLES // array.shape[1])
    for start in range(0, len(array), chunk_frames):
        yield array[start : start + chunk_frames]
