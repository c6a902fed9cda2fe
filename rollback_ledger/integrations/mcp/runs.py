"""The runs of one connection, and the tools with which its model ends them, since MCP has no such signal."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from rollback_ledger.integrations.mcp import wire
from rollback_ledger.integrations.mcp.wire import Message
from rollback_ledger.ledger import Ledger
from rollback_ledger.tools.invocation import Invocation
from rollback_ledger.tools.summary import summary_for_model
from rollback_producers.errors import RunLost, UnknownRun
from rollback_schemas.errors import LedgerError

FINISH, ROLL_BACK, REPORT = "rollback_ledger_finish", "rollback_ledger_rollback", "rollback_ledger_report"


def _tool(name: str, description: str, **parameters: str) -> Message:
    properties = {parameter: {"type": "string", "description": text} for parameter, text in parameters.items()}
    return {"name": name, "description": description, "inputSchema": {"type": "object", "properties": properties}}


OWN_TOOLS = {
    tool["name"]: tool
    for tool in (
        _tool(
            FINISH,
            "Call this when the task has succeeded. It keeps the changes made so far, and performs the calls that "
            "were held back. The next change starts a new run.",
        ),
        _tool(
            ROLL_BACK,
            "Call this when the task has failed or is abandoned. It undoes the latest run's changes where that is "
            "possible, and says what was undone, what is pending and what a person must do.",
            reason="Why the task is being rolled back.",
        ),
        _tool(
            REPORT,
            "Says what a run has changed, what was undone, what is pending and what a person must do.",
            run_id="Leave this out for the latest run.",
        ),
    )
}


class RollbackAsked(Exception):
    """The model asked for the rollback."""


class Runs:
    """A run starts with the first call that needs recording."""

    def __init__(self, ledger: Ledger, wait: float) -> None:
        self.calls_in_flight = 0
        self._ledger = ledger
        self._wait = wait
        self._waits = ledger._runtime.session.suspending
        self._open: Invocation | None = None
        self._latest: str | None = None
        self._turn = asyncio.Condition()

    @asynccontextmanager
    async def current(self) -> AsyncIterator[Invocation]:
        """Holds the run open for one call."""
        async with self._turn:
            if self._open is None:
                invocation = Invocation(self._ledger)
                await invocation.begin(self._waits)
                self._open, self._latest = invocation, invocation.run.id
            self.calls_in_flight += 1
        try:
            yield self._open
        finally:
            self.calls_in_flight -= 1
            async with self._turn:
                self._turn.notify_all()

    async def end(self, error: BaseException | None) -> None:
        async with self._turn:
            if error is None:
                await self._turn.wait_for(lambda: not self.calls_in_flight)
            invocation, self._open = self._open, None
            if invocation is not None:
                await invocation.end(error, self._waits)

    async def end_if_failed(self, invocation: Invocation) -> Message | None:
        """After a call. If the run is over, the model must learn that its earlier steps no longer stand."""
        try:
            invocation.raise_if_failed()
        except Exception as error:
            if self._open is invocation:
                await self.end(error)
            return wire.text_result(f"{error}\n{await self._outcome(invocation.run.id)}", is_error=True)
        return None

    async def call_own(self, tool: str, args: dict[str, Any]) -> Message:
        run_id = (args.get("run_id") if tool == REPORT else None) or self._latest
        if run_id is None:
            return wire.text_result("No run has started: this connection has changed nothing.")
        try:
            if tool == FINISH:
                return await self._finish(run_id)
            if tool == ROLL_BACK:
                await self.end(RollbackAsked(str(args.get("reason") or "The model gave no reason.")))
                await asyncio.to_thread(self._ledger.rollback, run_id)  # It may have been finished earlier.
                return wire.text_result(await self._outcome(run_id))
            return wire.text_result(await self._summary(run_id))
        except LedgerError as error:
            return wire.text_result(str(error), is_error=True)

    async def _finish(self, run_id: str) -> Message:
        try:
            await self.end(None)
        except Exception as error:
            problem = "" if isinstance(error, RunLost) else f"The run could not be finished: {error}\n"
            return wire.text_result(problem + await self._outcome(run_id), is_error=True)
        return wire.text_result(await self._summary(run_id))

    async def _outcome(self, run_id: str) -> str:
        with suppress(TimeoutError):
            await self._ledger.wait_async(run_id, self._wait)
        return await self._summary(run_id)

    async def _summary(self, run_id: str) -> str:
        report = await asyncio.to_thread(self._ledger.report, run_id)
        if report.app != self._ledger.catalog.name:
            raise UnknownRun(f"Run {run_id!r} belongs to another app.")
        return summary_for_model(report)
