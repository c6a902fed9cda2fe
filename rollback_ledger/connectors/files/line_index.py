"""Where a site's steps have put their lines in one file.

A *version* is a size and a checksum. While the file still begins with those bytes it has only been appended to, and
the offsets of that version's lines are exact, however many equal lines there are. Any other edit starts a new version.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

_SCHEMA = """
PRAGMA journal_mode = TRUNCATE;
PRAGMA synchronous = FULL;
CREATE TABLE IF NOT EXISTS versions (id INTEGER PRIMARY KEY, size INTEGER, checksum INTEGER, inode TEXT);
CREATE TABLE IF NOT EXISTS lines (
    key TEXT PRIMARY KEY, state TEXT, text TEXT, version INTEGER, start INTEGER,
    made_room INTEGER, alone INTEGER, above INTEGER
) WITHOUT ROWID;
"""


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


class LineIndex:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def line(self, key: str) -> Line | None:
        row = self._connection.execute("SELECT * FROM lines WHERE key = ?", (key,)).fetchone()
        return Line(*row) if row else None

    def version(self, number: int) -> Version:
        return Version(*self._connection.execute("SELECT * FROM versions WHERE id = ?", (number,)).fetchone())

    def latest(self) -> Version | None:
        row = self._connection.execute("SELECT * FROM versions ORDER BY id DESC LIMIT 1").fetchone()
        return Version(*row) if row else None

    def has_twin(self, line: Line) -> bool:
        query = "SELECT 1 FROM lines WHERE text = ? AND key != ? AND state != 'removed'"
        return self._connection.execute(query, (line.text, line.key)).fetchone() is not None

    def put(self, line: Line, version: Version | None = None) -> None:
        with self._connection:
            self._connection.execute("REPLACE INTO lines VALUES (?, ?, ?, ?, ?, ?, ?, ?)", line)
            if version is not None:
                self._put_version(version)

    def carry_over(self, old: Version, current: Version) -> None:
        """The file begins as an earlier version did. Its lines are back, unless a later step wrote the same there."""
        with self._connection:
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
        with self._connection:
            for statement in (
                "UPDATE lines SET state = 'removed', text = '' WHERE key = :key",
                f"UPDATE lines SET start = start - :length WHERE {later} > :start",
                f"UPDATE lines SET made_room = :made_room, above = :above WHERE {later} = :start",
            ):
                self._connection.execute(statement, values)
            self._put_version(version)

    def _put_version(self, version: Version) -> None:
        self._connection.execute("REPLACE INTO versions VALUES (?, ?, ?, ?)", version)


@contextmanager
def open_index(path: Path) -> Iterator[LineIndex]:
    """The caller holds the file's name lock. SQLite's own locks are off, since they do not survive a fork."""
    path.touch(mode=0o600)
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?nolock=1", uri=True)) as connection:
            connection.executescript(_SCHEMA)
            yield LineIndex(connection)
    except sqlite3.Error as error:
        raise OSError(f"the record of its lines in {path} cannot be used: {error}") from error
