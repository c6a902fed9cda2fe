"""Relays messages between an MCP client and server, and steps in only to list tools and to call them."""

import asyncio
import logging
import signal
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from functools import partial
from typing import Any, BinaryIO, NamedTuple

from rollback_ledger.integrations.mcp.input_schemas import InputSchemas
from rollback_ledger.integrations.mcp.own_tools import OWN_TOOLS, call_own
from rollback_ledger.integrations.mcp.recorded_call import Connection, RecordedCall
from rollback_ledger.integrations.mcp.runs import Runs
from rollback_ledger.ledger import Ledger
from rollback_ledger.tools.invocation import tool_catalog
from rollback_ledger.tools.json_schema import table
from rollback_ledger.tools.mcp_client import wire
from rollback_ledger.tools.mcp_client.tasks import call_for_handler
from rollback_ledger.tools.mcp_client.upstream import ServerGone, Upstream
from rollback_ledger.tools.mcp_client.wire import Message
from rollback_schemas.errors import LedgerError

logger = logging.getLogger("rollback_ledger")

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

_SECONDS_TO_FLUSH = 1.0
_SECONDS_FOR_SIGNAL = 1.0
"""A client that stops a tree of processes may get to the server first."""
_SHORTEST_TIME_TO_FINISH = 30.0


class Disconnected(Exception):
    """The connection ended in a way that fails its run."""


class _InFlight(NamedTuple):
    call: RecordedCall
    task: asyncio.Task[None]


async def serve(
    ledger: Ledger, command: list[str], streams: tuple[BinaryIO, BinaryIO], wait: float, labels: Mapping[str, str]
) -> None:
    """Serve one connection. Raises `ServerGone` if the server exits first."""
    signalled = asyncio.Event()
    for number in SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, signalled.set)
    tools, upstream, client = tool_catalog(ledger), Upstream(command), wire.LineWriter(streams[1])
    tools.server.command, tools.server.connection = command, partial(call_for_handler, upstream)
    relay = asyncio.create_task(upstream.relay(client.write))
    # What is left to do then needs a server of its own.
    upstream.exited.add_done_callback(lambda _: setattr(tools.server, "connection", None))
    try:
        async with ledger:
            connection = Connection(tools, Runs(ledger, wait, labels), upstream, InputSchemas(upstream), signalled)
            await Proxy(connection, client).serve(streams[0], max(wait, _SHORTEST_TIME_TO_FINISH))
    finally:
        await upstream.close()
        await asyncio.wait([relay], timeout=_SECONDS_TO_FLUSH)
        await client.close(_SECONDS_TO_FLUSH)


class Proxy:
    def __init__(self, connection: Connection, client: wire.LineWriter) -> None:
        self._connection = connection
        self._tools = connection.tools
        self._runs = connection.runs
        self._upstream = connection.upstream
        self._client = client
        self._tasks: set[asyncio.Task[None]] = set()
        self._own_calls: set[asyncio.Task[None]] = set()
        self._calls: dict[Any, _InFlight] = {}
        """The calls in flight that may need recording, by the client's id."""
        self._has_lost_a_call = False

    async def serve(self, from_client: BinaryIO, time_to_finish: float) -> None:
        reading = asyncio.create_task(self._read(from_client))
        stopping = asyncio.create_task(self._connection.signalled.wait())
        error = await self._until_the_end(reading, stopping)
        reading.cancel()
        if error is not None:
            await self._runs.break_off(error)
        else:
            await self._complete(stopping, time_to_finish)
        stopping.cancel()
        if isinstance(error, ServerGone):
            raise error

    async def _until_the_end(self, reading: asyncio.Task[None], stopping: asyncio.Task[Any]) -> Exception | None:
        """Why the run fails, if it does."""
        exited = self._upstream.exited
        await asyncio.wait([reading, stopping, exited], return_when=asyncio.FIRST_COMPLETED)
        was_busy = any(not call.only_reads for call, _ in self._calls.values())
        if exited.done():
            await asyncio.wait([stopping], timeout=_SECONDS_FOR_SIGNAL)
            if not stopping.done():
                return ServerGone("The MCP server exited. Its own messages, if any, are above.")
        if was_busy or self._has_lost_a_call or (reading.done() and reading.exception() is not None):
            cause = "The proxy was stopped by a signal" if stopping.done() else "The client went away"
            return Disconnected(f"{cause} during a tool call.")
        return None

    async def _complete(self, stopping: asyncio.Task[Any], time_to_finish: float) -> None:
        """Signals are how clients hurry a server out. They only put a limit on the time that this may take."""
        for _, task in list(self._calls.values()):
            task.cancel()  # It only reads, and nobody waits for its answer.
        finishing = asyncio.create_task(self._finish())
        await asyncio.wait([finishing, stopping], return_when=asyncio.FIRST_COMPLETED)
        try:
            await asyncio.wait_for(finishing, time_to_finish)
        except TimeoutError:
            await self._runs.end(Disconnected("The proxy was stopped by a signal before the run could complete."))
        answering = asyncio.ensure_future(asyncio.gather(*self._tasks, return_exceptions=True))
        await asyncio.wait([answering, stopping], return_when=asyncio.FIRST_COMPLETED)

    async def _finish(self) -> None:
        await asyncio.gather(*self._own_calls)  # Such as a rollback that the model asked for.
        await self._runs.end(None)

    async def _read(self, from_client: BinaryIO) -> None:
        async for line in wire.lines_of(from_client):
            message = wire.decode(line)
            if isinstance(message, dict):
                self._route(message, line)
                self._upstream.follow_handshake(message)
            elif isinstance(message, list) and not any(table(one).get("method") == "tools/call" for one in message):
                self._upstream.send(line)
            elif message is None:
                # The server might make a tool call of what we cannot read.
                self._reply(None, wire.error(wire.PARSE_ERROR, "The line is not JSON."))
            else:
                self._reply(
                    None, wire.error(wire.INVALID_REQUEST, "Send one message a line. Batches are not recorded.")
                )

    def _route(self, message: Message, line: bytes) -> None:
        method, key, params = message.get("method"), message.get("id"), dict(table(message.get("params")))
        if method == "tools/list" and wire.is_id(key):
            self._answer(key, self._list_tools(key, message.get("params")))
        elif method == "tools/call":
            self._route_call(key, params, line)
        elif method == "notifications/cancelled" and wire.is_id(target := params.get("requestId")):
            self._upstream.divert(target, None)
            self._cancel(self._calls.get(target), line)
        else:
            self._upstream.send(line)

    def _route_call(self, key: Any, params: Message, line: bytes) -> None:
        tool, args = params.get("name"), params.get("arguments") or {}
        if not (wire.is_id(key) and isinstance(tool, str) and isinstance(args, dict)):
            self._reply(key, wire.error(wire.INVALID_PARAMS, "A call needs an id, a name and named arguments."))
        elif tool in OWN_TOOLS:
            self._own_calls.add(task := self._answer(key, self._with_notice(call_own, self._runs, tool, args)))
            task.add_done_callback(self._own_calls.discard)
        elif self._tools.is_read_only(tool) and not self._tools.fail_on_error:
            if self._runs.latest is not None:
                self._upstream.divert(key, lambda body: self._answer(key, self._runs.notices.added_to(body)))
            self._upstream.send(line)
        elif params.get("task") is not None:
            self._reply(key, wire.error(wire.INVALID_PARAMS, "A task outlives its call, so it cannot be recorded."))
        elif self._upstream.exited.done():
            self._has_lost_a_call = True
            self._reply(key, wire.error(wire.INTERNAL_ERROR, "The MCP server has exited."))
        else:
            call = RecordedCall(self._connection, key, params)
            self._calls[key] = _InFlight(call, self._answer(key, self._with_notice(call.answer)))

    async def _with_notice(self, answer: Callable[..., Awaitable[Message]], *args: Any) -> Message:
        body = await answer(*args)
        return body if self._runs.latest is None else await self._runs.notices.added_to(body)

    def _cancel(self, in_flight: _InFlight | None, line: bytes) -> None:
        # A server never says when a cancelled call has stopped, so it could write after its own undo.
        if in_flight is not None and not in_flight.call.only_reads and self._has_undo(in_flight.call.tool):
            return
        self._upstream.send(line)
        if in_flight is not None:
            in_flight.task.cancel()

    def _has_undo(self, tool: str) -> bool:
        return any(tag.action and tag.action.undo for tag in self._tools.tags_of(tool))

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

    async def _list_tools(self, key: Any, params: object) -> Message:
        body = await self._upstream.request("tools/list", params, key)
        self._connection.schemas.forget()  # The model must not go by newer schemas than ours.
        result = body.get("result")
        if isinstance(result, dict) and isinstance(result.get("tools"), list):
            listed = [tool for tool in result["tools"] if isinstance(tool, dict) and isinstance(tool.get("name"), str)]
            result["tools"] = [self._offer(tool) for tool in listed if tool["name"] not in OWN_TOOLS]
            if not result.get("nextCursor"):
                result["tools"].extend(OWN_TOOLS.values())
        return body

    def _offer(self, tool: Message) -> Message:
        if any(tag.defer for tag in self._tools.tags_of(tool["name"])):
            tool.pop("outputSchema", None)  # The notice that a call is held back would not fit it.
        if table(tool.get("execution")).get("taskSupport") == "optional" and not self._tools.is_read_only(tool["name"]):
            tool["execution"]["taskSupport"] = "forbidden"
        return tool
