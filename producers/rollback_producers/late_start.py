"""The start of a run that is put off until there is something to record."""

import threading
from collections.abc import Callable

from rollback_producers.errors import RunLost
from rollback_producers.leases import Lease
from rollback_producers.pending import Pending
from rollback_producers.ports import Receipt
from rollback_producers.session import Session
from rollback_producers.waiting import Waits
from rollback_schemas.events import RunStarted


class LateStart:
    """Safe from any thread, since an agent's first calls can come at once."""

    def __init__(self, session: Session, lease: Lease, start: RunStarted) -> None:
        self.is_done = False
        self._session = session
        self._lease = lease
        self._start = start
        self._lock = threading.Lock()
        self._sending: Pending[Receipt] | None = None
        self._is_called_off = False
        self._callbacks: list[Callable[[], object]] = []
        session.unrecorded.opened(lease.run_id, self.ensure)

    async def ensure(self, waits: Waits) -> None:
        with self._lock:
            if self.is_done:
                return
            if self._is_called_off:
                raise RunLost(f"Run {self._lease.run_id!r} has ended.")
            if self._sending is None:
                self._sending = self._lease.send(self._lease.event(self._start))
                self._session.leases.hold(self._lease)
                self._sending.add_done_callback(lambda _: self._session.unrecorded.forget(self._lease.run_id))
        await waits.result(self._sending)
        with self._lock:
            self.is_done, callbacks, self._callbacks = True, self._callbacks, []
        for callback in callbacks:
            callback()

    def call_when_done(self, callback: Callable[[], object]) -> bool:
        """False if it is done already."""
        with self._lock:
            if not self.is_done:
                self._callbacks.append(callback)
            return not self.is_done

    def call_off(self, failure: str | None) -> bool:
        """False if it is too late."""
        with self._lock:
            self._is_called_off = self._sending is None
            if self._is_called_off:
                self._session.unrecorded.ended(self._lease.run_id, failure)
            return self._is_called_off
