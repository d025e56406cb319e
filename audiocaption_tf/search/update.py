"""Bring an index up to date with its library."""

import time
from collections.abc import Callable, Iterable, Mapping
from itertools import batched

from audiocaption_tf.search.analysis import IndexedRecording, compute_digest
from audiocaption_tf.search.index import SearchIndex
from audiocaption_tf.search.scan import parse_file_size

COMMIT_SECONDS = 1.0
LINK_BATCH_FILES = 256

# Takes file names, and yields the recording of each in order, or None if it cannot be read.
type AnalysisFunction = Callable[[list[str]], Iterable[IndexedRecording | None]]


def update_index(
    index: SearchIndex,
    signatures: Mapping[bytes, str],
    analyze_files: AnalysisFunction,
    *,
    is_scan_complete: bool = True,
) -> None:
    """Make the index contain exactly the files of `signatures`, from `scan_library`, decoding only new content.

    If `is_scan_complete` is False, the recordings of missing files are retained, since those may become readable again.
    """
    with index.open_transaction():
        stored_signatures = index.read_signatures()
    if stored_signatures == signatures:
        return
    with index.open_transaction(write=True):
        index.delete_files(path for path, signature in stored_signatures.items() if signatures.get(path) != signature)
    changed_paths = sorted(path for path, signature in signatures.items() if stored_signatures.get(path) != signature)
    new_paths = [
        path
        for batch in batched(changed_paths, LINK_BATCH_FILES, strict=False)
        for path in _link_known_content(index, batch, signatures)
    ]
    uncommitted: list[tuple[bytes, IndexedRecording]] = []
    commit_time = time.monotonic()
    try:
        recordings = analyze_files([str(index.get_file_path(path)) for path in new_paths])
        for path, recording in zip(new_paths, recordings, strict=True):
            if recording:
                uncommitted.append((path, recording))
            if time.monotonic() - commit_time >= COMMIT_SECONDS:
                _store_recordings(index, uncommitted, signatures)
                uncommitted, commit_time = [], time.monotonic()
    finally:
        _store_recordings(index, uncommitted, signatures)
    if is_scan_complete:
        with index.open_transaction(write=True):
            index.delete_unused_recordings()


def _link_known_content(index: SearchIndex, paths: tuple[bytes, ...], signatures: Mapping[bytes, str]) -> list[bytes]:
    """Link the files whose content is in the index, and return the paths of the others."""
    with index.open_transaction():
        candidates = [path for path in paths if index.has_recording_of_size(parse_file_size(signatures[path]))]
    digests = {}
    for path in candidates:
        try:
            digests[path] = compute_digest(index.get_file_path(path))
        except OSError:  # `analyze_files` reports it
            continue
    with index.open_transaction(write=True):
        return [
            path for path in paths if not (path in digests and index.link_file(path, signatures[path], digests[path]))
        ]


def _store_recordings(
    index: SearchIndex, recordings: Iterable[tuple[bytes, IndexedRecording]], signatures: Mapping[bytes, str]
) -> None:
    with index.open_transaction(write=True):
        for path, recording in recordings:
            index.add_recording(recording)
            index.link_file(path, signatures[path], recording.digest)
