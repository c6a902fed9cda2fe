"""Performs a tool call that was held back before a pause, of which only the record is left."""

import asyncio
from collections.abc import Awaitable, Callable
from inspect import isawaitable
from typing import Any

from rollback_producers.errors import NotApplied
from rollback_producers.run import CURRENT_RUN, Run

CallByName = Callable[[str, dict[str, Any]], Any]
"""Calls one of the agent's tools, sync or async. It returns the result to record, and raises if the tool failed."""

_ATTRIBUTE = "_call_tool_by_name"


def lend_tools(run: Run, call: CallByName) -> None:
    setattr(run, _ATTRIBUTE, call)


def performer(tool: str) -> Callable[..., Awaitable[Any]]:
    async def perform(**_tool_arguments_: Any) -> Any:
        call: CallByName | None = getattr(CURRENT_RUN.get(), _ATTRIBUTE, None)
        if call is None:
            raise no_such_tool(tool)
        result = await asyncio.to_thread(call, tool, _tool_arguments_)
        return await result if isawaitable(result) else result

    return perform


def no_such_tool(tool: str) -> NotApplied:
    return NotApplied(f"{tool} was held back before the pause, and the agent that resumed the run has no such tool.")
