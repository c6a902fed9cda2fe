"""Calls a server's tools where no proxy has a connection to it, as in a worker. Needs the `mcp` extra."""

import asyncio
import os
from contextlib import suppress
from typing import Any

from mcp import Client, StdioServerParameters

_IDLE_SECONDS = 60.0


class Standalone:
    """One process of the server, for one event loop. It ends when it has been idle for a while, or a call breaks."""

    def __init__(self, command: list[str]) -> None:
        self._client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._calls = 0
        self._activity = asyncio.Event()
        self.is_open = True
        parameters = StdioServerParameters(command=command[0], args=command[1:], env=dict(os.environ))
        self._holder = asyncio.create_task(self._hold(parameters))

    async def call(self, tool: str, args: dict[str, Any]) -> dict[str, Any]:
        self._calls += 1
        try:
            # Shielded, so that a server which starts slowly is ready for the next attempt.
            client = await asyncio.shield(self._client)
            try:
                result = await client.call_tool(tool, args)
            except BaseException:
                self.is_open = False
                raise
        finally:
            self._calls -= 1
            self._activity.set()
        return result.model_dump(mode="json", by_alias=True, exclude_unset=True)

    async def _hold(self, parameters: StdioServerParameters) -> None:
        """The client must be opened and closed by one task."""
        try:
            async with Client(parameters) as client:
                self._client.set_result(client)
                while self.is_open or self._calls:
                    self._activity.clear()
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._activity.wait(), _IDLE_SECONDS)
                    if not self._activity.is_set() and not self._calls:
                        self.is_open = False
        except Exception as error:
            if not self._client.done():
                self._client.set_exception(error)
        finally:
            self.is_open = False
