"""A progress bar that imports tqdm only if it is visible, since the import takes longer than captioning a clip."""

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TextIO

from audiocaption_tf.cli import print_diagnostic


class ProgressBar:
    """Visible if `is_enabled` and stderr is a terminal. `options` are tqdm's."""

    def __init__(self, is_enabled: bool = True, **options: Any) -> None:
        self._bar = None
        if is_enabled and sys.stderr.isatty():
            from tqdm import tqdm

            self._bar = tqdm(leave=False, **options)

    def hide_during_write(self, output: TextIO) -> AbstractContextManager[None]:
        """Clear the bar while a line is written to `output`."""
        return self._bar.external_write_mode(output) if self._bar is not None and output.isatty() else nullcontext()

    def print_diagnostic(self, message: object) -> None:
        with self.hide_during_write(sys.stderr):
            print_diagnostic(message)

    def update(self, increment: float = 1) -> None:
        if self._bar is not None:
            self._bar.update(increment)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def create_file_progress(file_count: int) -> ProgressBar:
    """Return a bar that counts files, and is hidden for a single one."""
    return ProgressBar(file_count > 1, total=file_count, unit="file")
