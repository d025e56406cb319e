"""What the index stores about one file's content: its digest, its tags, and an embedding for each segment."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from audiocaption_tf.errors import AudioError, AudioWarning, format_os_error
from audiocaption_tf.runtime.audio import iter_audio_chunks
from audiocaption_tf.runtime.captioner import Sound
from audiocaption_tf.runtime.embedding import describe_state
from audiocaption_tf.runtime.model import Model
from audiocaption_tf.runtime.splitting import ContainerSpec

MAX_CLIP_SECONDS = 12  # a recording up to this long is one segment
MIN_WINDOW_SECONDS, MAX_WINDOW_SECONDS = 2, 7  # of a longer recording; a shorter remainder joins the last window
FRAME_SAMPLES = 1024
SPAN_POWER_RATIO = 1e-3  # a window's span excludes ends that are 30 dB below its peak
TAG_NAMES = frozenset(
    {"title", "comment", "description", "keywords", "subject", "genre", "album", "artist", "ikey", "isbj"}
)
MAX_TAG_CHARACTERS = 2000


class IndexedSegment(NamedTuple):
    """`start` and `end` are seconds. `embedding` is a unit vector `(512,)`. `sources` has one score per source."""

    start: float
    end: float
    text: str
    embedding: np.ndarray
    sources: np.ndarray


class IndexedRecording(NamedTuple):
    """A file's content. `size` is in bytes. It has no `segments` if it does not decode."""

    digest: bytes
    size: int
    tags: str
    segments: list[IndexedSegment]


type AnalysisEvent = IndexedRecording | AudioWarning | AudioError


def compute_digest(path: Path) -> bytes:
    """Return the SHA-256 of the file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def analyze_file(model: Model, file: str) -> list[AnalysisEvent]:
    """Return the file's warnings and error, then its `IndexedRecording` unless the file cannot be read."""
    try:
        digest, size = compute_digest(Path(file)), Path(file).stat().st_size
    except OSError as error:
        return [AudioError(f"{file}: {format_os_error(error)}")]
    events: list[AnalysisEvent] = []
    try:
        segments = encode_segments(model, iter_audio_chunks(file, None, model.sample_rate, None, events.append))
    except AudioError as error:
        return [*events, error, IndexedRecording(digest, size, "", [])]
    return [*events, IndexedRecording(digest, size, read_tags(file), segments)]


def read_tags(file: str) -> str:
    """Return the descriptive tags of the file and of its audio tracks. A BWF description is the tag `comment`."""
    import av

    from audiocaption_tf.runtime.containers import open_container

    try:
        with open_container(ContainerSpec(f"file:{file}", options={"max_probe_packets": "1"})) as container:
            tag_maps = [container.metadata, *(stream.metadata for stream in container.streams.audio)]
    except av.FFmpegError:  # `decode_audio` repairs some headers that FFmpeg alone rejects
        return ""
    values = (value for tags in tag_maps for name, value in tags.items() if name.lower() in TAG_NAMES)
    return " ".join(value[:MAX_TAG_CHARACTERS] for value in values).encode(errors="replace").decode()


def encode_segments(model: Model, chunks: Iterable[np.ndarray]) -> list[IndexedSegment]:
    """Encode chunks of mono `(samples,)` at the model's rate. A long recording's all-zero windows are omitted."""
    segments, offset = [], 0
    for samples, is_clip in _split_windows(model, chunks):
        if is_clip or samples.any():
            first, last = (0, len(samples)) if is_clip else _find_active_span(samples)
            outputs = dict(describe_state(model, Sound.from_chunks(model, [samples]).state))
            start, end = ((offset + index) / model.sample_rate for index in (first, last))
            caption = model.build_caption(outputs, start, end)
            segments.append(
                IndexedSegment(caption.start, caption.end, caption.text, outputs["embedding"], outputs["sources"])
            )
        offset += len(samples)
    return segments


def _split_windows(model: Model, chunks: Iterable[np.ndarray]) -> Iterator[tuple[np.ndarray, bool]]:
    """Yield consecutive windows, each with whether it is the entire recording.

    A window ends at the quietest frame that its length limits allow, since half of a short sound embeds badly.
    """
    min_samples, max_samples = MIN_WINDOW_SECONDS * model.sample_rate, MAX_WINDOW_SECONDS * model.sample_rate
    min_frames, max_frames = min_samples // FRAME_SAMPLES, max_samples // FRAME_SAMPLES
    buffered, is_clip = np.zeros(0, np.float32), True
    for chunk in chunks:
        buffered = np.concatenate([buffered, chunk])
        is_clip &= len(buffered) <= MAX_CLIP_SECONDS * model.sample_rate
        while not is_clip and len(buffered) >= max_samples + min_samples:
            power = _compute_frame_power(buffered[min_frames * FRAME_SAMPLES : max_frames * FRAME_SAMPLES])
            window, buffered = np.split(buffered, [(min_frames + power.argmin()) * FRAME_SAMPLES])
            yield window, False
    yield buffered, is_clip


def _compute_frame_power(samples: np.ndarray) -> np.ndarray:
    return np.add.reduceat(np.square(samples), np.arange(0, len(samples), FRAME_SAMPLES))


def _find_active_span(samples: np.ndarray) -> tuple[int, int]:
    """Return the range of indices that remains after trimming quiet frames from both ends."""
    power = _compute_frame_power(samples)
    loud_frames = np.flatnonzero(power >= power.max() * SPAN_POWER_RATIO)
    return int(loud_frames[0]) * FRAME_SAMPLES, min(len(samples), int(loud_frames[-1] + 1) * FRAME_SAMPLES)
