"""Calls a server's tools where no proxy has a connection to it, as in a worker.

The `mcp` package's client would not do: it drops the fields that mark some answers as a task or a question.
"""

import asyncio
from contextlib import suppress
from typing import Any

from rollback_ledger.tools.json_schema import table
from rollback_ledger.tools.mcp_client import wire
from rollback_ledger.tools.mcp_client.tasks import call_for_handler
from rollback_ledger.tools.mcp_client.upstream import ServerGone, Upstream

_IDLE_SECONDS = 60.0


class Standalone:
    """One process of the server, for one event loop. It ends when it has been idle for a while, or a call breaks."""

    def __init__(self, command: list[str]) -> None:
        self._upstream = Upstream(command)
        self._calls = 0
        self._activity = asyncio.Event()
        self._is_retired = False
        self._holder = asyncio.create_task(self._hold())

    @property
    def is_open(self) -> bool:
        return not (self._is_retired or self._upstream.exited.done())

    async def call(self, tool: str, args: dict[str, Any]) -> dict[str, Any]:
        self._calls += 1
        try:
            return await call_for_handler(self._upstream, tool, args)
        except BaseException:
            # A server that merely starts slowly is kept for the next attempt.
            self._is_retired |= self._upstream.ready.is_set()
            raise
        finally:
            self._calls -= 1
            self._activity.set()

    async def _hold(self) -> None:
        relay, greeting = asyncio.create_task(self._upstream.relay(self._answer)), asyncio.create_task(self._greet())
        try:
            while self.is_open or self._calls:
                self._activity.clear()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._activity.wait(), _IDLE_SECONDS)
                self._is_retired |= not self._activity.is_set() and not self._calls
        finally:
            self._is_retired = True
            greeting.cancel()
            relay.cancel()
            await self._upstream.close()

    async def _greet(self) -> None:
        with suppress(ServerGone):
            await self._upstream.shake_hands()

    def _answer(self, line: bytes) -> None:
        """There is no client to ask."""
        message = table(wire.decode(line))
        if "method" in message and wire.is_id(message.get("id")):
            refusal = wire.error(wire.METHOD_NOT_FOUND, "This client only calls tools.")
            body: wire.Message = {"result": {}} if message["method"] == "ping" else refusal
            self._upstream.send(wire.encode({"id": message["id"], **body}))
