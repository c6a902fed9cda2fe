"""A subscription on SQLite: a cursor over `case_feed`, and a lock that keeps it to one consumer at a time."""

import fcntl
from contextlib import ExitStack
from pathlib import Path

from rollback_ledger.subscriptions.direct_feed import DirectFeed
from rollback_processors.case_queues.queue import Lease
from rollback_processors.case_queues.sqlite import lock_path
from rollback_processors.storage import Queries, Store
from rollback_processors.storage.case_feed import PARTITION, CaseFeed
from rollback_processors.storage.database import Database
from rollback_processors.storage.subscription_rows import SubscriptionRows
from rollback_producers.errors import LedgerUnavailable


class SqliteFeed(DirectFeed):
    def __init__(self, path: Path, name: str) -> None:
        super().__init__()
        self._name = name
        self._read_from: int | None = None
        """`None` while another consumer has the subscription."""
        with ExitStack() as stack:
            database = Database(path, create=False)
            stack.callback(database.close)
            Store(database)  # Brings the derived tables up to this version.
            self._rows = SubscriptionRows(database)
            lock = lock_path(path, name)
            try:
                lock.parent.mkdir(exist_ok=True)
                self._lock_file = stack.enter_context(lock.open("ab"))
            except OSError as error:
                raise LedgerUnavailable(f"Cannot write in {lock.parent}: {error.strerror}. Make it writable.") from None
            self._resources = stack.pop_all()
        self._changes = CaseFeed(Queries(database))

    def _fetch(self) -> None:
        if self._read_from is None:
            self._read_from = self._take_over()
        if self._read_from is None:
            return
        page = self._changes.page_from(self._read_from)
        for change in page.changes:
            self._offer(change)
        self._read_from = page.read_to[PARTITION]

    def _take_over(self) -> int | None:
        try:
            fcntl.flock(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return None
        with self._rows.editing(self._name) as row:
            if Lease(*row.lease()).is_live:
                return None
            row.end_lease()
            return row.place()

    def _commit(self, partition: int, resume_at: int) -> bool:
        with self._rows.editing(self._name) as row:
            row.move_to(resume_at)
        return True

    def _disconnect(self) -> None:
        self._resources.close()
