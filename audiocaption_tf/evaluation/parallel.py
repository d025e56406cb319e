"""A thread pool and a progress bar for per-clip work."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from tqdm import tqdm


def show_progress[Result](results: Iterable[Result], clip_count: int, description: str) -> Iterator[Result]:
    """Yield `results`, with a progress bar if stderr is a terminal."""
    yield from tqdm(results, description, clip_count, leave=False, disable=None, unit="clip")


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], description: str
) -> Iterator[Result]:
    """Yield `function(item)` in order, from one thread for each core. The number of pending results is bounded.

    This scales where `function` runs mostly in FFmpeg, soxr or LiteRT, which release the GIL.
    """
    thread_count = os.process_cpu_count() or 1
    with ThreadPoolExecutor(thread_count) as pool:
        yield from show_progress(pool.map(function, items, buffersize=2 * thread_count), len(items), description)
