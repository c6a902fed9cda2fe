"""Opens transactions on a database, and keeps the folded runs between them."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from rollback_processors.core import RunState
from rollback_processors.storage import event_rows, tables
from rollback_processors.storage.batch import Batch
from rollback_processors.storage.cache import Cache
from rollback_processors.storage.database import Database
from rollback_schemas.events import EventUnreadable
from rollback_schemas.setting_aside import read_row


class Store:
    """One writer's view of a database. Use it from one thread at a time; other processes may share the file."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._cache = Cache()
        self.has_waiting_undos = True
        """Whether any undo waited for its turn after the last transaction. Mostly none does, and none needs waking."""
        self.stale: set[str] = set()
        """Runs in which a reader has met an unreadable row that is news. The next transaction derives them again."""
        self._position = 0
        self._data_version: tuple[int, int] | None = None
        with database.reading() as connection:
            current = tables.is_current(connection)
            self.stale.update(_changed_by_others(connection) if current else ())
        if not current:
            self.rebuild(only_if_outdated=True)
        elif self.stale:
            with self.transaction():
                pass
            self._forget()

    @contextmanager
    def transaction(self) -> Iterator[Batch]:
        stale = {self.stale.pop() for _ in range(len(self.stale))}
        try:
            with self.database.writing() as connection:
                batch = Batch(connection, self._cache, self._position)
                data_version = self.database.data_version()
                if data_version != self._data_version:
                    batch.catch_up()
                if stale or batch.edited:
                    batch.derive_again(sorted(stale | batch.edited))
                yield batch
                batch.flush()
                if batch.changed_elsewhere or batch.has_moved_a_waiting_undo:
                    self.has_waiting_undos = tables.has_waiting_undos(connection)
        except BaseException:
            self._forget()
            raise
        self._position, self._data_version = batch.position, data_version
        self.stale.update(batch.stale)
        batch.trim_cache()

    def cached(self, run_id: str) -> RunState | None:
        """From any thread. It can be a little ahead of the database or behind it, so check what you rely on."""
        entry = self._cache.get(run_id)
        return None if entry is None else entry.state

    def committed(self, run_id: str) -> RunState | None:
        """From any thread. It is never ahead of the database, and lacks only others' latest writes."""
        entry = self._cache.get(run_id)
        return None if entry is None else entry.committed

    def changed_elsewhere(self) -> bool:
        """Whether another connection has written since our last transaction. It takes no lock on the file."""
        return self.database.data_version() != self._data_version

    def rebuild(self, *, only_if_outdated: bool = False) -> int:
        """Derive everything again from the events, deciding nothing. Returns how many there are."""
        self._forget()
        try:
            with self.database.writing() as connection:
                if not (only_if_outdated and tables.is_current(connection)):
                    tables.recreate(connection)
                    Batch(connection, self._cache, 0).derive_all()
                return event_rows.last_position(connection)
        finally:
            self._forget()

    def _forget(self) -> None:
        self._cache.clear()
        self._data_version = None


def _changed_by_others(connection: sqlite3.Connection) -> Iterator[str]:
    """As far as can be told without reading the log: runs whose rows were edited, and that of a broken last row."""
    yield from (run_id for (run_id,) in connection.execute("SELECT run_id FROM edited_runs").fetchall())
    for row in event_rows.read_after(connection, event_rows.last_position(connection) - 1, 1):
        data = read_row(*row).data
        if isinstance(data, EventUnreadable) and not data.dead_letter and tables.lacks_hole(connection, row[0]):
            yield row[1]
