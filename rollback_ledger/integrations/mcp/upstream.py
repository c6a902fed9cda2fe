"""The server behind the proxy: its process, and the requests that await its answer."""

import asyncio
import logging
import subprocess
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any, BinaryIO, cast

from rollback_ledger.integrations.mcp import wire
from rollback_ledger.integrations.mcp.wire import Message
from rollback_ledger.tools.calls import ToolError
from rollback_schemas.errors import InvalidInput, LedgerError

logger = logging.getLogger("rollback_ledger")

_SECONDS_TO_EXIT = 1.0
_OWN_ID = "rollback-ledger-"
_VERSION = "io.modelcontextprotocol/protocolVersion"
_CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"


class ServerGone(LedgerError):
    """The MCP server has exited."""


class Upstream:
    def __init__(self, command: list[str]) -> None:
        try:
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        except (OSError, ValueError) as error:
            raise InvalidInput(f"Cannot start the MCP server {command[0]!r}: {error}. Check the command.") from None
        self._writer = wire.LineWriter(cast(BinaryIO, self._process.stdin))
        self._waiting: dict[Any, asyncio.Future[Message]] = {}
        self._ready = asyncio.Event()
        self._envelope: Message = {}
        self._gone = False

    def send(self, line: bytes) -> None:
        self._writer.write(line)

    def follow_handshake(self, message: Message) -> None:
        """Our own calls share the client's session, so they wait for it and speak its version of the protocol."""
        method, params = message.get("method"), message.get("params")
        meta = params.get("_meta") if isinstance(params, dict) else None
        if method == "notifications/initialized":
            self._ready.set()
        elif method not in ("server/discover", "initialize") and isinstance(meta, dict) and _VERSION in meta:
            self._envelope = {"_meta": {_VERSION: meta[_VERSION], _CAPABILITIES: {}}}
            self._ready.set()

    async def request(self, message: Message) -> Message:
        """Send a request, and return the body of its response: a `result` or an `error`."""
        if self._gone:
            raise ServerGone("The MCP server has exited.")
        answer: asyncio.Future[Message] = asyncio.get_running_loop().create_future()
        self._waiting[message["id"]] = answer
        try:
            self.send(wire.encode(message))
            return await answer
        finally:
            self._waiting.pop(message["id"], None)

    async def request_tool(self, tool: str, args: dict[str, Any]) -> Message:
        await self._ready.wait()
        params = {"name": tool, "arguments": args, **self._envelope}
        return await self.request({"id": f"{_OWN_ID}{uuid.uuid4().hex}", "method": "tools/call", "params": params})

    async def call_tool(self, tool: str, args: dict[str, Any]) -> dict[str, Any]:
        """For handlers. A protocol error raises, since it says nothing about what the tool would have seen."""
        body = await self.request_tool(tool, args)
        if not has_tool_result(body):
            raise ToolError(f"The server gave no result for {tool}: {body}")
        return cast(dict[str, Any], body["result"])

    async def relay(self, to_client: Callable[[bytes], None]) -> None:
        """Pass on whatever nobody here awaits, until the server exits."""
        async for line in wire.lines_of(cast(BinaryIO, self._process.stdout)):
            message = wire.decode(line)
            if not isinstance(message, dict | list):
                logger.warning("The MCP server printed something that is not a message: %r", line[:200])
            elif not (isinstance(message, dict) and self._take(message)):
                to_client(line)
        self._gone = True
        self._ready.set()
        for answer in self._waiting.values():
            if not answer.done():
                answer.set_exception(ServerGone("The MCP server exited before it answered."))

    async def close(self) -> None:
        await self._writer.close(_SECONDS_TO_EXIT)
        for stop in (self._process.terminate, self._process.kill):
            with suppress(subprocess.TimeoutExpired):
                await asyncio.to_thread(self._process.wait, _SECONDS_TO_EXIT)
                return
            stop()

    def _take(self, message: Message) -> bool:
        key = message.get("id")
        if "method" in message or not wire.is_id(key):
            return False
        answer = self._waiting.get(key)
        if answer is not None and not answer.done():
            answer.set_result({part: message[part] for part in ("result", "error") if part in message})
        return answer is not None or str(key).startswith(_OWN_ID)


def has_tool_result(body: Message) -> bool:
    result = body.get("result")
    return isinstance(result, dict) and result.get("resultType", "complete") == "complete"
