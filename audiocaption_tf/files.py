"""Atomic output files: a killed process, a full disk or a mistyped path never damages an existing file."""

import mmap
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from audiocaption_tf.errors import UsageError

PARTIAL_PREFIX = ".partial-"  # the prefix of a temporary file's name


@dataclass(frozen=True)
class OutputType:
    """A type of output file, identified by `marker`: bytes that every such file contains."""

    name: str
    marker: bytes

    def check_replaceable(self, path: Path) -> None:
        """Raise `UsageError` unless `path` is absent, empty or a file of this type."""
        if path.exists() and not (path.is_file() and (not path.stat().st_size or self._matches_file(path))):
            raise UsageError(f"{path} exists and is not {self.name}; choose another path, or delete it")

    def _matches_file(self, path: Path) -> bool:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return content.find(self.marker) >= 0


@contextmanager
def open_output(path: Path, output_type: OutputType) -> Iterator[IO[bytes]]:
    """Yield a binary file whose content atomically replaces `path` on success.

    The file has no name, so a process that is killed while it produces the content leaves nothing behind.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with _rename_os_errors(path), tempfile.TemporaryFile(dir=path.parent) as content:
        yield content
        output_type.check_replaceable(path)
        content.seek(0)
        with write_atomically(path) as partial_path, partial_path.open("wb") as file:
            shutil.copyfileobj(content, file)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a hidden temporary path with the same suffix. On success, sync that file and rename it to `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_name(f"{PARTIAL_PREFIX}{uuid.uuid4().hex}{path.suffix}")
    try:
        with _rename_os_errors(path):
            yield partial_path
            with partial_path.open("rb+") as file:
                os.fsync(file.fileno())
            partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)


@contextmanager
def _rename_os_errors(path: Path) -> Iterator[None]:
    """Report an `OSError` with `path` as its file name, since a temporary name is meaningless to the user."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
