"""Where a site's steps have put their lines in one file.

A *version* is a size and a checksum. While the file still begins with those bytes it has only been appended to, and
the offsets of that version's lines are exact, however many equal lines there are. Any other edit starts a new version.
"""

import errno
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

from rollback_producers import disk

_SCHEMA = """
PRAGMA journal_mode = TRUNCATE;
PRAGMA synchronous = FULL;
CREATE TABLE IF NOT EXISTS versions (id INTEGER PRIMARY KEY, size INTEGER, checksum INTEGER, inode TEXT);
CREATE TABLE IF NOT EXISTS lines (
    key TEXT PRIMARY KEY, state TEXT, text TEXT, version INTEGER, start INTEGER,
    made_room INTEGER, alone INTEGER, above INTEGER
) WITHOUT ROWID;
-- Of the lines that are not in UTF-8.
CREATE TABLE IF NOT EXISTS encodings (key TEXT PRIMARY KEY, encoding TEXT) WITHOUT ROWID;
"""
_TRIAL_BYTES = 64 * 1024


class Version(NamedTuple):
    id: int
    size: int
    checksum: int
    inode: str


class Line(NamedTuple):
    key: str
    """Its step's idempotency key."""
    state: Literal["standing", "removed", "unsure"]
    text: str
    """With its line ending."""
    version: int
    start: int
    made_room: bool
    """It is why the file exists, or why the line above has an ending."""
    alone: bool
    """The file had no equal line when it was added."""
    above: int
    """A checksum of the line above."""
    encoding: str = "utf-8"


class LineIndex:
    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        self._connection = connection
        self._path = path

    def line(self, key: str) -> Line | None:
        query = "SELECT lines.*, coalesce(encoding, 'utf-8') FROM lines LEFT JOIN encodings USING (key) WHERE key = ?"
        row = self._row(query, key)
        return Line(*row) if row else None

    def version(self, number: int) -> Version:
        return Version(*self._row("SELECT * FROM versions WHERE id = ?", number))

    def latest(self) -> Version | None:
        row = self._row("SELECT * FROM versions ORDER BY id DESC LIMIT 1")
        return Version(*row) if row else None

    def has_twin(self, line: Line) -> bool:
        query = "SELECT 1 FROM lines WHERE text = ? AND key != ? AND state != 'removed'"
        return self._row(query, line.text, line.key) is not None

    def put(self, line: Line, version: Version | None = None) -> None:
        with _os_errors(self._path), self._connection:
            self._connection.execute("REPLACE INTO lines VALUES (?, ?, ?, ?, ?, ?, ?, ?)", line[:-1])
            if line.encoding != "utf-8":
                self._connection.execute("REPLACE INTO encodings VALUES (?, ?)", (line.key, line.encoding))
            if version is not None:
                self._put_version(version)

    def carry_over(self, old: Version, current: Version) -> None:
        """The file begins as an earlier version did. Its lines are back, unless a later step wrote the same there."""
        with _os_errors(self._path), self._connection:
            self._put_version(current)
            self._connection.execute(
                """UPDATE lines SET version = ?1 WHERE version = ?2 AND state = 'standing' AND (start, text) NOT IN (
                    SELECT start, text FROM lines WHERE version > ?2 AND state != 'removed')""",
                (current.id, old.id),
            )

    def remove(self, line: Line, length: int, version: Version) -> None:
        """The line that takes its place also takes on what it owed: the file, or the ending above."""
        later = "version = :version AND state = 'standing' AND start"
        values = {**line._asdict(), "length": length}
        with _os_errors(self._path), self._connection:
            for statement in (
                "UPDATE lines SET state = 'removed', text = '' WHERE key = :key",
                f"UPDATE lines SET start = start - :length WHERE {later} > :start",
                f"UPDATE lines SET made_room = :made_room, above = :above WHERE {later} = :start",
            ):
                self._connection.execute(statement, values)
            self._put_version(version)

    def _row(self, query: str, *values: object) -> Any:
        with _os_errors(self._path):
            return self._connection.execute(query, values).fetchone()

    def _put_version(self, version: Version) -> None:
        self._connection.execute("REPLACE INTO versions VALUES (?, ?, ?, ?)", version)


@contextmanager
def open_index(path: Path) -> Iterator[LineIndex]:
    """The caller holds the file's name lock. SQLite's own locks are off, since they do not survive a fork."""
    path.touch(mode=0o600)
    with _os_errors(path), closing(sqlite3.connect(f"{path.as_uri()}?nolock=1", uri=True)) as connection:
        connection.executescript(_SCHEMA)
        yield LineIndex(connection, path)


@contextmanager
def _os_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
            raise OSError(errno.ENOSPC, "No space left on device", str(path)) from error
        if isinstance(error, sqlite3.OperationalError):
            # SQLite has only "disk I/O error" for a quota or a limit. A write of our own gets the system's reason.
            with disk.writing_to(path), tempfile.TemporaryFile(dir=path.parent) as trial:
                disk.write_at(trial.fileno(), path.stat().st_size, [bytes(_TRIAL_BYTES)])
        raise OSError(errno.EIO, f"the record of lines in {path}: {error}", str(path)) from error
