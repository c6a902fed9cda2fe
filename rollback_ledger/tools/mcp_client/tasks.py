"""Gets a call's final answer from a server that might answer with a task, which goes on working after that answer."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

from rollback_ledger.tools.calls import ToolError
from rollback_ledger.tools.json_schema import table
from rollback_ledger.tools.mcp_client import wire
from rollback_ledger.tools.mcp_client.upstream import CAPABILITIES, ServerGone, Upstream
from rollback_ledger.tools.mcp_client.wire import Message
from rollback_producers.errors import Unfinished

_EXTENSION = "io.modelcontextprotocol/tasks"
_MISSING_CAPABILITY = -32021
_USUAL_POLL_MS, _SHORTEST_POLL_MS = 500, 20
_MOST_ROUNDS, _SECONDS_BETWEEN_ROUNDS = 10, 0.1


class TaskUnfinished(Unfinished):
    """The end of a task was not seen. `body` is the answer with which the server started it."""

    def __init__(self, body: Message, why: str) -> None:
        task_id = table(_task_in(body)).get("taskId")
        super().__init__(f"The MCP server may still be working on this call, as its task {task_id!r}: {why}.")
        self.body = body

    def answer_for(self, params: Message) -> Message:
        """A client that understands tasks can follow this one itself."""
        if _EXTENSION in table(_capabilities(params).get("extensions")):
            return self.body
        return wire.text_result(f"{self} Do not call it again.", is_error=True)


async def call_to_end(
    upstream: Upstream, params: Message, key: Any = None, give_up: Callable[[], Awaitable[str]] | None = None
) -> Message:
    """The body of the answer to `tools/call`, never a task. `give_up` returns a reason to stop following one."""
    body = await upstream.request("tools/call", _declaring_tasks(params, False), key)
    if _demands_tasks(body):
        body = await upstream.request("tools/call", _declaring_tasks(params, True), key)
    if _task_in(body) is None:
        return body
    if give_up is None:
        return await _follow(upstream, body)
    following, giving_up = asyncio.ensure_future(_follow(upstream, body)), asyncio.ensure_future(give_up())
    try:
        await asyncio.wait([following, giving_up], return_when=asyncio.FIRST_COMPLETED)
        if following.done():
            return following.result()
        raise TaskUnfinished(body, str(giving_up.exception() or giving_up.result()))
    finally:
        following.cancel()
        giving_up.cancel()


async def call_for_handler(upstream: Upstream, tool: str, args: dict[str, Any]) -> Message:
    """The tool's result. Any other answer raises, since it says nothing about what the tool did or saw."""
    await upstream.ready.wait()
    params = upstream.own_params(name=tool, arguments=args)
    for _ in range(_MOST_ROUNDS):
        body = await call_to_end(upstream, params)
        if has_tool_result(body):
            return dict(body["result"])
        # There is nobody to answer a question, but a server may just ask to be called again.
        asked = table(body.get("result"))
        if asked.get("inputRequests") or "requestState" not in asked:
            break
        params["requestState"] = asked["requestState"]
        await asyncio.sleep(_SECONDS_BETWEEN_ROUNDS)
    raise ToolError(f"The server gave no result for {tool}: {body}")


def has_tool_result(body: Message) -> bool:
    result = body.get("result")
    return isinstance(result, dict) and result.get("resultType", "complete") == "complete" and _task_in(body) is None


def _task_in(body: Message) -> Message | None:
    """An answer of a kind that we do not know counts as a task that cannot be followed."""
    result = table(body.get("result"))
    if result.get("resultType", "complete") not in ("complete", "input_required"):
        return dict(result)
    # Protocol 2025-11-25 wraps the task, and has no `resultType`.
    return dict(result["task"]) if "taskId" in table(result.get("task")) else None


async def _follow(upstream: Upstream, first: Message) -> Message:
    task = table(_task_in(first))
    if "taskId" not in task:
        raise TaskUnfinished(first, "its answer was of an unknown kind")
    params = _declaring_tasks(upstream.own_params(taskId=task["taskId"]), True)
    with suppress(ServerGone):
        while (task := table((await upstream.request("tasks/get", params)).get("result"))).get("status") == "working":
            await asyncio.wait([upstream.exited], timeout=_poll_seconds(task))
        status = task.get("status")
        if status not in ("completed", "failed"):
            # A cancelled task too, since a server need not have stopped its work.
            raise TaskUnfinished(first, f"its status was {status!r}" if status else "its status could not be read")
        body = {part: task[part] for part in ("result", "error") if task.get(part) is not None}
        body = body or await upstream.request("tasks/result", params)
        if has_tool_result(body):
            return {"result": {"resultType": "complete", **body["result"]}}
        if "error" in body:
            return {"error": body["error"]}
        raise TaskUnfinished(first, "it ended with no result")
    raise TaskUnfinished(first, "the server's process exited")


def _poll_seconds(task: Mapping[str, Any]) -> float:
    wanted = task.get("pollIntervalMs", task.get("pollInterval"))
    return max(wanted if isinstance(wanted, int | float) else _USUAL_POLL_MS, _SHORTEST_POLL_MS) / 1000


def _demands_tasks(body: Message) -> bool:
    """The server did nothing, because it runs this tool only as a task."""
    error = table(body.get("error"))
    required = table(table(error.get("data")).get("requiredCapabilities"))
    return error.get("code") == _MISSING_CAPABILITY and _EXTENSION in table(required.get("extensions"))


def _declaring_tasks(params: Message, declared: bool) -> Message:
    """A server may answer with a task only if the request itself declares the extension."""
    capabilities = _capabilities(params)
    extensions = dict(table(capabilities.get("extensions")))
    if (_EXTENSION in extensions) == declared or CAPABILITIES not in table(params.get("_meta")):
        return params
    if declared:
        extensions[_EXTENSION] = {}
    else:
        del extensions[_EXTENSION]
    return {**params, "_meta": {**params["_meta"], CAPABILITIES: {**capabilities, "extensions": extensions}}}


def _capabilities(params: Message) -> Message:
    return dict(table(table(params.get("_meta")).get(CAPABILITIES)))
