"""The runs of one connection."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from uuid import uuid4

from rollback_ledger.integrations.mcp.notices import Notices
from rollback_ledger.ledger import Ledger
from rollback_ledger.tools.conversation import Conversation
from rollback_ledger.tools.invocation import Invocation
from rollback_ledger.tools.json_schema import table
from rollback_ledger.tools.mcp_client import wire
from rollback_ledger.tools.mcp_client.wire import Message
from rollback_ledger.tools.summary import summary_for_model
from rollback_producers.errors import RunLost, UnknownRun
from rollback_schemas.reports import Report
from rollback_schemas.vocabulary import RunStatus

RUN_ID = "rollback-ledger/run-id"
"""The key in a result's `_meta` that names the run."""

_SHORTEST_WAIT_FOR_CALLS = 30.0


class Runs:
    """A run starts with the first call that needs recording."""

    def __init__(self, ledger: Ledger, wait: float, labels: Mapping[str, str] | None = None) -> None:
        self.open: Invocation | None = None
        self.last: Invocation | None = None
        """The open one, or else the one that ended last. It need not have a run."""
        self._before_last: str | None = None
        self._calls_in_flight = 0
        self._ledger = ledger
        self._runtime = ledger._runtime
        self._wait = wait
        self._labels = labels
        self._key = f"mcp {uuid4().hex}"
        self.notices = Notices(Conversation(self._runtime.session, self._key), self._runtime.session.suspending)
        self._turn = asyncio.Condition()
        self._queue = asyncio.Lock()
        """Taken before the turn. It keeps later calls behind a savepoint or a rewind that waits for earlier ones."""
        self._broken_off: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    @property
    def latest(self) -> str | None:
        """The id of the newest run that is in the ledger."""
        return self.last.run.id if self.last is not None and self.last.has_run else self._before_last

    @asynccontextmanager
    async def current(self) -> AsyncIterator[Invocation]:
        """Holds the run open for one call."""
        async with self._queue, self._turn:
            invocation = await self._opened()
            self._calls_in_flight += 1
        try:
            yield invocation
        finally:
            self._calls_in_flight -= 1
            async with self._turn:
                self._turn.notify_all()

    async def call_alone(self, tool: str, name: object) -> Message:
        """Set a savepoint or rewind, after the calls that came earlier and before those that come later."""
        async with self._queue, self._turn:
            try:
                async with asyncio.timeout(max(self._wait, _SHORTEST_WAIT_FOR_CALLS)):
                    await self._turn.wait_for(lambda: not self._calls_in_flight)
            except TimeoutError:
                return wire.text_result("Nothing was done: an earlier call is still running.", is_error=True)
            invocation = await self._opened()
            answer = await invocation.call_own_async(tool, name, self._wait)
        if answer.part is not None:
            self.notices.note_told(answer.part)
        if answer.is_error and invocation.has_run and (await self.report(invocation.run.id)).failure is not None:
            await self.end(RunLost(answer.text), only=invocation)
            return await self.describe_failure(invocation, answer.text)
        body = wire.text_result(answer.text, is_error=answer.is_error)
        return naming_run(body, invocation.run.id) if invocation.has_run else body

    async def _opened(self) -> Invocation:
        if self.open is None:
            invocation = Invocation(self._ledger, conversation=self._key, labels=self._labels)
            await invocation.begin(self._runtime.session.suspending)
            self._before_last = self.latest
            self.open = self.last = invocation
        return self.open

    async def caught_up(self) -> None:
        """Wait for the starts and ends of runs that were asked for earlier."""
        async with self._queue, self._turn:
            pass

    async def end(self, error: BaseException | None, *, only: Invocation | None = None) -> None:
        async with self._turn:
            if error is None:
                await self._turn.wait_for(lambda: not self._calls_in_flight)
            if self.open is not None and only in (None, self.open):
                invocation, self.open = self.open, None
                await invocation.end(error, self._runtime.session.suspending)

    async def end_if_failed(self, invocation: Invocation) -> Message | None:
        """After a call. If the run is over, the model must learn that its earlier steps no longer stand."""
        try:
            invocation.raise_if_failed()
        except Exception as error:
            await self.end(error, only=invocation)
            return await self.describe_failure(invocation, str(error))
        return None

    async def roll_back(self, run_id: str, reason: str) -> None:
        await asyncio.to_thread(self._runtime.client.rollback, run_id, reason=reason)
        self._runtime.follow_rollback(run_id)

    async def break_off(self, error: Exception) -> None:
        """Fail the open run because the proxy is about to exit."""
        self._broken_off.set_result(None)
        await self.end(error)

    async def reason_to_give_up(self, run_id: str) -> str:
        """Returns when a step must stop waiting for its work, and say that it is unfinished while it still can."""
        lease, broken_off = self._runtime.session.leases.seconds, self._broken_off
        while not broken_off.done() and (await self.report(run_id)).status is RunStatus.RUNNING:
            await asyncio.wait([broken_off], timeout=lease / 10)
        # A failed run waits at least a lease for a step in flight, and then undoes it regardless.
        await asyncio.wait([broken_off], timeout=lease / 2)
        return "the connection ended" if broken_off.done() else "the rollback could not wait for it"

    async def report(self, run_id: str) -> Report:
        report = await asyncio.to_thread(self._ledger.report, run_id)
        if report.app != self._ledger.catalog.name:
            raise UnknownRun(f"Run {run_id!r} belongs to another app.")
        return report

    async def describe(self, run_id: str, *, wait: bool = False, problem: str | None = None) -> Message:
        """A summary for the model, which is an error if there is a `problem`."""
        if wait:
            with suppress(TimeoutError):
                await self._ledger.wait_async(run_id, self._wait)
        self.notices.note_told(report := await self.report(run_id))
        text = f"{problem or ''}\n{summary_for_model(report)}".lstrip()
        return naming_run(wire.text_result(text, is_error=problem is not None), run_id)

    async def describe_failure(self, invocation: Invocation, problem: str) -> Message:
        if not invocation.has_run:
            return wire.text_result(problem, is_error=True)
        return await self.describe(invocation.run.id, wait=True, problem=problem)


def naming_run(body: Message, run_id: str) -> Message:
    if not isinstance(result := body.get("result"), dict):
        return body
    return {"result": {**result, "_meta": {**table(result.get("_meta")), RUN_ID: run_id}}}
