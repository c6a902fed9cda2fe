"""An MCP server that we started: its process, and the requests that await its answer."""

import asyncio
import logging
import os
import signal
import subprocess
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any, BinaryIO, cast

from rollback_ledger.tools.json_schema import table
from rollback_ledger.tools.mcp_client import wire
from rollback_ledger.tools.mcp_client.wire import Message
from rollback_producers.forks import cached_property
from rollback_schemas.errors import InvalidInput, LedgerError

logger = logging.getLogger("rollback_ledger")

_SECONDS_TO_EXIT = 1.0
_SECONDS_TO_DIE = 0.2
_LAST_WITH_HANDSHAKE, _FIRST_WITHOUT_HANDSHAKE = "2025-11-25", "2026-07-28"
_OWN_ID = "rollback-ledger-"
_VERSION = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"


class ServerGone(LedgerError):
    """The MCP server has exited."""


class Upstream:
    def __init__(self, command: list[str]) -> None:
        # With a worker's token, the server whose tools are being judged could confirm their undos.
        environment = {name: value for name, value in os.environ.items() if name.upper() != "ROLLBACK_LEDGER_TOKEN"}
        try:
            # Clients signal the proxy's whole process group, and the server is still needed then.
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True, env=environment
            )
        except (OSError, ValueError) as error:
            raise InvalidInput(f"Cannot start the MCP server {command[0]!r}: {error}. Check the command.") from None
        self._writer = wire.LineWriter(cast(BinaryIO, self._process.stdin))
        self._waiting: dict[Any, asyncio.Future[Message]] = {}
        self._diverted: dict[Any, Callable[[Message], object]] = {}
        self._envelope: Message = {}
        self.ready = asyncio.Event()
        self.exited: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.tool_changes = 0
        """How often the server has said that its list of tools has changed."""

    def send(self, line: bytes) -> None:
        self._writer.write(line)

    def divert(self, key: Any, receive: Callable[[Message], object] | None) -> None:
        """Have the body of the response to a client's request go to `receive`. With `None`, no longer."""
        if receive is None:
            self._diverted.pop(key, None)
        else:
            self._diverted[key] = receive

    def follow_handshake(self, message: Message) -> None:
        """Our own calls share the client's session, so they wait for it and speak its version of the protocol."""
        method, params = message.get("method"), message.get("params")
        meta = params.get("_meta") if isinstance(params, dict) else None
        if method == "notifications/initialized":
            self.ready.set()
        elif method not in ("server/discover", "initialize") and isinstance(meta, dict) and _VERSION in meta:
            self._go_without_session(meta[_VERSION])

    async def shake_hands(self) -> None:
        """Where there is no client to do it. A server of the newer protocol, which has no handshake, refuses."""
        about = {"name": "rollback-ledger", "version": "1"}
        hello = {"protocolVersion": _LAST_WITH_HANDSHAKE, "capabilities": {}, "clientInfo": about}
        if "protocolVersion" in table((await self.request("initialize", hello)).get("result")):
            self.send(wire.encode({"method": "notifications/initialized"}))
            self.ready.set()
        else:
            self._go_without_session(_FIRST_WITHOUT_HANDSHAKE)

    def own_params(self, **params: Any) -> Message:
        return {**params, **self._envelope}

    async def request(self, method: str, params: object, key: Any = None) -> Message:
        """The body of the response: a `result` or an `error`. `key` is the client's id, if the request is its own."""
        if self.exited.done():
            raise ServerGone("The MCP server has exited.")
        key = f"{_OWN_ID}{uuid.uuid4().hex}" if key is None else key
        answer: asyncio.Future[Message] = asyncio.get_running_loop().create_future()
        self._waiting[key] = answer
        try:
            self.send(wire.encode({"id": key, "method": method} | ({} if params is None else {"params": params})))
            return await answer
        finally:
            self._waiting.pop(key, None)

    @cached_property
    def survives_signal(self) -> asyncio.Task[bool]:
        """A client may signal every process below it, and a call must not go to a server that is dying."""
        return asyncio.create_task(self._still_answers())

    async def _still_answers(self) -> bool:
        await asyncio.wait([self.exited], timeout=_SECONDS_TO_DIE)
        with suppress(TimeoutError, ServerGone):
            await asyncio.wait_for(self.request("ping", self.own_params()), _SECONDS_TO_EXIT)
            return True
        return False

    async def relay(self, to_client: Callable[[bytes], None]) -> None:
        """Pass on whatever nobody here awaits, until the server exits."""
        async for line in wire.lines_of(cast(BinaryIO, self._process.stdout)):
            message = wire.decode(line)
            if not isinstance(message, dict | list):
                logger.warning("The MCP server printed something that is not a message: %r", line[:200])
            elif not (isinstance(message, dict) and self._take(message)):
                to_client(line)
        self.exited.set_result(None)
        self.ready.set()
        for answer in self._waiting.values():
            if not answer.done():
                answer.set_exception(ServerGone("The MCP server exited before it answered."))

    async def close(self) -> None:
        await self._writer.close(_SECONDS_TO_EXIT)
        for number in (signal.SIGTERM, signal.SIGKILL):
            with suppress(subprocess.TimeoutExpired):
                await asyncio.to_thread(self._process.wait, _SECONDS_TO_EXIT)
                return
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, number)

    def _go_without_session(self, version: object) -> None:
        self._envelope = {"_meta": {_VERSION: version, CAPABILITIES: {}}}
        self.ready.set()

    def _take(self, message: Message) -> bool:
        key = message.get("id")
        self.tool_changes += message.get("method") == "notifications/tools/list_changed"
        if "method" in message or not wire.is_id(key):
            return False
        body: Message = {part: message[part] for part in ("result", "error") if part in message}
        if (receive := self._diverted.pop(key, None)) is not None:
            receive(body)
            return True
        answer = self._waiting.get(key)
        if answer is not None and not answer.done():
            answer.set_result(body)
        return answer is not None or str(key).startswith(_OWN_ID)
