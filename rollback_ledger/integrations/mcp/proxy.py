"""Relays messages between an MCP client and server, and steps in only to list tools and to call them."""

import asyncio
import logging
import signal
from collections.abc import Coroutine
from typing import Any, BinaryIO, NamedTuple

from rollback_ledger.integrations.mcp import wire
from rollback_ledger.integrations.mcp.runs import OWN_TOOLS, Runs
from rollback_ledger.integrations.mcp.upstream import ServerGone, Upstream, has_tool_result
from rollback_ledger.integrations.mcp.wire import Message
from rollback_ledger.ledger import Ledger
from rollback_ledger.tools.arguments import as_received
from rollback_ledger.tools.calls import Dialect, ToolError, to_text
from rollback_ledger.tools.catalog import ToolCatalog
from rollback_ledger.tools.invocation import tool_catalog
from rollback_ledger.tools.server_calls import text_of, value_of
from rollback_schemas.errors import LedgerError

logger = logging.getLogger("rollback_ledger")

CALL_ID = "rollback-ledger/call-id"
"""The key in a call's `_meta` under which a client may mark a repeat of the same call."""

_SECONDS_TO_FLUSH = 1.0


class Disconnected(Exception):
    """The connection ended in a way that fails its run."""


class _Call(NamedTuple):
    tool: str
    task: asyncio.Task[None]


class _Unfinished(ToolError):
    """The server wants an answer from the client, which will then make the call again, or it started a task."""

    def __init__(self, body: Message) -> None:
        super().__init__("The server answered before the call had finished, so it may have done part of it.")
        self.body = body


def _error_in(body: Message) -> str | None:
    if has_tool_result(body):
        return (text_of(body["result"]) or "The tool failed.") if body["result"].get("isError") else None
    if "error" in body:
        return f"The server refused the call: {body['error']}"
    raise _Unfinished(body)


_DIALECT = Dialect(
    result=lambda body: value_of(body["result"]),
    error=_error_in,
    answer=lambda notice: wire.text_result(to_text(notice)),
    pauses=(_Unfinished,),
)


async def serve(ledger: Ledger, command: list[str], streams: tuple[BinaryIO, BinaryIO], wait: float) -> None:
    """Serve one connection. Raises `ServerGone` if the server exits first."""
    tools, upstream, client = tool_catalog(ledger), Upstream(command), wire.LineWriter(streams[1])
    tools.server.command, tools.server.connection = command, upstream.call_tool
    relay = asyncio.create_task(upstream.relay(client.write))
    # What is left to undo then needs a server of its own.
    relay.add_done_callback(lambda _: setattr(tools.server, "connection", None))
    try:
        async with ledger:
            await Proxy(tools, Runs(ledger, wait), upstream, client).serve(streams[0], relay)
    finally:
        await upstream.close()
        await asyncio.wait([relay], timeout=_SECONDS_TO_FLUSH)
        await client.close(_SECONDS_TO_FLUSH)


class Proxy:
    def __init__(self, tools: ToolCatalog, runs: Runs, upstream: Upstream, client: wire.LineWriter) -> None:
        self._tools = tools
        self._runs = runs
        self._upstream = upstream
        self._client = client
        self._tasks: set[asyncio.Task[None]] = set()
        self._calls: dict[Any, _Call] = {}
        """The recorded calls that are in flight, by the client's id."""
        self._schemas: dict[str, Any] = {}

    async def serve(self, from_client: BinaryIO, relay: asyncio.Task[None]) -> None:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        reading, stopping = asyncio.create_task(self._read(from_client)), asyncio.create_task(stop.wait())
        await asyncio.wait([reading, stopping, relay], return_when=asyncio.FIRST_COMPLETED)

        error: Exception | None = None
        if stop.is_set():
            error = Disconnected("The proxy was stopped by a signal.")
        elif relay.done():
            error = ServerGone("The MCP server exited. Its own messages, if any, are above.")
        elif reading.exception() is not None or self._calls:
            error = Disconnected("The client went away during a tool call.")
        reading.cancel()
        stopping.cancel()
        if error is None and self._tasks:
            await asyncio.wait(self._tasks)  # Such as a rollback that the model asked for.
        await self._runs.end(error)
        if isinstance(error, ServerGone):
            raise error

    async def _read(self, from_client: BinaryIO) -> None:
        async for line in wire.lines_of(from_client):
            message = wire.decode(line)
            if isinstance(message, dict):
                self._route(message, line)
                self._upstream.follow_handshake(message)
            elif isinstance(message, list) and not any(_method(one) == "tools/call" for one in message):
                self._upstream.send(line)
            elif message is None:
                # The server might make a tool call of what we cannot read.
                self._reply(None, wire.error(wire.PARSE_ERROR, "The line is not JSON."))
            else:
                self._reply(
                    None, wire.error(wire.INVALID_REQUEST, "Send one message a line. Batches are not recorded.")
                )

    def _route(self, message: Message, line: bytes) -> None:
        method, key, params = _method(message), message.get("id"), message.get("params")
        params = params if isinstance(params, dict) else {}
        if method == "tools/list" and wire.is_id(key):
            self._answer(key, self._list_tools(message))
        elif method == "tools/call":
            tool, args = params.get("name"), params.get("arguments") or {}
            if not (wire.is_id(key) and isinstance(tool, str) and isinstance(args, dict)):
                self._reply(key, wire.error(wire.INVALID_PARAMS, "A call needs an id, a name and named arguments."))
            elif tool in OWN_TOOLS:
                self._answer(key, self._runs.call_own(tool, args))
            elif self._tools.is_read_only(tool) and not self._tools.fail_on_error:
                self._upstream.send(line)
            elif params.get("task") is not None:
                self._reply(key, wire.error(wire.INVALID_PARAMS, "A task outlives its call, so it cannot be recorded."))
            else:
                self._calls[key] = _Call(tool, self._answer(key, self._call_tool(message, tool, args)))
        elif method == "notifications/cancelled" and wire.is_id(target := params.get("requestId")):
            self._cancel(self._calls.get(target), line)
        else:
            self._upstream.send(line)

    def _cancel(self, call: _Call | None, line: bytes) -> None:
        # A server never says when a cancelled call has stopped, so it could write after its own undo.
        if call is not None and any(tag.action and tag.action.undo for tag in self._tools.tags_of(call.tool)):
            return
        self._upstream.send(line)
        if call is not None:
            call.task.cancel()

    def _answer(self, key: Any, work: Coroutine[Any, Any, Message]) -> asyncio.Task[None]:
        async def answer() -> None:
            try:
                body = await work
            except Exception as error:
                if not isinstance(error, LedgerError):
                    logger.exception("The proxy could not answer a request.")
                body = wire.error(wire.INTERNAL_ERROR, str(error))
            self._calls.pop(key, None)
            self._reply(key, body)

        def forget(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            work.close()
            if key in self._calls and self._calls[key].task is task:
                del self._calls[key]

        task = asyncio.create_task(answer())
        self._tasks.add(task)
        task.add_done_callback(forget)
        return task

    def _reply(self, key: Any, body: Message) -> None:
        self._client.write(wire.encode({"id": key, **body}))

    async def _list_tools(self, message: Message) -> Message:
        body = await self._upstream.request(message)
        result = body.get("result")
        if isinstance(result, dict) and isinstance(result.get("tools"), list):
            listed = [tool for tool in result["tools"] if isinstance(tool, dict) and isinstance(tool.get("name"), str)]
            result["tools"] = [self._offer(tool) for tool in listed if tool["name"] not in OWN_TOOLS]
            if not result.get("nextCursor"):
                result["tools"].extend(OWN_TOOLS.values())
        return body

    def _offer(self, tool: Message) -> Message:
        self._schemas[tool["name"]] = tool.get("inputSchema")
        if any(tag.defer for tag in self._tools.tags_of(tool["name"])):
            tool.pop("outputSchema", None)  # The notice that a call is held back would not fit it.
        return tool

    async def _call_tool(self, message: Message, tool: str, args: dict[str, Any]) -> Message:
        answered = False

        async def execute() -> Message:
            # A call that was held back has been answered, so the client's id for it may be in use again.
            return await (self._upstream.request_tool(tool, args) if answered else self._upstream.request(message))

        meta = message["params"].get("_meta")
        call_id = meta.get(CALL_ID) if isinstance(meta, dict) else None
        recorded = as_received(args, self._schemas.get(tool))
        async with self._runs.current() as invocation:
            try:
                body: Message = await invocation.call_async(tool, recorded, execute, call_id and str(call_id), _DIALECT)
            except _Unfinished as unfinished:
                body = unfinished.body
            except LedgerError as error:
                body = wire.text_result(str(error), is_error=True)
        answered = True
        return await self._runs.end_if_failed(invocation) or body


def _method(message: object) -> object:
    return message.get("method") if isinstance(message, dict) else None
