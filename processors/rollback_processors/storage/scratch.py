"""A temporary file that holds events by run while they are checked, however many there are."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from rollback_schemas.envelope import Event
from rollback_schemas.errors import LedgerError

_SCHEMA = """
CREATE TABLE events (line INTEGER PRIMARY KEY, run_id TEXT, id TEXT, source TEXT, body BLOB);
CREATE UNIQUE INDEX by_identity ON events (run_id, id, source);
CREATE INDEX by_run ON events (run_id);
CREATE TABLE runs (run_id TEXT PRIMARY KEY, line INTEGER, started INTEGER, needs_start INTEGER);
"""
_NOTE_RUN = """INSERT INTO runs VALUES (?, ?, ?, ?) ON CONFLICT (run_id) DO UPDATE
    SET started = started OR excluded.started, needs_start = needs_start OR excluded.needs_start"""


class Scratch:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._execute = connection.execute
        connection.executescript(_SCHEMA)

    def add(self, line: int, event: Event, body: bytes, *, starts_its_run: bool, needs_a_start: bool) -> None:
        self._execute("INSERT INTO events VALUES (?, ?, ?, ?, ?)", (line, event.subject, event.id, event.source, body))
        self._execute(_NOTE_RUN, (event.subject, line, starts_its_run, needs_a_start))

    def run_ids(self) -> Iterator[str]:
        return (run_id for (run_id,) in self._execute("SELECT run_id FROM runs ORDER BY line"))

    def bodies(self, run_id: str, skip: int) -> Iterator[bytes]:
        query = "SELECT body FROM events INDEXED BY by_run WHERE run_id = ? ORDER BY line LIMIT -1 OFFSET ?"
        return (body for (body,) in self._execute(query, (run_id, skip)))

    def with_the_id_of(self, event: Event) -> tuple[int, bytes] | None:
        """Its line and body."""
        query = "SELECT line, body FROM events WHERE run_id = ? AND id = ? AND source = ?"
        found: tuple[int, bytes] | None = self._execute(query, (event.subject, event.id, event.source)).fetchone()
        return found

    def has_event(self, run_id: str, event_id: str) -> bool:
        query = "SELECT 1 FROM events WHERE run_id = ? AND id = ?"
        return self._execute(query, (run_id, event_id)).fetchone() is not None

    def first_run_without_a_start(self) -> tuple[str, int] | None:
        """With its first line."""
        query = "SELECT run_id, line FROM runs WHERE needs_start AND NOT started ORDER BY line"
        found: tuple[str, int] | None = self._execute(query).fetchone()
        return found


@contextmanager
def scratch_for(name: str) -> Iterator[Scratch]:
    try:
        with closing(sqlite3.connect("")) as connection:  # A temporary file, which SQLite removes.
            yield Scratch(connection)
    except sqlite3.Error as error:
        raise LedgerError(f"Cannot keep a working copy of {name}: {error}. Set TMPDIR to a folder with room.") from None
