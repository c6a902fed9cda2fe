"""Tells the log that this process's runs are alive, also while an action blocks (rule 3)."""

import logging
import threading
from contextlib import suppress
from math import inf

from rollback_producers.authors import Author
from rollback_producers.pending import Pending
from rollback_producers.ports import Log, Receipt
from rollback_schemas.envelope import Event
from rollback_schemas.errors import LedgerError
from rollback_schemas.events import RunRenewed
from rollback_schemas.records import Payload

logger = logging.getLogger("rollback_ledger")


class Lease:
    """One agent's hold on one run."""

    def __init__(self, run_id: str, log: Log, author: Author) -> None:
        self.run_id = run_id
        self.owner = author.unguessable()
        self.users = 0
        """The open block, and each action in flight. The lease is renewed while there are any."""
        self.unsent: list[Event] = []
        """Results that could not be written. They are sent again, with the same ids."""
        self.spoke_at = inf
        """There is nothing to renew before its first event."""
        self.traceparent: str | None = None
        """Of the run's span, if it is traced."""
        self._log = log
        self._author = author

    def event(self, data: Payload, traceparent: str | None = None) -> Event:
        return self._author.event(self.run_id, data, traceparent or self.traceparent)

    def send(self, event: Event) -> Pending[Receipt]:
        pending = self._log.append(event)
        self.spoke_at = self._author.clock.monotonic()
        return pending

    def resend(self) -> None:
        for event in list(self.unsent):

            def sent(pending: Pending[Receipt], event: Event = event) -> None:
                if pending.exception() is None:
                    with suppress(ValueError):
                        self.unsent.remove(event)

            self.send(event).add_done_callback(sent)


class Leases:
    def __init__(self, seconds: float, author: Author) -> None:
        self.seconds = seconds
        self._clock = author.clock
        self._held: set[Lease] = set()
        self._lock = threading.Lock()
        self._stopped = threading.Event()

    def hold(self, lease: Lease) -> None:
        with self._lock:
            lease.users += 1
            self._held.add(lease)

    def release(self, lease: Lease) -> None:
        with self._lock:
            lease.users -= 1
            if lease.users == 0 and not lease.unsent:
                self._held.discard(lease)

    def renew_due(self) -> None:
        """Call this several times a lease."""
        now = self._clock.monotonic()
        with self._lock:
            self._held = {lease for lease in self._held if lease.users or lease.unsent}
            due = [lease for lease in self._held if now - lease.spoke_at >= self.seconds / 4]
        for lease in due:
            try:
                lease.resend()
                lease.send(lease.event(RunRenewed(owner=lease.owner)))
            except LedgerError as error:
                logger.warning("Could not renew the lease of run %r: %s", lease.run_id, error)

    def start(self) -> None:
        threading.Thread(target=self._renew_until_stopped, name="rollback-ledger-leases", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _renew_until_stopped(self) -> None:
        while not self._stopped.wait(min(self.seconds / 8, 0.5)):
            self.renew_due()
