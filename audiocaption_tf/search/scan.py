"""List a library's audio files with their stat signatures. This runs before every query."""

import os
from pathlib import Path

from audiocaption_tf.errors import AudioError, format_os_error
from audiocaption_tf.runtime.directories import ErrorHandler, has_audio_suffix, iter_file_entries


def scan_library(directory: Path, on_error: ErrorHandler) -> dict[bytes, str]:
    """Map the relative path of each regular audio file to a signature that changes with its content.

    The signature includes ctime, since taggers and archivers preserve mtime. `on_error` receives the error for each
    unreadable directory or file.
    """
    prefix_length = len(os.path.join(os.fsencode(directory), b""))  # noqa: PTH118
    signatures: dict[bytes, str] = {}
    for entry in iter_file_entries(directory, on_error):
        try:
            if has_audio_suffix(entry.name) and entry.is_file():
                stat = entry.stat()
                signatures[entry.path[prefix_length:]] = f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
        except OSError as error:
            on_error(AudioError(f"{os.fsdecode(entry.path)}: {format_os_error(error)}"))
    return signatures


def parse_file_size(signature: str) -> int:
    """Return the size in bytes from a signature of `scan_library`."""
    return int(signature.partition(" ")[0])
