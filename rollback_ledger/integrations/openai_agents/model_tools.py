"""The savepoint and rewind tools, as the SDK's."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

from agents import Agent, Tool, function_tool
from agents.tool_context import ToolContext
from openai.types.responses import ResponseFunctionToolCall

from rollback_ledger.tools.calls import from_text, own_tool
from rollback_ledger.tools.invocation import Invocation, current_invocation
from rollback_ledger.tools.model_savepoints import DESCRIPTIONS, Answer, key_of

_EARLY_ANSWERS: WeakKeyDictionary[Invocation, dict[tuple[str, str, str], Answer]] = WeakKeyDictionary()
"""By the call's id, the tool and the savepoint's name."""


def savepoint_tools() -> list[Tool]:
    """Two tools with which the model can set a savepoint, and undo what it has done since."""
    return [_tool(name) for name in DESCRIPTIONS]


async def open_turn(invocation: Invocation, agent: Agent[Any], calls: Sequence[ResponseFunctionToolCall]) -> None:
    """Before any of the calls runs."""
    if not any(tool.name in DESCRIPTIONS for tool in agent.tools):
        return
    named = [(call.name, from_text(call.arguments)) for call in calls]
    answers = await invocation.open_turn_async(object(), named)
    for call, key in zip(calls, (key_of(*one) for one in named), strict=True):
        if key in answers:
            _EARLY_ANSWERS.setdefault(invocation, {})[call.call_id, *key] = answers[key]


def _tool(tool: str) -> Tool:
    @own_tool
    async def call(context: ToolContext[Any], name: str) -> str:
        invocation = current_invocation("Run the agent with a RollbackRunner.")
        early = _EARLY_ANSWERS.get(invocation, {}).pop((context.tool_call_id, tool, name), None)
        return (early or await invocation.call_own_async(tool, name)).text

    return function_tool(call, name_override=tool, description_override=DESCRIPTIONS[tool])
