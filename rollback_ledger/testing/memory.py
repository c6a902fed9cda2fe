"""A ledger in memory, on a clock that jumps ahead whenever there is only waiting to do."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from contextvars import Context
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rollback_ledger.ledger import Ledger
from rollback_ledger.reaching.client import not_settled
from rollback_ledger.reaching.locations import Location
from rollback_ledger.runtime import Runtime
from rollback_ledger.testing.memory_log import MemoryLog, QueuedWorker
from rollback_processors.answers import has_settled
from rollback_processors.families import tree_of
from rollback_processors.transports.local import LocalLog
from rollback_producers.catalog import Catalog
from rollback_producers.clock import Clock, Duration, to_seconds
from rollback_producers.pending import Pending
from rollback_producers.site import Site
from rollback_producers.step import Step
from rollback_schemas.limits import MAX_SECONDS
from rollback_schemas.reports import Report
from rollback_schemas.vocabulary import RunStatus

_LONGEST_WAIT = 365 * 86_400.0


class VirtualClock(Clock):
    """Starts at the real time, or at `start` in Unix seconds, and moves only when something sleeps on it."""

    def __init__(self, start: float | None = None) -> None:
        self._now = float(round(super().now())) if start is None else start

    def now(self) -> float:
        return self._now

    def monotonic(self) -> float:
        return self.now()

    def sleep(self, seconds: float) -> None:
        self._now += seconds

    async def sleep_async(self, seconds: float) -> None:
        self.sleep(seconds)

    def reach(self, moment: float) -> None:
        self._now = max(self._now, moment)


class MemoryLedger(Ledger):
    """A `Ledger` for tests, with the real rules and nothing durable.

    Rollbacks move on only inside `wait`, `advance` and the end of the `with` block, so a test sees the same each time.
    """

    def __init__(
        self,
        catalog: Catalog,
        *,
        clock: VirtualClock | None = None,
        approve: Callable[[Step], bool | Awaitable[bool]] | None = None,
    ) -> None:
        # The URL is never opened. No agent here can die, so no lease needs to lapse.
        super().__init__(catalog, "sqlite:///memory", lease=MAX_SECONDS, approve=approve)
        self.clock = clock or VirtualClock()
        self._working = threading.Lock()

    def __exit__(self, *exception: object) -> None:
        if self._open is None:
            return
        try:
            queries = self._log.queries
            self._work(_LONGEST_WAIT, until=lambda: not queries.runs(status=RunStatus.ROLLING_BACK, limit=1))
        finally:
            super().__exit__(*exception)
            self._folder.cleanup()

    def wait(self, id: str, timeout: Duration | None = None) -> Report:
        """As `Ledger.wait`, with `timeout` on the virtual clock. Without one it gives up after a year."""
        seconds = _LONGEST_WAIT if timeout is None else to_seconds(timeout, "timeout", zero_allowed=True)
        self.report(id)  # Refuses an unknown run before any time has passed.
        self._work(seconds, until=lambda: self._has_settled(id))
        report = self.report(id)
        if not (report.status.settled and (not report.children or self._has_settled(id))):
            raise TimeoutError(f"{not_settled(id, report.status)} after {seconds:g} s on the virtual clock.")
        return report

    async def wait_async(self, id: str, timeout: Duration | None = None) -> Report:
        return await asyncio.to_thread(self.wait, id, timeout)

    def advance(self, duration: Duration) -> None:
        """Let this much virtual time pass, doing all that falls due in it."""
        self._work(to_seconds(duration, "duration", zero_allowed=True), until=lambda: False)

    async def advance_async(self, duration: Duration) -> None:
        await asyncio.to_thread(self.advance, duration)

    def _start(self, *, worker: bool, loop: asyncio.AbstractEventLoop | None = None) -> Runtime:
        self._folder = TemporaryDirectory(prefix="rollback-ledger-")
        self._log = MemoryLog(self.clock)
        runtime = Runtime(
            self.catalog,
            _InMemory(self._log.url, Site(Path(self._folder.name)), log=self._log),
            worker=False,
            lease=self._lease,
            approve=self._approve,
            loop=loop,
            clock=_AgentClock(self),
        )
        self._queued = QueuedWorker(self.catalog, self._log, runtime.session, runtime.threads)
        self._log.serve(self._queued)
        return runtime

    def _has_settled(self, run_id: str) -> bool:
        queries = self._log.queries
        if not (queries.status(run_id) or RunStatus.RUNNING).settled:
            return False
        return all(map(has_settled, tree_of(queries.state(run_id), queries.state).runs()))

    def _work(self, seconds: float, until: Callable[[], bool]) -> None:
        end = self._runtime.session.author.clock.now() + seconds
        with self._working:
            while not until():
                if self._queued.queue:
                    # An empty context, so that a handler is never mistaken for part of the caller's run.
                    Context().run(self._queued.do_next)
                elif self._log.next_timer <= end:
                    self.clock.reach(self._log.next_timer)
                    self._log.turn()
                else:
                    self.clock.reach(end)
                    return


class _AgentClock(Clock):
    """A step that waits for another run's rollback lets that rollback move on."""

    def __init__(self, ledger: MemoryLedger) -> None:
        self._ledger = ledger

    def now(self) -> float:
        return self._ledger.clock.now()

    def monotonic(self) -> float:
        return self._ledger.clock.monotonic()

    def wait_for(self, pending: Pending[Any], seconds: float) -> None:
        self._ledger._work(seconds, until=pending.done)

    async def wait_for_async(self, pending: Pending[Any], seconds: float) -> None:
        await asyncio.to_thread(self.wait_for, pending, seconds)

    def sleep(self, seconds: float) -> None:
        self._ledger.advance(seconds)

    async def sleep_async(self, seconds: float) -> None:
        await asyncio.to_thread(self.sleep, seconds)


@dataclass(frozen=True)
class _InMemory(Location):
    log: LocalLog = field(kw_only=True)

    def open(self, **options: object) -> LocalLog:
        return self.log
