"""The OpenAI Agents SDK. Needs the `openai-agents` extra."""

import copy
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from functools import cache, wraps
from inspect import iscoroutinefunction
from typing import Any, cast

from agents import (
    Agent,
    FunctionTool,
    Handoff,
    RunContextWrapper,
    Runner,
    RunResult,
    RunResultStreaming,
    RunState,
    Tool,
    ToolApprovalItem,
)
from agents.tool_context import ToolContext

from rollback_ledger.ledger import Ledger
from rollback_ledger.tools.arguments import as_received
from rollback_ledger.tools.calls import (
    Dialect,
    ToolRefused,
    from_text,
    records_itself,
    to_its_end,
    to_text,
)
from rollback_ledger.tools.held import no_such_tool
from rollback_ledger.tools.invocation import (
    CURRENT_INVOCATION,
    DEFAULT_PAUSE_SECONDS,
    Invocation,
    current_invocation,
    tool_catalog,
)
from rollback_producers.clock import Duration
from rollback_producers.errors import RunLost
from rollback_schemas.errors import InvalidInput

__all__ = ["RollbackRunner"]

Invoke = Callable[[ToolContext[Any], str], Awaitable[Any]]

_DIALECT = Dialect(result=from_text, answer=to_text)
_RECORDED = "_rollback_ledger_records"


class RollbackRunner:
    """Stands in for `Runner`, and makes each call one run. An interruption pauses it for at most `pause_for`."""

    def __init__(self, ledger: Ledger, *, pause_for: Duration = DEFAULT_PAUSE_SECONDS) -> None:
        tool_catalog(ledger)
        self._ledger = ledger
        self._pause_for = pause_for

    async def run(self, agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        async with _AgentInvocation(self._ledger, agent, input, self._pause_for) as invocation:
            result = await Runner.run(agent, input, **options)
            invocation.finish(result)
            return result

    def run_sync(self, agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        with _AgentInvocation(self._ledger, agent, input, self._pause_for) as invocation:
            result = Runner.run_sync(agent, input, **options)
            invocation.finish(result)
            return result

    @asynccontextmanager
    async def run_streamed(self, agent: Agent[Any], input: Any, **options: Any) -> AsyncIterator[RunResultStreaming]:
        """Read the events inside the `async with` block. Leaving it before the agent has finished fails the run."""
        async with _AgentInvocation(self._ledger, agent, input, self._pause_for) as invocation:
            result = Runner.run_streamed(agent, input, **options)
            try:
                yield result
            finally:
                if not result.is_complete:
                    result.cancel()
            if result.final_output is None and not result.interruptions:
                raise RunLost(f"Run {invocation.run.id!r} failed: its stream ended before the agent had finished.")
            invocation.finish(result)


class _AgentInvocation(Invocation):
    def __init__(self, ledger: Ledger, agent: Agent[Any], input: Any, pause_for: Duration) -> None:
        resuming = isinstance(input, RunState)
        key = _pause_key(input.get_interruptions()) if resuming else None
        super().__init__(ledger, key=key, resuming=resuming, pause_for=pause_for, call_by_name=self._call_tool)
        self._agents = _record_agents(agent)
        self._run_context: RunContextWrapper[Any] = RunContextWrapper(None)

    def finish(self, result: RunResult | RunResultStreaming) -> None:
        self._run_context = result.context_wrapper
        if result.interruptions:
            self.pause(_pause_key(result.interruptions))

    async def _call_tool(self, name: str, args: dict[str, Any]) -> Any:
        for agent in self._agents:
            for tool in await agent.get_all_tools(self._run_context):
                if isinstance(tool, FunctionTool) and tool.qualified_name == name:
                    text = json.dumps(args)
                    context = ToolContext(
                        self._run_context.context, tool_name=tool.name, tool_call_id="held-back", tool_arguments=text
                    )
                    return from_text(await getattr(tool, _RECORDED)(context, text))
        raise no_such_tool(name)


def _pause_key(interruptions: Iterable[ToolApprovalItem]) -> str:
    return " ".join(["openai-agents", *sorted(str(item.call_id) for item in interruptions)])


def _record_agents(first: Agent[Any]) -> list[Agent[Any]]:
    """Have an agent, and those that it hands off to or uses as tools, record their tool calls during a run.

    They are changed in place, because the SDK tells agents apart by identity. Outside a run they act as before.
    """
    agents = [first]
    for agent in agents:
        if not hasattr(agent, _RECORDED):
            agent.__class__ = _recording_class(cast(Any, agent.__class__))
        linked: list[object] = [getattr(tool, "_agent_instance", None) for tool in agent.tools]
        for handoff in agent.handoffs:
            if isinstance(handoff, Handoff):
                _record_destination(handoff)
            linked.append(handoff._agent_ref() if isinstance(handoff, Handoff) and handoff._agent_ref else handoff)
        agents.extend(one for one in linked if isinstance(one, Agent) and not any(one is seen for seen in agents))
    return agents


def _record_destination(handoff: Handoff[Any, Any]) -> None:
    """A handoff may pick its agent only when it is called."""
    invoke = handoff.on_invoke_handoff

    @wraps(invoke)
    async def invoke_and_record(context: RunContextWrapper[Any], arguments: str) -> Any:
        return _record_agents(await invoke(context, arguments))[0]

    if not hasattr(invoke, _RECORDED):
        setattr(invoke_and_record, _RECORDED, True)
        handoff.on_invoke_handoff = invoke_and_record


@cache
def _recording_class(base: Any) -> Any:
    """A subclass, so that the copies which the SDK makes of an agent record too."""

    async def get_all_tools(self: Agent[Any], run_context: RunContextWrapper[Any]) -> list[Tool]:
        tools: list[Tool] = await base.get_all_tools(self, run_context)
        invocation = CURRENT_INVOCATION.get()
        if invocation is None:
            return tools
        invocation.raise_if_failed()  # The SDK asks at every turn.
        return [_recorded(tool, invocation) for tool in tools]

    return type(base.__name__, (base,), {"get_all_tools": get_all_tools, _RECORDED: True})


def _recorded(tool: Tool, invocation: Invocation) -> Tool:
    if not isinstance(tool, FunctionTool):
        if not invocation.tools.is_read_only(tool.name):
            raise InvalidInput(
                f"The calls of {tool.name} cannot be recorded, since it is not a function tool. "
                "Tag it read_only if it changes nothing, or else offer it as a function tool."
            )
        return tool
    recorded = copy.copy(tool)
    # The SDK turns a tool's exception into an ordinary answer, so the step must sit inside that handling.
    holder, name = recorded.on_invoke_tool, "_invoke_tool_impl"
    while hasattr(holder, "_invoke"):
        holder = holder._invoke
    if not hasattr(holder, name):
        holder, name = recorded, "on_invoke_tool"  # type: ignore[assignment]
    invoke = getattr(holder, name)
    setattr(recorded, _RECORDED, invoke)
    if not records_itself(getattr(tool, "__wrapped__", None)):
        setattr(holder, name, _recording_invoke(invoke, tool))
    return recorded


def _recording_invoke(invoke: Invoke, tool: FunctionTool) -> Invoke:
    function = getattr(tool, "__wrapped__", None)
    runs_on_a_thread = function is not None and not iscoroutinefunction(function)

    async def invoke_and_record(context: ToolContext[Any], text: str) -> Any:
        def execute() -> Awaitable[Any]:
            return to_its_end(invoke(context, text)) if runs_on_a_thread else invoke(context, text)

        # Looked up now, because a paused run's state keeps its tools for the invocation that resumes it.
        invocation = current_invocation("Resume the agent with the RollbackRunner that paused it.")
        args = as_received(_arguments(invoke, tool, text), tool.params_json_schema)
        try:
            return await invocation.call_async(tool.qualified_name, args, execute, context.tool_call_id, _DIALECT)
        except ToolRefused as refusal:
            return str(refusal)

    vars(invoke_and_record).update(getattr(invoke, "__dict__", {}))
    return invoke_and_record


def _arguments(invoke: Invoke, tool: FunctionTool, text: str) -> dict[str, Any]:
    """Raises, as the tool would, for arguments that it would refuse. A call that never ran needs no step."""
    if (prepare := getattr(invoke, "__agents_prepare_arguments__", None)) is not None:
        prepare(text, tool.name).owner(text, tool.name)  # `owner` is the tool's own parser.
    args = from_text(text or "{}")
    return args if isinstance(args, dict) else {"input": text}
