"""The input schemas of the server's tools. The proxy asks for them itself, since its client need not."""

import asyncio
import logging
from math import inf
from time import monotonic
from typing import Any

from rollback_ledger.tools.json_schema import listed, table
from rollback_ledger.tools.mcp_client.upstream import Upstream

logger = logging.getLogger("rollback_ledger")

_SECONDS_TO_LIST = 10.0
_SECONDS_AFTER_SILENCE = 60.0
_SHORTEST_KEPT = 1.0
"""Many servers say that their list is stale at once. A burst of calls still shares one."""


class InputSchemas:
    def __init__(self, upstream: Upstream) -> None:
        self._upstream = upstream
        self._schemas: dict[str, Any] = {}
        self._stale_at = -inf
        self._changes_seen = 0
        self._is_silent = False
        self._turn = asyncio.Lock()

    async def of(self, tool: str) -> object:
        """`None` if the server gives none."""
        async with self._turn:
            is_stale = monotonic() >= self._stale_at or self._changes_seen != self._upstream.tool_changes
            if is_stale or (tool not in self._schemas and not self._is_silent):
                await self._fetch()
            return self._schemas.get(tool)

    def forget(self) -> None:
        self._stale_at = -inf

    async def _fetch(self) -> None:
        changes = self._upstream.tool_changes
        schemas: dict[str, Any] = {}
        try:
            async with asyncio.timeout(_SECONDS_TO_LIST):
                good_for, self._is_silent = await self._read_pages(schemas), False
        except TimeoutError:
            logger.warning("The MCP server did not list its tools in time, so arguments are not converted for now.")
            good_for, self._is_silent = _SECONDS_AFTER_SILENCE, True
        self._schemas, self._changes_seen = schemas, changes
        self._stale_at = monotonic() + max(good_for, _SHORTEST_KEPT)

    async def _read_pages(self, schemas: dict[str, Any]) -> float:
        """For how many seconds the list holds."""
        good_for = inf
        cursors: list[Any] = []
        while True:
            params = self._upstream.own_params(cursor=cursors[-1]) if cursors else self._upstream.own_params()
            page = table((await self._upstream.request("tools/list", params)).get("result"))
            for tool in map(table, listed(page.get("tools"))):
                if isinstance(tool.get("name"), str):
                    schemas[tool["name"]] = tool.get("inputSchema")
            # From protocol 2026-07-28, only a subscriber hears of changes, and the list has a lifetime instead.
            if isinstance(lifetime := page.get("ttlMs"), int | float):
                good_for = min(good_for, lifetime / 1000)
            if not (cursor := page.get("nextCursor")) or cursor in cursors:
                return good_for
            cursors.append(cursor)
