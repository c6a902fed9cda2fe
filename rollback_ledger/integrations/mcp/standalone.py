"""Calls a server's tool where no proxy has a connection to it, as in a worker. Needs the `mcp` extra."""

import os
from typing import Any

from rollback_schemas.errors import LedgerError


async def call_once(command: list[str], tool: str, args: dict[str, Any]) -> dict[str, Any]:
    """A process for each call, so that nothing is left running between rollbacks."""
    try:
        from mcp import Client, StdioServerParameters
    except ImportError:
        raise LedgerError('Calling an MCP server needs the mcp extra: pip install ".[mcp]"') from None

    async with Client(StdioServerParameters(command=command[0], args=command[1:], env=dict(os.environ))) as client:
        result = await client.call_tool(tool, args)
    return result.model_dump(mode="json", by_alias=True, exclude_unset=True)
