"""Reads a ledger and makes requests of it. `Ledger`, the commands and the server all go through this."""

import asyncio
import getpass
from concurrent.futures import Future, InvalidStateError
from contextlib import AbstractContextManager, suppress

from rollback_processors.backend import Backend
from rollback_processors.core import RunState
from rollback_processors.views import report_of
from rollback_producers.clock import Clock
from rollback_producers.errors import Refusal, UnknownRun
from rollback_producers.journal import Author
from rollback_producers.waiting import Waits
from rollback_schemas.base import Payload
from rollback_schemas.cases import Case
from rollback_schemas.events import RollbackRequested
from rollback_schemas.limits import check_name, clip
from rollback_schemas.reports import Report
from rollback_schemas.vocabulary import RunStatus


def local_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "unknown"


class Client:
    def __init__(self, backend: Backend, author: Author | None = None) -> None:
        self.backend = backend
        self.author = author or Author("rollback-ledger/client", Clock())

    @property
    def processor_hint(self) -> str:
        """For messages about a rollback that is not moving."""
        on_kafka = self.backend.url.startswith("kafka:")
        return " On Kafka a processor must be running too: `rollback-ledger doctor` tells." if on_kafka else ""

    def state(self, run_id: str) -> RunState:
        check_name(run_id, "run id")
        self.backend.sync()
        run = self.backend.queries.state(run_id)
        if run.phase is None:
            raise self._unknown(run_id)
        return run

    def report(self, run_id: str) -> Report:
        return report_of(self.state(run_id))

    def open_cases(self) -> list[Case]:
        self.backend.sync()
        return self.backend.queries.open_cases()

    def request(self, run_id: str, data: Payload, refused: str) -> None:
        """Append an event and make sure that it counted. `refused` opens the error's sentence if it did not."""
        self._status(run_id)
        receipt = self.backend.append(self.author.event(run_id, data)).result()
        if receipt.refusal is not None:
            raise Refusal(f"{refused}: {receipt.refusal.rstrip('.')}.")

    def rollback(self, run_id: str, *, by: str | None = None, reason: str = "") -> None:
        """Asking for a run that has already failed changes nothing."""
        if self._status(run_id) in (RunStatus.RUNNING, RunStatus.PAUSED, RunStatus.COMPLETED):
            request = RollbackRequested(by=check_name(by or local_user(), "name"), reason=clip(reason))
            self.backend.append(self.author.event(run_id, request)).result()

    def wait(self, run_id: str, timeout: float | None) -> Report:
        settled: Future[RunState] = Future()
        with self._until_settled(run_id, settled):
            self._check_now(run_id, settled)
            try:
                return report_of(settled.result(timeout))
            except TimeoutError:
                raise self._still_open(run_id, timeout) from None

    async def wait_async(self, run_id: str, timeout: float | None, waits: Waits) -> Report:
        settled: Future[RunState] = Future()
        with self._until_settled(run_id, settled):
            # Of a rollback that is known to be under way, the watcher will hear the rest.
            if not self.backend.is_rolling_back(run_id):
                await waits.call(lambda _: self._check_now(run_id, settled), None, None)
            try:
                async with asyncio.timeout(timeout):
                    return report_of(await waits.result(settled))
            except TimeoutError:
                raise self._still_open(run_id, timeout) from None

    def _until_settled(self, run_id: str, settled: Future[RunState]) -> AbstractContextManager[None]:
        return self.backend.watching(check_name(run_id, "run id"), lambda run: _offer(settled, run))

    def _check_now(self, run_id: str, settled: Future[RunState]) -> None:
        if self._status(run_id).settled:
            _offer(settled, self.backend.queries.state(run_id))

    def _status(self, run_id: str) -> RunStatus:
        check_name(run_id, "run id")
        self.backend.sync()
        status = self.backend.queries.status(run_id)
        if status is None:
            raise self._unknown(run_id)
        return status

    def _unknown(self, run_id: str) -> UnknownRun:
        return UnknownRun(f"There is no run {run_id!r} in {self.backend.url}. `rollback-ledger runs` lists them.")

    def _still_open(self, run_id: str, timeout: float | None) -> TimeoutError:
        status = self.backend.queries.status(run_id)
        return TimeoutError(f"Run {run_id!r} is still {status} after {timeout:g} s.{self.processor_hint}")


def _offer(settled: Future[RunState], run: RunState) -> None:
    if run.status is not None and run.status.settled and not run.importing:
        with suppress(InvalidStateError):
            settled.set_result(run)
