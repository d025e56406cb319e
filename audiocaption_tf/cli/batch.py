"""Caption or otherwise process many files on all cores, in input order."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from audiocaption_tf.cli.options import load_captioner
from audiocaption_tf.errors import AudiocaptionError, AudioError, AudioWarning
from audiocaption_tf.runtime.audio import iter_audio_chunks
from audiocaption_tf.runtime.caption import Caption
from audiocaption_tf.runtime.captioner import Sound
from audiocaption_tf.runtime.stream import SegmentCaptioner

MAX_CLIP_SECONDS = 30  # a longer file gets a timeline
# Starting a process costs about as much as captioning this many clips, or this many bytes of long recordings.
MIN_POOL_FILES, MIN_POOL_BYTES = 64, 16 << 20
MAX_CHUNK_FILES = 8


class CaptionOptions(NamedTuple):
    """The command-line options that apply to each file."""

    model: str | None
    language: str | None
    specificity: str
    timeline: bool
    track: int | None


class CaptionRecord(NamedTuple):
    caption: Caption
    is_timed: bool


type FileEvent = CaptionRecord | AudioWarning | AudioError
type FileFunction[Event] = Callable[[str], Iterable[Event]]


class FileCaptioner:
    """A loaded model with the options to apply to each file."""

    def __init__(self, options: CaptionOptions) -> None:
        self.options = options
        self._model = load_captioner(options.model, options.language).model
        self._target_specificity = self._model.parse_specificity(options.specificity)

    def caption_file(self, file: str) -> Iterator[FileEvent]:
        """Yield the file's captions, then its warnings, then the error that ended it, if any."""
        diagnostics: list[AudioWarning | AudioError] = []
        try:
            chunks = iter_audio_chunks(file, None, self._model.sample_rate, self.options.track, diagnostics.append)
            # Buffer up to MAX_CLIP_SECONDS, because the duration in a header is unreliable.
            buffered_chunks, sample_count = [], 0
            for chunk in chunks:
                buffered_chunks.append(chunk)
                sample_count += len(chunk)
                if self.options.timeline or sample_count > MAX_CLIP_SECONDS * self._model.sample_rate:
                    segment_captioner = SegmentCaptioner(self._model, self._target_specificity)
                    for caption in segment_captioner.iter_captions(chain(buffered_chunks, chunks)):
                        yield CaptionRecord(caption, is_timed=True)
                    break
            else:
                caption = Sound.from_chunks(self._model, buffered_chunks).describe(self.options.specificity)
                yield CaptionRecord(caption, is_timed=False)
        except AudioError as error:
            diagnostics.append(error)
        yield from diagnostics


def caption_files(captioner: FileCaptioner, files: list[str], job_count: int | None) -> Generator[Iterable[FileEvent]]:
    """Yield each file's events, in order."""
    return process_files(captioner.caption_file, partial(_create_caption_function, captioner.options), files, job_count)


def _create_caption_function(options: CaptionOptions) -> FileFunction[FileEvent]:
    return FileCaptioner(options).caption_file


def process_files[Event](
    process_file: FileFunction[Event],
    create_worker_function: Callable[[], FileFunction[Event]],
    files: list[str],
    job_count: int | None,
) -> Generator[Iterable[Event]]:
    """Yield each file's events, in order.

    Args:
        process_file: Yields the events of one file in this process.
        create_worker_function: Picklable. Returns the equivalent of `process_file` in a worker process.
        files: The paths to process.
        job_count: The number of processes. None uses every core if the work outweighs starting processes.
    """
    if len(files) < 2 or job_count == 1 or (job_count is None and not _is_pool_worthwhile(files)):
        yield from map(process_file, files)
        return
    import multiprocessing
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

    # Processes, since decoding holds the GIL between packets; spawned, since a fork would copy native threads' locks.
    pool = ProcessPoolExecutor(
        job_count, multiprocessing.get_context("spawn"), _initialize_worker, (create_worker_function,)
    )
    chunk_size = min(MAX_CHUNK_FILES, 1 + len(files) // (16 * (job_count or os.process_cpu_count() or 1)))
    previous_handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # runs the cleanup
    try:
        yield from pool.map(_process_in_worker, files, chunksize=chunk_size)
    except BrokenProcessPool as error:
        raise AudiocaptionError("a worker process was killed; try --jobs 1") from error
    finally:
        pool.terminate_workers()
        signal.signal(signal.SIGTERM, previous_handler)


def _is_pool_worthwhile(files: list[str]) -> bool:
    sizes = (path.stat().st_size for path in map(Path, files) if path.is_file())
    return os.process_cpu_count() != 1 and (len(files) >= MIN_POOL_FILES or sum(sizes) >= MIN_POOL_BYTES)


_worker_function: FileFunction[Any]


def _initialize_worker(create_function: Callable[[], FileFunction[Any]]) -> None:
    global _worker_function
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # on Ctrl-C, exit immediately and without a traceback
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    _worker_function = create_function()


def _exit_with_parent() -> None:
    """End this worker when its parent process ends, which after SIGKILL runs no cleanup."""
    import multiprocessing

    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _process_in_worker(file: str) -> list[Any]:
    return list(_worker_function(file))
