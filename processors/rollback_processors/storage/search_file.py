"""The search index's own database. It lies beside the store, so building it never holds up a writer of the ledger."""

import json
import sqlite3
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from rollback_processors.storage.database import Database
from rollback_processors.storage.rows import execute_for_rows
from rollback_processors.storage.tables import DERIVED_VERSION
from rollback_producers.errors import LedgerUnavailable

_VERSION = 1_000 * DERIVED_VERSION + 1
"""Raise the last part when the tables, the texts or the terms change. An index of another version is built again."""
_PLACES_IN_A_SECOND = 2**24
_LAST_SECOND = 2**38

_SCHEMA = (
    "CREATE TABLE progress (position INTEGER, newest_read INTEGER, fingerprint TEXT, holes INTEGER)",
    "INSERT INTO progress VALUES (0, 0, '', 0)",
    """CREATE TABLE entries (
        place INTEGER PRIMARY KEY,  -- the second in which the run started, and then a count, so that a time is a range
        run_id TEXT NOT NULL UNIQUE,
        app TEXT NOT NULL,
        status TEXT NOT NULL,
        started_at REAL NOT NULL,
        labels TEXT NOT NULL,
        texts TEXT NOT NULL,
        step_ids TEXT NOT NULL,
        awaits TEXT,
        read_up_to INTEGER NOT NULL
    )""",
    "CREATE INDEX awaiting ON entries (awaits) WHERE awaits IS NOT NULL",
    "CREATE VIRTUAL TABLE terms USING fts5(words, content='', detail=none, columnsize=0, tokenize=ascii)",
    f"PRAGMA user_version = {_VERSION}",
)
_ENTRY = "run_id, app, status, started_at, labels, texts, step_ids, awaits, read_up_to"
_FILE = "INSERT INTO terms (rowid, words) SELECT CAST(key AS INTEGER), value FROM json_each(?)"
_UNFILE = "INSERT INTO terms (terms, rowid, words) SELECT 'delete', CAST(key AS INTEGER), value FROM json_each(?)"
_AMONG = "IN (SELECT value FROM json_each(?))"


class Progress(NamedTuple):
    position: int = 0
    """Every event up to here is in the index."""
    newest_read: int = 0
    """No later one is."""
    fingerprint: str = ""
    """Of that newest event. A ledger that was replaced, or restored from a backup, has another there."""
    holes: int = 0


class Entry(NamedTuple):
    run_id: str
    app: str
    status: str
    started_at: float
    labels: str
    """As JSON, with those that it inherits."""
    texts: str
    """Folded, one on each line."""
    step_ids: str
    awaits: str | None
    """The ancestor whose events may yet give it more labels."""
    read_up_to: int


def first_place_at(time: float) -> int:
    return int(min(max(time, 0), _LAST_SECOND)) * _PLACES_IN_A_SECOND


def last_place_at(time: float) -> int:
    return first_place_at(time) + _PLACES_IN_A_SECOND - 1


class SearchFile(Database):
    def __init__(self, path: Path | None) -> None:
        super().__init__(path, durable=False)
        self._inode = self._inode_now()

    def is_replaced(self) -> bool:
        """Deleted, made anew, or taken over by another release."""
        if self._inode_now() != self._inode:
            return True
        with self.reading() as connection:
            return not _is_of_this_version(connection)

    def progress(self) -> Progress:
        with self.reading() as connection:
            return _progress(connection)

    def clear(self, seen: Progress) -> None:
        with self.writing() as connection:
            if _progress(connection) == seen:
                _recreate(connection)

    def put(self, entries: list[Entry], terms_of: Callable[[Entry], str], seen: Progress, reached: Progress) -> bool:
        """False, with nothing done, if another process has moved on from `seen`: it may have read later events."""
        with self.writing() as connection:
            if _progress(connection) != seen:
                return False
            stored = {
                entry.run_id: (place, entry) for place, entry in _of_runs(connection, (e.run_id for e in entries))
            }
            gone, placed, refiled = [], [], []
            free: dict[int, int] = {}
            for entry in entries:
                place, before = stored.get(entry.run_id, (None, None))
                if place is None or first_place_at(entry.started_at) != place - place % _PLACES_IN_A_SECOND:
                    placed.append((_take_place(connection, entry.started_at, free), entry))
                else:
                    placed.append((place, entry))
                if before is None or before[:-1] != entry[:-1]:
                    refiled.append(placed[-1])
                    gone += [] if before is None else [stored[entry.run_id]]
            # FTS5 writes a segment for each statement, and each time that the row ids go backwards.
            for statement, rows in ((_UNFILE, gone), (_FILE, refiled)):
                words = {place: terms_of(entry) for place, entry in sorted(rows)}
                connection.execute(statement, (json.dumps(words, ensure_ascii=False),))
            if placed:
                rows_to_put = [(place, *entry) for place, entry in placed]
                execute_for_rows(connection, "INSERT OR REPLACE INTO entries VALUES {rows}", rows_to_put)
            connection.execute(
                "UPDATE progress SET (position, newest_read, fingerprint, holes) = (?, ?, ?, ?)", reached
            )
        return True

    def of_runs(self, run_ids: Iterable[str]) -> list[tuple[int, Entry]]:
        """Each with its place."""
        with self.reading() as connection:
            return _of_runs(connection, run_ids)

    def read_up_to(self, run_ids: Collection[str]) -> dict[str, int]:
        with self.reading() as connection:
            query = f"SELECT run_id, read_up_to FROM entries WHERE run_id {_AMONG}"
            return dict(connection.execute(query, (json.dumps(list(run_ids)),)))

    def awaiting(self, run_ids: Collection[str]) -> list[str]:
        with self.reading() as connection:
            query = f"SELECT run_id FROM entries WHERE awaits {_AMONG}"
            return [run_id for (run_id,) in connection.execute(query, (json.dumps(list(run_ids)),))]

    def with_terms(self, query: str, lowest: int, highest: int, limit: int) -> list[tuple[int, Entry]]:
        """Between two places, the highest first."""
        statement = f"""SELECT place, {_ENTRY} FROM terms CROSS JOIN entries ON place = terms.rowid
            WHERE terms MATCH ? AND terms.rowid >= ? AND terms.rowid <= ? ORDER BY terms.rowid DESC LIMIT ?"""
        with self.reading() as connection:
            rows = connection.execute(statement, (query, lowest, highest, limit)).fetchall()
        return [(row[0], Entry._make(row[1:])) for row in rows]

    def _inode_now(self) -> int | None:
        try:
            return None if self.path is None else self.path.stat().st_ino
        except OSError:
            return None

    def _prepare(self, create: bool) -> None:
        if self.path is not None and not self.path.exists():
            self._create_file(self.path)
        with self.reading() as connection:
            self._switch_to_wal(connection)
        with self.writing() as connection:
            if not _is_of_this_version(connection):
                _recreate(connection)

    def _explain(self, verb: str, error: sqlite3.Error) -> LedgerUnavailable:
        where = "" if self.path is None else f" {self.path.parent}"
        return LedgerUnavailable(
            f"Cannot {verb} the search index{where}: {error}. If the disk has room, delete it: it is built again."
        )


def _is_of_this_version(connection: sqlite3.Connection) -> bool:
    return connection.execute("PRAGMA user_version").fetchall() == [(_VERSION,)]


def _recreate(connection: sqlite3.Connection) -> None:
    for table in ("progress", "entries", "terms"):
        connection.execute(f"DROP TABLE IF EXISTS {table}")
    for statement in _SCHEMA:
        connection.execute(statement)


def _progress(connection: sqlite3.Connection) -> Progress:
    return Progress._make(connection.execute("SELECT * FROM progress").fetchall()[0])


def _of_runs(connection: sqlite3.Connection, run_ids: Iterable[str]) -> list[tuple[int, Entry]]:
    rows = connection.execute(
        f"SELECT place, {_ENTRY} FROM entries WHERE run_id {_AMONG}", (json.dumps(list(run_ids)),)
    )
    return [(row[0], Entry._make(row[1:])) for row in rows]


def _take_place(connection: sqlite3.Connection, started_at: float, free: dict[int, int]) -> int:
    first = first_place_at(started_at)
    if first not in free:
        query = "SELECT coalesce(max(place) + 1, ?1) FROM entries WHERE place BETWEEN ?1 AND ?2"
        (free[first],) = connection.execute(query, (first, last_place_at(started_at))).fetchone()
    free[first] += 1
    return free[first] - 1
