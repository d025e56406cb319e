"""The SQLite index. Recordings are keyed by content, so a renamed, copied or touched file is not decoded again.

Every change is a transaction that leaves the index valid, so any number of processes may use it, and be killed.
"""

import hashlib
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import platformdirs

from audiocaption_tf.errors import UsageError
from audiocaption_tf.runtime.embedding import EMBEDDING_SIZE
from audiocaption_tf.runtime.model import Model
from audiocaption_tf.search.analysis import IndexedRecording, IndexedSegment, compute_digest
from audiocaption_tf.search.keywords import build_document

APPLICATION_ID, FORMAT_VERSION = int.from_bytes(b"ACTF"), 1
LOCK_TIMEOUT_SECONDS = 120
BATCH_SEGMENTS = 256  # the float32 embeddings of a batch fit in the L2 cache
SCORE_SCALE = 127
SCHEMA = (
    "CREATE TABLE model (digest BLOB NOT NULL)",
    "CREATE TABLE libraries (id INTEGER PRIMARY KEY, directory BLOB NOT NULL UNIQUE)",
    """CREATE TABLE recordings (
        id INTEGER PRIMARY KEY, digest BLOB NOT NULL UNIQUE, size INTEGER NOT NULL, tags TEXT NOT NULL)""",
    "CREATE INDEX recordings_by_size ON recordings (size)",
    """CREATE TABLE segments (
        id INTEGER PRIMARY KEY, recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
        start REAL NOT NULL, end REAL NOT NULL, text TEXT NOT NULL, vector BLOB NOT NULL)""",
    "CREATE INDEX segments_by_recording ON segments (recording)",
    """CREATE TABLE files (
        id INTEGER PRIMARY KEY, library INTEGER NOT NULL, path BLOB NOT NULL, signature TEXT NOT NULL,
        recording INTEGER NOT NULL, UNIQUE (library, path))""",
    "CREATE VIRTUAL TABLE keywords USING fts5 (document, tokenize = 'porter unicode61')",
    "CREATE TRIGGER delete_keywords AFTER DELETE ON files BEGIN DELETE FROM keywords WHERE rowid = old.id; END",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


class SegmentBatch(NamedTuple):
    """One row for each segment of each file.

    `embeddings` is `(rows, 512)` with unit length, and `sources` is `(rows, sources)` from 0 to 1.
    """

    file_ids: np.ndarray
    segment_ids: np.ndarray
    embeddings: np.ndarray
    sources: np.ndarray


def create_default_path(directory: Path, language: str) -> Path:
    """Return the path of the index of `directory` in the user's cache directory, which is created as private."""
    cache_directory = platformdirs.user_cache_path("audiocaption", appauthor=False) / "search"
    cache_directory.mkdir(0o700, parents=True, exist_ok=True)
    key = hashlib.sha256(os.fsencode(directory.resolve()) + b"\0" + language.encode())
    return cache_directory / f"{key.hexdigest()[:32]}.sqlite"


@contextmanager
def open_index(path: Path, directory: Path, model: Model) -> Iterator[SearchIndex]:
    """Open or create the index at `path`, for the library in `directory`. Another model's content is deleted."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path.absolute(), timeout=LOCK_TIMEOUT_SECONDS, autocommit=True)) as connection:
            yield SearchIndex(connection, path, directory, compute_digest(model.path))
    except sqlite3.DatabaseError as error:
        is_invalid = getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
        cause = "not a search index, or a damaged one; choose another --index, or delete it" if is_invalid else error
        raise UsageError(f"{path}: {cause}") from error


def _pack_vector(segment: IndexedSegment) -> bytes:
    """Return the embedding, scaled to its peak, then the source scores, as int8."""
    values = np.concatenate([segment.embedding / np.abs(segment.embedding).max(), segment.sources])
    return bytes(np.round(values * SCORE_SCALE).astype(np.int8))


class SearchIndex:
    """One library in an index. Call its methods inside `open_transaction`. Paths are relative to `directory`."""

    def __init__(self, connection: sqlite3.Connection, path: Path, directory: Path, model_digest: bytes) -> None:
        self.path, self.directory = path, directory
        self._execute, self._connection, self._model_digest = connection.execute, connection, model_digest
        self._execute("PRAGMA foreign_keys = ON")
        library = (os.fsencode(directory.resolve()),)
        with self._run_transaction("IMMEDIATE"):
            self._check_format()
            if self._execute("SELECT digest FROM model").fetchone() != (model_digest,):
                for table in ("keywords", "files", "segments", "recordings", "model"):
                    self._execute(f"DELETE FROM {table}")
                self._execute("INSERT INTO model VALUES (?)", (model_digest,))
            self._execute("INSERT OR IGNORE INTO libraries (directory) VALUES (?)", library)
            (self._library_id,) = self._execute("SELECT id FROM libraries WHERE directory = ?", library).fetchone()

    def _check_format(self) -> None:
        """Create the tables in an empty database, and reject any database but an index of this format."""
        application_id, version, table_count = self._execute(
            "SELECT * FROM pragma_application_id, pragma_user_version, (SELECT count(*) FROM sqlite_schema)"
        ).fetchone()
        if not (application_id or version or table_count):
            for statement in SCHEMA:
                self._execute(statement)
        elif application_id != APPLICATION_ID:
            raise UsageError(f"{self.path}: is a database, but not a search index; choose another --index")
        elif version != FORMAT_VERSION:
            raise UsageError(
                f"{self.path}: the index has format {version}, and this release reads {FORMAT_VERSION}; "
                "upgrade audiocaption-tf, or choose another --index"
            )

    @contextmanager
    def _run_transaction(self, mode: str) -> Iterator[None]:
        self._execute(f"BEGIN {mode}")
        try:
            yield
            self._execute("COMMIT")
        finally:
            if self._connection.in_transaction:
                self._execute("ROLLBACK")

    @contextmanager
    def open_transaction(self, *, write: bool = False) -> Iterator[None]:
        """Commit on success and roll back otherwise. With `write`, wait for the write lock first."""
        with self._run_transaction("IMMEDIATE" if write else "DEFERRED"):
            if self._execute("SELECT digest FROM model").fetchone() != (self._model_digest,):
                raise UsageError(f"{self.path}: a concurrent search uses another model; give each its own --index")
            yield

    def get_file_path(self, path: bytes) -> Path:
        return self.directory / os.fsdecode(path)

    def read_signatures(self) -> dict[bytes, str]:
        """Return the stored result of `scan_library`."""
        return dict(self._execute("SELECT path, signature FROM files WHERE +library = ?", (self._library_id,)))

    def has_recording_of_size(self, size: int) -> bool:
        return bool(self._execute("SELECT 1 FROM recordings WHERE size = ?", (size,)).fetchone())

    def add_recording(self, recording: IndexedRecording) -> None:
        """Store the recording, unless its digest is present."""
        cursor = self._execute("INSERT OR IGNORE INTO recordings (digest, size, tags) VALUES (?, ?, ?)", recording[:3])
        if cursor.rowcount:
            self._connection.executemany(
                "INSERT INTO segments (recording, start, end, text, vector) VALUES (?, ?, ?, ?, ?)",
                [(cursor.lastrowid, *segment[:3], _pack_vector(segment)) for segment in recording.segments],
            )

    def link_file(self, path: bytes, signature: str, digest: bytes) -> bool:
        """Store that `path` has the recording with `digest`. Return False if there is no such recording."""
        recording = self._execute("SELECT id, tags FROM recordings WHERE digest = ?", (digest,)).fetchone()
        if recording is None:
            return False
        self.delete_files([path])
        file_id = self._execute(
            "INSERT INTO files (library, path, signature, recording) VALUES (?, ?, ?, ?)",
            (self._library_id, path, signature, recording[0]),
        ).lastrowid
        document = build_document(f"{path.rpartition(b'.')[0].decode(errors='replace')} {recording[1]}")
        self._execute("INSERT INTO keywords (rowid, document) VALUES (?, ?)", (file_id, document))
        return True

    def delete_files(self, paths: Iterable[bytes]) -> None:
        rows = ((self._library_id, path) for path in paths)
        self._connection.executemany("DELETE FROM files WHERE library = ? AND path = ?", rows)

    def delete_unused_recordings(self) -> None:
        self._execute("DELETE FROM recordings WHERE id NOT IN (SELECT recording FROM files)")

    def match_phrase(self, phrase: str) -> np.ndarray:
        """Return the ids of the files, in any library, whose path or tags contain an FTS5 phrase."""
        return np.fromiter((row[0] for row in self._execute("SELECT rowid FROM keywords(?)", (phrase,))), np.int64)

    def iter_segment_batches(self) -> Iterator[SegmentBatch]:
        """Yield all segments of this library's files, `BATCH_SEGMENTS` at a time."""
        cursor = self._execute(
            "SELECT files.id, segments.id, vector FROM files CROSS JOIN segments USING (recording) WHERE +library = ?",
            (self._library_id,),
        )
        while rows := cursor.fetchmany(BATCH_SEGMENTS):
            file_ids, segment_ids, blobs = zip(*rows, strict=True)
            vectors = np.frombuffer(b"".join(blobs), np.int8).reshape(len(rows), -1)
            embeddings = vectors[:, :EMBEDDING_SIZE].astype(np.float32)
            embeddings /= np.sqrt(np.vecdot(embeddings, embeddings))[:, None]
            sources = vectors[:, EMBEDDING_SIZE:] * np.float32(1 / SCORE_SCALE)
            yield SegmentBatch(np.array(file_ids), np.array(segment_ids), embeddings, sources)

    def read_segment(self, file_id: int, segment_id: int) -> tuple[Path, float, float, str]:
        """Return the file's path, and the segment's start, end and caption."""
        path, start, end, text = self._execute(
            "SELECT path, start, end, text FROM files, segments WHERE files.id = ? AND segments.id = ?",
            (file_id, segment_id),
        ).fetchone()
        return self.get_file_path(path), start, end, text
