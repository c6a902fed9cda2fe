"""The real engine and jobs over a database in memory, driven by the caller and not by threads."""

import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from inspect import isawaitable
from typing import Any

from rollback_processors.core.run.state import NEVER
from rollback_processors.storage import Store
from rollback_processors.storage.database import Database
from rollback_processors.transports.embedded import Committer, EmbeddedLog
from rollback_processors.transports.local import LocalLog
from rollback_processors.workers.fitting import Fitting
from rollback_processors.workers.job import Answer, Job
from rollback_processors.workers.ports import Abandoned
from rollback_producers.catalog import Catalog
from rollback_producers.clock import Clock
from rollback_producers.pending import Pending
from rollback_producers.ports import Receipt, Taker
from rollback_producers.session import Session
from rollback_producers.threads import HandlerThreads
from rollback_producers.waiting import Blocking, Waits, complete
from rollback_schemas.commands import Command
from rollback_schemas.envelope import Event
from rollback_schemas.packing import pack
from rollback_schemas.vocabulary import CommandKind


class MemoryLog(EmbeddedLog):
    def __init__(self, clock: Clock) -> None:
        super().__init__(Committer(Store(Database(None)), clock, decides=True))
        self.url = "the in-memory ledger"
        self._lock = threading.RLock()

    @property
    def next_timer(self) -> float:
        return self._committer.next_timer

    def append(self, event: Event) -> Pending[Receipt]:
        pending: Pending[Receipt] = Pending()
        pending.set_result(self.turn(event)[0])
        return pending

    def turn(self, *events: Event) -> list[Receipt]:
        """Append the events, and decide whatever is due."""
        with self._lock:
            commit = self._committer.commit([(event, pack(event)) for event in events])
            for taker, command, claimed_at in commit.handouts:
                taker.start(command, claimed_at)
            self._tell_of(commit)
            return commit.receipts

    def serve(self, taker: Taker) -> None:
        self._committer.takers += (taker,)

    def stop_serving(self, taker: Taker) -> None:
        self._committer.takers = tuple(other for other in self._committer.takers if other is not taker)

    def rebuild(self) -> int:
        with self._lock:
            return self._committer.engine.store.rebuild()

    def close(self) -> None:
        self.queries.database.close()


class QueuedWorker(Fitting):
    """Takes every command, and carries one out only when asked to."""

    def __init__(self, catalog: Catalog, log: LocalLog, session: Session, threads: HandlerThreads) -> None:
        super().__init__(catalog, log, session.author, session.site, kinds=CommandKind, lease=session.leases.seconds)
        self.queue: deque[Command] = deque()
        self._threads = threads

    def room(self, action: str) -> int:
        return 2**31

    def start(self, command: Command, claimed_at: float | None, on_done: Callable[[], None] | None = None) -> None:
        self.queue.append(command)

    def do_next(self) -> None:
        command = self.queue.popleft()
        job = self.job(command)
        try:
            answer = self.answer(job, command.timeout)
        except Abandoned:
            answer = job.interrupted(f"The call did not end within {command.timeout:g} s.")
        self._log.append(self.conclude(job, answer))
        if self._outages.has_ended:
            for offer in complete(self.offers(Blocking(self._author.clock, self._threads))):
                self._log.append(offer)

    def answer(self, job: Job, timeout: float = NEVER) -> Answer:
        return complete(job.run(_InCallersThread(self._threads, self._author.clock, timeout)))

    def call(self, function: Callable[[], Any]) -> Any:
        result = function()
        return self._threads.run_awaitable(result).result() if isawaitable(result) else result


class _InCallersThread:
    """Nothing can interrupt a call here, so one that overran on the virtual clock is given up once it ends."""

    seconds_for_other_jobs = 0.0  # They run one after another.

    def __init__(self, threads: HandlerThreads, clock: Clock, timeout: float) -> None:
        self.waits: Waits = Blocking(Clock(), threads)  # A step's lock is held by a real thread, in real time.
        self._threads = threads
        self._clock = clock
        self._timeout = timeout

    def untimed(self) -> None:
        """Nothing is timed outside `timed` here."""

    @contextmanager
    def timed(self, on_begin: Callable[[], None] | None = None) -> Iterator[None]:
        give_up_at = self._clock.now() + self._timeout
        if on_begin is not None:
            on_begin()
        try:
            yield
        finally:
            if self._clock.now() > give_up_at:
                raise Abandoned

    async def outcome(self, awaitable: Awaitable[Any]) -> Any:
        return self._threads.run_awaitable(awaitable).result()
