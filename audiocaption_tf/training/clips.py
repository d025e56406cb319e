"""Identifies training recordings by their content, and checks that they decode."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from audiocaption_tf.errors import AudioError, format_os_error
from audiocaption_tf.files import write_atomically
from audiocaption_tf.runtime import audio
from audiocaption_tf.training.progress import track_progress

PROBE_SAMPLE_RATE = 16000
PROBE_THREAD_COUNT = 4


@dataclass(frozen=True, slots=True)
class TrainingClip:
    """One recording. Files with the same bytes have the same `digest`, and are one clip."""

    file: Path
    digest: str
    seconds: float
    captions: list[list[str]] = field(default_factory=list)
    label: str = ""
    has_user_captions: bool = True  # otherwise `captions` is empty, or has only the caption of `label`


def iter_captions(clips: Iterable[TrainingClip]) -> Iterator[list[str]]:
    return (caption for clip in clips for caption in clip.captions)


def probe_files(files: Sequence[Path], cache_directory: Path | None) -> dict[Path, TrainingClip | str]:
    """Return a clip without captions, or an error message, for each file.

    A file is decoded in full unless `cache_directory` has its duration from an earlier call.
    """
    with ThreadPoolExecutor(PROBE_THREAD_COUNT) as pool:
        results = pool.map(partial(_probe_file, cache_directory=cache_directory), files)
        return dict(zip(files, track_progress(results, "checking audio", "file", total=len(files)), strict=True))


def _probe_file(file: Path, cache_directory: Path | None) -> TrainingClip | str:
    try:
        with file.open("rb") as content:
            digest = hashlib.file_digest(content, "sha256").hexdigest()[:32]
    except OSError as error:
        return f"{file}: {format_os_error(error)}"
    duration_path = cache_directory / "seconds" / digest if cache_directory else None
    if duration_path and duration_path.is_file():
        return TrainingClip(file, digest, float(duration_path.read_text()))
    try:
        seconds = sum(map(len, audio.iter_audio_chunks(file, None, PROBE_SAMPLE_RATE))) / PROBE_SAMPLE_RATE
    except AudioError as error:
        return str(error)
    if not seconds:
        return f"{file}: there are no samples"
    if duration_path:
        with write_atomically(duration_path) as partial_path:
            partial_path.write_text(repr(seconds))
    return TrainingClip(file, digest, seconds)
