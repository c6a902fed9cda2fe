"""The queue in a ledger file."""

import fcntl
import time
from collections.abc import Collection, Mapping
from pathlib import Path

from rollback_processors.case_queues.queue import CaseQueue, Lease, moved
from rollback_processors.storage import Queries
from rollback_processors.storage.case_feed import PARTITION, CaseFeed
from rollback_processors.storage.subscription_rows import SubscriptionRows
from rollback_producers.errors import LedgerUnavailable
from rollback_producers.forks import cached_property
from rollback_schemas.subscriptions import Move, Page, Place


class SqliteCaseQueue(CaseQueue):
    def __init__(self, queries: Queries) -> None:
        self._database = queries.database
        self._feed = CaseFeed(queries)

    def end(self) -> Place:
        return {PARTITION: self._feed.end()}

    def page_from(self, place: Place, apps: Collection[str] | None) -> Page:
        return self._feed.page_from(place.get(PARTITION, 0), apps)

    def hold(self, name: str, consumer: str, seconds: float, moves: Mapping[int, Move]) -> Place | None:
        with self._rows.editing(name) as row:
            lease = Lease(*row.lease())
            if lease.consumer != consumer and (lease.is_live or self._is_used_directly(name)):
                return None
            row.lease_to(consumer, time.time() + seconds)
            row.move_to(place := moved(row.place(), moves.get(PARTITION)))
        return {PARTITION: place}

    def release(self, name: str, consumer: str) -> None:
        with self._rows.editing(name) as row:
            if Lease(*row.lease()).consumer == consumer:
                row.end_lease()

    @cached_property
    def _rows(self) -> SubscriptionRows:
        return SubscriptionRows(self._database)

    def _is_used_directly(self, name: str) -> bool:
        if self._database.path is None:
            return False
        path = lock_path(self._database.path, name)
        try:
            with path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except FileNotFoundError:
            return False
        except BlockingIOError:
            return True
        except OSError as error:
            raise LedgerUnavailable(f"Cannot read {path}: {error.strerror}. Make it readable.") from None
        return False


def lock_path(ledger: Path, name: str) -> Path:
    """A consumer that uses the ledger's file directly keeps this locked."""
    return Path(f"{ledger.resolve()}-subscriptions") / f"{name}.lock"
