"""A subscription on SQLite: a cursor over `case_feed`, and a lock that keeps it to one consumer at a time."""

import fcntl
from contextlib import ExitStack
from pathlib import Path

from rollback_ledger.subscriptions.feed import Feed, Item
from rollback_processors.store import Queries, Store
from rollback_producers.errors import LedgerUnavailable
from rollback_producers.sqlite.database import Database
from rollback_schemas.limits import MAX_STEPS

_PAGE = 100
_OFFSETS_PER_EVENT = MAX_STEPS + 1
"""One event can change the cases of many steps, so an offset holds its position and a step number."""

# Not a derived table: a rebuild leaves it alone, and gives the feed the same keys again.
_TABLE = "CREATE TABLE IF NOT EXISTS subscriptions (name TEXT PRIMARY KEY, resume_at INTEGER NOT NULL)"


class SqliteFeed(Feed):
    def __init__(self, path: Path, name: str) -> None:
        super().__init__()
        self._name = name
        self._read_from: int | None = None
        """`None` while another consumer has the subscription."""
        with ExitStack() as stack:
            self._database = Database(path, create=False)
            stack.callback(self._database.close)
            Store(self._database)  # Brings the derived tables up to this version.
            with self._database.writing() as connection:
                connection.execute(_TABLE)
            folder = Path(f"{path.resolve()}-subscriptions")
            try:
                folder.mkdir(exist_ok=True)
                self._lock_file = stack.enter_context((folder / f"{name}.lock").open("ab"))
            except OSError as error:
                raise LedgerUnavailable(f"Cannot write in {folder}: {error.strerror}. Make it writable.") from None
            self._resources = stack.pop_all()
        self._queries = Queries(self._database)

    def _fetch(self) -> None:
        if self._read_from is None:
            self._read_from = self._take_over()
        if self._read_from is None:
            return
        rows = self._queries.select(
            """SELECT position, number, run_id FROM case_feed
            WHERE (position, number) >= (?, ?) ORDER BY position, number LIMIT ?""",
            *divmod(self._read_from, _OFFSETS_PER_EVENT),
            _PAGE,
        )
        wanted = {_offset(position, number) for position, number, _ in rows}
        positions = {position for position, _, _ in rows}
        items = {
            offset: Item(0, offset, change.event.time, update)
            for run_id in {run_id for _, _, run_id in rows}
            for change in self._queries.timeline(run_id)
            if change.position in positions
            for update in change.case_updates()
            if (offset := _offset(change.position, update.case.step)) in wanted
        }
        for offset in sorted(items):
            self._offer(items[offset])
        self._read_from = max(wanted, default=self._read_from - 1) + 1

    def _take_over(self) -> int | None:
        try:
            fcntl.flock(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return None
        rows = self._queries.select("SELECT resume_at FROM subscriptions WHERE name = ?", self._name)
        return int(rows[0][0]) if rows else 0

    def _commit(self, partition: int, resume_at: int) -> bool:
        with self._database.writing() as connection:
            connection.execute("INSERT OR REPLACE INTO subscriptions VALUES (?, ?)", (self._name, resume_at))
        return True

    def _disconnect(self) -> None:
        self._resources.close()


def _offset(position: int, number: int) -> int:
    return position * _OFFSETS_PER_EVENT + number
