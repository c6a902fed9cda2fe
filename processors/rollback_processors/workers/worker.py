"""Starts jobs, times their calls out, renews their claims and delivers their answers."""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from math import inf
from time import monotonic

from rollback_processors.workers.fitting import Fitting
from rollback_processors.workers.hosts import OnLoop, OnThread, Running
from rollback_processors.workers.job import Answer
from rollback_processors.workers.ports import Abandoned
from rollback_processors.workers.readings import without_values
from rollback_producers.authors import Author
from rollback_producers.catalog import Catalog
from rollback_producers.pending import Pending
from rollback_producers.ports import Log, Receipt
from rollback_producers.site import Site
from rollback_producers.threads import HandlerThreads
from rollback_producers.waiting import Blocking, Suspending, complete
from rollback_schemas.commands import Command
from rollback_schemas.envelope import Event
from rollback_schemas.errors import InvalidInput, LedgerError
from rollback_schemas.records import replace
from rollback_schemas.vocabulary import CommandKind

logger = logging.getLogger("rollback_ledger")

_JOBS_PER_ACTION = 256
_TICK_SECONDS = 0.05
_OFFER_SECONDS = 2.0
_RESEND_SECONDS = 1.0


class Worker(Fitting):
    def __init__(
        self,
        catalog: Catalog,
        log: Log,
        author: Author,
        site: Site,
        threads: HandlerThreads,
        *,
        kinds: Iterable[str] = tuple(CommandKind),
        lease: float = 30,
    ) -> None:
        super().__init__(catalog, log, author, site, kinds=kinds, lease=lease)
        self._threads = threads
        self._blocking = Blocking(author.clock, threads)
        self._suspending = Suspending(author.clock, threads)
        self._lock = threading.Lock()
        self._idle = threading.Condition(self._lock)
        self._running: set[Running] = set()
        self._load: Counter[str] = Counter()
        self._stopped = threading.Event()
        self._is_offering = False
        self._supervisor = threading.Thread(target=self._supervise, name="rollback-ledger-worker", daemon=True)

    def open(self) -> None:
        # Wait for these, so that a `wait` right after start-up does not see a case that is about to be retried.
        for sent in [self._log.append(offer) for offer in complete(self.offers(self._blocking))]:
            sent.wait()
        self._supervisor.start()
        self._log.serve(self)

    def close(self, timeout: float) -> None:
        """Take no more commands, and give the running ones `timeout` seconds. The rest are issued again."""
        self._log.stop_serving(self)
        with self._lock:
            self._idle.wait_for(lambda: not self._running, timeout)
            for running in self._running:
                running.held_until = 0.0
        self._stopped.set()
        self._supervisor.join()

    def room(self, action: str) -> int:
        return _JOBS_PER_ACTION - self._load[action]

    def start(self, command: Command, claimed_at: float | None, on_done: Callable[[], None] | None = None) -> None:
        job = self.job(command)
        if job.action.undoes_without_blocking:
            running: Running = OnLoop(job, self._suspending, self._threads, on_done)
        else:
            running = OnThread(job, self._blocking, self._threads, on_done)
        if claimed_at is not None:
            # The lease runs from the claim, since this process may have been frozen while that was committed.
            running.held_until, running.renew_at = claimed_at + self.lease, claimed_at + self.lease / 3
        with self._lock:
            self._running.add(running)
            self._load[command.action] += 1
        running.start(partial(self._work, running))

    async def _work(self, running: Running) -> None:
        job = running.job
        try:
            answer = await job.run(running)
        except Abandoned:
            answer = job.interrupted("The worker lost its claim on the command.")
        except BaseException as error:
            # Such as a handler that calls sys.exit, or an async one that was cancelled.
            answer = job.interrupted(f"The handler ended with {type(error).__name__}.")
            if isinstance(running, OnLoop):
                self._answer(running, lambda: answer)
                raise  # It may be a signal's doing, and meant for whoever runs the loop.
        self._answer(running, lambda: answer)

    def _answer(self, running: Running, account: Callable[[], Answer]) -> None:
        """The first answer stands: the job's own, or the supervisor's when a call overran.

        It is drawn up under the job's lock, so that no call can begin which it does not know of.
        """
        with running.lock:
            if running.answer is not None:
                return
            running.answer = self.conclude(running.job, account())
        self._send(running, running.answer)

    def _send(self, running: Running, answer: Event) -> None:
        running.resend_at = inf
        try:
            self._log.append(answer).add_done_callback(partial(self._sent, running))
        except LedgerError as error:
            if isinstance(error, InvalidInput):  # What it read is nested too deeply for an event.
                running.answer = replace(answer, data=without_values(answer.data))
            running.resend_at = monotonic() + _RESEND_SECONDS

    def _sent(self, running: Running, pending: Pending[Receipt]) -> None:
        if pending.exception() is not None:
            logger.warning("Could not report on step %r yet: %s", running.job.command.step_id, pending.exception())
            running.resend_at = monotonic() + _RESEND_SECONDS
            return
        with self._lock:
            self._running.discard(running)
            self._load[running.job.command.action] -= 1
            if not self._running:
                self._idle.notify_all()
        if running.on_done is not None:
            running.on_done()

    def _supervise(self) -> None:
        offer_at = monotonic() + _OFFER_SECONDS
        while not self._stopped.wait(_TICK_SECONDS):
            now = monotonic()
            with self._lock:
                jobs = list(self._running)
            for running in jobs:
                self._look_after(running, now)
            if (now >= offer_at or self._outages.has_ended) and not self._is_offering:
                offer_at, self._is_offering = now + _OFFER_SECONDS, True
                self._threads.start(self._offer)  # It may wait for a server, and claims must be renewed meanwhile.

    def _offer(self) -> None:
        try:
            # The log reports its own faults, and the next round tries again.
            with suppress(LedgerError):
                for offer in complete(self.offers(self._blocking)):
                    self._log.append(offer)
        finally:
            self._is_offering = False

    def _look_after(self, running: Running, now: float) -> None:
        command = running.job.command
        if running.answer is not None:
            if now >= running.resend_at:
                self._send(running, running.answer)
        elif now >= running.call_deadline:
            cause = f"The call did not end within {command.timeout:g} s."
            self._answer(running, partial(running.job.interrupted, cause))
            running.cancel_call()
        elif now >= running.renew_at:
            running.renew_at = now + self.lease / 3
            with suppress(LedgerError):
                self._log.append(self.claim(command)).add_done_callback(partial(self._renewed, running, now))

    def _renewed(self, running: Running, asked_at: float, pending: Pending[Receipt]) -> None:
        if pending.exception() is None and not self._stopped.is_set():
            running.held_until = asked_at + self.lease if pending.result().refusal is None else 0.0
