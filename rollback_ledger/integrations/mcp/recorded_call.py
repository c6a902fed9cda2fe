"""One call of a tool that may need recording, from the client's request to its answer."""

import asyncio
from dataclasses import dataclass
from functools import partial
from typing import Any

from rollback_ledger.integrations.mcp.input_schemas import InputSchemas
from rollback_ledger.integrations.mcp.runs import Runs, naming_run
from rollback_ledger.tools.arguments import as_converted, to_send
from rollback_ledger.tools.calls import Dialect, ToolError, to_text
from rollback_ledger.tools.catalog import ToolCatalog
from rollback_ledger.tools.json_schema import table
from rollback_ledger.tools.mcp_client import tasks, wire
from rollback_ledger.tools.mcp_client.upstream import Upstream
from rollback_ledger.tools.mcp_client.wire import Message
from rollback_ledger.tools.server_calls import text_of, value_of
from rollback_producers.recording import CallId
from rollback_producers.step import CURRENT_STEP
from rollback_schemas.errors import LedgerError

CALL_ID = "rollback-ledger/call-id"
"""The key in a call's `_meta` under which a client may mark a repeat of the same call."""
_ANY_TURN = "client"
"""A client chooses its ids itself, so they hold for the whole run."""


class _InputRequired(ToolError):
    """The server wants an answer from the client. Unlike with a task, it does nothing until it is called again."""

    def __init__(self, body: Message) -> None:
        super().__init__("The server answered before the call had finished, so it may have done part of it.")
        self.body = body


def _error_in(body: Message) -> str | None:
    if tasks.has_tool_result(body):
        return (text_of(body["result"]) or "The tool failed.") if body["result"].get("isError") else None
    if "error" in body:
        return f"The server refused the call: {body['error']}"
    raise _InputRequired(body)


_DIALECT = Dialect(
    result=lambda body: value_of(body["result"]),
    error=_error_in,
    answer=lambda notice: wire.text_result(to_text(notice)),
    pauses=(_InputRequired, tasks.TaskUnfinished),
)


@dataclass
class Connection:
    """What the calls of one client share."""

    tools: ToolCatalog
    runs: Runs
    upstream: Upstream
    schemas: InputSchemas
    signalled: asyncio.Event


class RecordedCall:
    def __init__(self, connection: Connection, key: Any, params: Message) -> None:
        self.tool: str = params["name"]
        self.only_reads = False
        """Known once the call has been sent."""
        self._connection = connection
        self._key = key
        self._params = params
        self._is_answered = False

    async def answer(self) -> Message:
        tools, runs, args = self._connection.tools, self._connection.runs, self._params.get("arguments") or {}
        call_id = table(self._params.get("_meta")).get(CALL_ID)
        async with runs.current() as invocation:
            schema = None if tools.is_read_only(self.tool) else await self._connection.schemas.of(self.tool)
            if args:
                self._params = {**self._params, "arguments": to_send(args, schema)}
            try:
                body: Message = await invocation.call_async(
                    self.tool, as_converted(args, schema), self._execute, CallId(call_id, _ANY_TURN), _DIALECT
                )
            except _InputRequired as asking:
                body = asking.body
            except tasks.TaskUnfinished as unfinished:
                body = unfinished.answer_for(self._params)
            except LedgerError as error:
                body = wire.text_result(str(error), is_error=True)
            self._is_answered = True
        if invocation.has_run and not self.only_reads:
            body = naming_run(body, invocation.run.id)
        return await runs.end_if_failed(invocation) or body

    async def _execute(self) -> Message:
        if self._is_answered:
            return await self._execute_held_back()
        source = CURRENT_STEP.get()
        self.only_reads = source is None
        give_up = None if source is None else partial(self._connection.runs.reason_to_give_up, source.step.run_id)
        return await tasks.call_to_end(self._connection.upstream, self._params, self._key, give_up)

    async def _execute_held_back(self) -> Message:
        """As a handler's call is made, since the client's id may be in use again and the server may be gone."""
        server = self._connection.tools.server
        if self._connection.signalled.is_set() and not await self._connection.upstream.survives_signal:
            server.connection = None
        return {"result": await server.call(self.tool, self._params.get("arguments") or {})}
