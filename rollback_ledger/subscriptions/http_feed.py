"""A subscription through a server: one thread keeps its lease, and another long-polls for changes."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic

from rollback_ledger.reaching.client import Client
from rollback_ledger.subscriptions.feed import Feed, Partition
from rollback_producers.ports import Log
from rollback_schemas.errors import LedgerError
from rollback_schemas.exchange import LONGEST_WAIT
from rollback_schemas.subscriptions import (
    Holding,
    HoldSubscription,
    Move,
    NextChanges,
    QueuedChange,
    ReleaseSubscription,
)

LEASE_SECONDS = 10.0

_RENEWALS_PER_LEASE = 3
_READ_AHEAD = 100
_SECONDS_AFTER_AN_ERROR = 1.0
_SECONDS_TO_RELEASE = 2.0


class HttpFeed(Feed):
    def __init__(self, log: Log, name: str) -> None:
        """It closes `log`."""
        super().__init__()
        self._log = log
        self._ask = Client(log).ask
        self._name = name
        self._consumer = os.urandom(16).hex()
        self._term: object | None = None
        """Stands for one unbroken reading of the queue. `None` while another consumer has the subscription."""
        self._scope = ""
        self._lease_ends_at = 0.0
        self._failure: LedgerError | None = None
        try:
            self._begin_at(self._hold({}), reads_first_page=True)
        except BaseException:
            self.close()
            raise
        _start(self._keep_lease)

    def fill(self, timeout: float) -> None:
        with self._state_lock:
            self._state_lock.wait_for(lambda: self._can_deliver() or self._failure or self.closed, timeout)
            if self._failure is not None and not (self._can_deliver() or self.closed):
                failure, self._failure = self._failure, None
                raise failure

    def take(self) -> QueuedChange | None:
        with self._state_lock:
            self._state_lock.notify_all()  # There may now be room to read ahead.
            return super().take() if self._can_deliver() else None

    def close(self) -> None:
        """It does not wait for a request that is under way, since the servers may be away."""
        with self._state_lock:
            if self.closed:
                return
            self._closed.set()
            self._begin_at(None)
        _start(self._release).join(_SECONDS_TO_RELEASE)
        self._log.close()

    def _can_deliver(self) -> bool:
        return bool(self._ready) and monotonic() < self._lease_ends_at

    def _commit_acknowledged(self) -> None:
        if any(partition.resume_at > partition.committed for partition in self._partitions.values()):
            self._renew()

    def _hold(self, moves: dict[int, Move], seconds: float = 0) -> Holding | None:
        asked_at = monotonic()
        bid = HoldSubscription(self._name, self._consumer, LEASE_SECONDS, self._scope, moves, seconds=seconds)
        holding = self._ask(bid)
        with self._state_lock:
            self._lease_ends_at = 0.0 if holding is None else asked_at + LEASE_SECONDS
            self._failure = None
            self._state_lock.notify_all()
        return holding

    def _renew(self) -> None:
        """Call it with the I/O lock."""
        partitions = self._partitions
        moves = {number: Move(partition.committed, partition.resume_at) for number, partition in partitions.items()}
        holding = self._hold(moves)
        if holding == Holding({number: move.end for number, move in moves.items()}, self._scope):
            for number, move in moves.items():
                partitions[number].committed = move.end
        else:
            self._begin_at(holding)  # Another consumer has the subscription, or has had it meanwhile.

    def _release(self) -> None:
        with suppress(LedgerError):  # The lease then lapses.
            self._ask(ReleaseSubscription(self._name, self._consumer))

    def _keep_lease(self) -> None:
        while not self.closed:
            try:
                if self._term is None:
                    holding = self._hold({}, LONGEST_WAIT)
                    with self._io_lock:
                        self._begin_at(holding)
                elif (seconds := self._lease_ends_at - monotonic() - LEASE_SECONDS * (1 - 1 / _RENEWALS_PER_LEASE)) > 0:
                    self._closed.wait(seconds)
                else:
                    with self._io_lock:
                        self._renew()
            except LedgerError as error:
                self._fail(error)

    def _begin_at(self, holding: Holding | None, *, reads_first_page: bool = False) -> None:
        """Forget what has been read."""
        with self._state_lock:
            self._keep_only(set())
            self._term = None
            self._state_lock.notify_all()
            if holding is None or self.closed:
                return
            place, self._scope = holding
            self._partitions = {number: Partition(end=offset, committed=offset) for number, offset in place.items()}
            self._term = term = object()
        if reads_first_page:  # So that `receive(0)` finds what was there at the opening.
            self._read_page(term, 0)
        # A thread for each term, since the last one's may be in a long poll from another place.
        _start(partial(self._keep_reading, term))

    def _keep_reading(self, term: object) -> None:
        while True:
            with self._state_lock:
                self._state_lock.wait_for(lambda: self._term is not term or len(self._ready) < _READ_AHEAD)
                if self._term is not term:
                    return
            try:
                self._read_page(term, LONGEST_WAIT)
            except LedgerError as error:
                self._fail(error)

    def _read_page(self, term: object, seconds: float) -> None:
        with self._state_lock:
            read_from = {number: partition.end for number, partition in self._partitions.items()}
            question = NextChanges(self._scope, read_from, seconds=seconds)
        if (page := self._ask(question)) is None:
            self._closed.wait(_SECONDS_AFTER_AN_ERROR)  # The next renewal begins another term.
            return
        with self._io_lock, self._state_lock:
            if self._term is not term:
                return
            for number in page.read_to:
                self._partitions.setdefault(number, Partition())
            for change in page.changes:
                self._offer(change)
            for number, offset in page.read_to.items():
                self._partitions[number].end = offset
            self._failure = None
            self._state_lock.notify_all()

    def _fail(self, error: LedgerError) -> None:
        """Whoever receives next is told, unless a later request has worked by then."""
        with self._state_lock:
            self._failure = error
            self._state_lock.notify_all()
        self._closed.wait(_SECONDS_AFTER_AN_ERROR)


def _start(task: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=task, name="rollback-ledger-subscription", daemon=True)
    thread.start()
    return thread
