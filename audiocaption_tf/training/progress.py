"""Progress output on stderr."""

import sys
from collections.abc import Iterable

from tqdm import tqdm


def format_field(name: str, value: str) -> str:
    return f"{name:<12} {value}"


def report_phase(name: str, detail: str) -> None:
    """Print one line. Unlike a progress bar, it also appears in a log file."""
    print(format_field(name, detail), file=sys.stderr)


def track_progress[Item](items: Iterable[Item], description: str, unit: str, **options: int) -> tqdm[Item]:
    """Wrap `items` in a transient progress bar, which is shown only on a terminal. `options` go to `tqdm`."""
    return tqdm(items, description, leave=False, disable=None, unit=unit, **options)
