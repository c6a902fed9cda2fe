"""Writers that wait to learn what their events did in the ledger."""

import threading
from collections.abc import Callable
from time import monotonic

from rollback_producers.errors import LedgerUnavailable
from rollback_producers.pending import Pending
from rollback_producers.ports import Receipt
from rollback_schemas.envelope import Event
from rollback_schemas.errors import LedgerError

_MOST_UNREAD = 100_000


class Readback:
    """Events that were sent from here and have not been read yet, by their bytes."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._lock = threading.Lock()
        self._drained = threading.Condition(self._lock)
        self._unread: dict[bytes, tuple[Pending[Receipt], float, Event]] = {}
        """Oldest first."""

    def expect(self, event: Event, body: bytes) -> Pending[Receipt]:
        with self._lock:
            if body not in self._unread:
                if len(self._unread) >= _MOST_UNREAD:
                    raise LedgerUnavailable(f"{_MOST_UNREAD:,} events are waiting for Kafka already. Slow down.")
                pending: Pending[Receipt] = Pending()
                self._unread[body] = (pending, monotonic() + self._timeout, event)
            return self._unread[body][0]

    def event_of(self, body: bytes | None) -> Event | None:
        """If it is one of these, which then need not be decoded."""
        waiting = self._unread.get(body or b"")
        return None if waiting is None else waiting[2]

    def settle(self, body: bytes, outcome: Receipt | LedgerError) -> None:
        with self._lock:
            waiting = self._unread.pop(body, None)
            if not self._unread:
                self._drained.notify_all()
        if waiting is None:
            return
        if isinstance(outcome, Receipt):
            waiting[0].set_result(outcome)
        else:
            waiting[0].set_exception(outcome)

    def give_up(self, error: Callable[[], LedgerError], *, only_overdue: bool = False) -> None:
        now, bodies = monotonic(), []
        with self._lock:
            for body, (_, deadline, _) in self._unread.items():
                if only_overdue and deadline > now:
                    break
                bodies.append(body)
        for body in bodies:
            self.settle(body, error())

    def drain(self, timeout: float) -> None:
        with self._lock:
            self._drained.wait_for(lambda: not self._unread, timeout)
