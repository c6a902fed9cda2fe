"""Puts a step around each call of a function tool."""

import copy
import inspect
import json
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from typing import Any

from agents import FunctionTool, Tool
from agents.tool_context import ToolContext

from rollback_ledger.integrations.openai_agents.conversations import key_of_call
from rollback_ledger.integrations.openai_agents.hosted_tools import is_hosted
from rollback_ledger.tools.arguments import as_converted, as_validated, to_send
from rollback_ledger.tools.calls import Dialect, ToolRefused, from_text, records_itself, to_its_end, to_text
from rollback_ledger.tools.invocation import CURRENT_INVOCATION, Invocation, current_invocation
from rollback_producers.parameters import signature_of
from rollback_schemas.errors import InvalidInput

Invoke = Callable[[ToolContext[Any], str], Awaitable[Any]]

UNRECORDED = "_rollback_ledger_unrecorded"
"""On a recorded tool: the function that calls it with no step."""

_REMEDY = "Resume the agent with the RollbackRunner that paused it."
_DIALECT = Dialect(result=from_text, answer=to_text, repeats_calls=False)


def recorded(tool: Tool, invocation: Invocation) -> Tool:
    if not isinstance(tool, FunctionTool):
        _check_other(tool, invocation)
        return tool
    copied = copy.copy(tool)
    # The SDK turns a tool's exception into an ordinary answer, so the step must sit inside that handling.
    holder, name = copied.on_invoke_tool, "_invoke_tool_impl"
    while hasattr(holder, "_invoke"):
        holder = holder._invoke
    if not hasattr(holder, name):
        holder, name = copied, "on_invoke_tool"  # type: ignore[assignment]
    invoke = getattr(holder, name)
    setattr(copied, UNRECORDED, invoke)
    if not records_itself(getattr(tool, "__wrapped__", None)):
        invoke = _recording_invoke(invoke, tool)
    setattr(holder, name, _in_its_conversation(invoke))
    return copied


def _check_other(tool: Tool, invocation: Invocation) -> None:
    tools = invocation.tools
    if not is_hosted(tool) and not tools.is_read_only(tool.name):
        raise InvalidInput(
            f"The calls of {tool.name} cannot be recorded, since it runs here and is not a function tool. "
            "Tag it read_only if it changes nothing, or else offer it as a function tool."
        )
    if tools.strict and not tools.tags_of(tool.name):
        raise InvalidInput(
            f"The ledger is strict, and the provider would run {tool.name} without asking. "
            "Tag it read_only or true_side_effect."
        )


def _in_its_conversation(invoke: Invoke) -> Invoke:
    async def invoke_in_conversation(context: ToolContext[Any], text: str) -> Any:
        invocation = CURRENT_INVOCATION.get()
        with invocation.conversation.recording(key_of_call(context.tool_call)) if invocation else nullcontext():
            return await invoke(context, text)

    vars(invoke_in_conversation).update(getattr(invoke, "__dict__", {}))
    return invoke_in_conversation


def _recording_invoke(invoke: Invoke, tool: FunctionTool) -> Invoke:
    function = getattr(tool, "__wrapped__", None)
    runs_on_a_thread = function is not None and not inspect.iscoroutinefunction(function)

    async def invoke_and_record(context: ToolContext[Any], text: str) -> Any:
        def execute() -> Awaitable[Any]:
            return to_its_end(invoke(context, sent)) if runs_on_a_thread else invoke(context, sent)

        # Looked up now, because a paused run's state keeps its tools for the invocation that resumes it.
        invocation = current_invocation(_REMEDY)
        args, sent = _arguments(invoke, tool, context, text)
        try:
            return await invocation.call_async(tool.qualified_name, args, execute, context.tool_call_id, _DIALECT)
        except ToolRefused as refusal:
            return str(refusal)

    vars(invoke_and_record).update(getattr(invoke, "__dict__", {}))
    return invoke_and_record


def _arguments(invoke: Invoke, tool: FunctionTool, context: ToolContext[Any], text: str) -> tuple[dict[str, Any], str]:
    """What to record, and the text to call the tool with. Raises, as the tool would, for what it would refuse."""
    args, schema = from_text(text or "{}"), tool.params_json_schema
    prepare, function = getattr(invoke, "__agents_prepare_arguments__", None), getattr(tool, "__wrapped__", None)
    if prepare is not None and function is not None:
        # `owner` is the tool's own parser. The tool takes these very values, and does not parse again.
        prepared = context._function_tool_arguments or prepare(text, tool.name).owner(text, tool.name)
        context._function_tool_arguments = prepared
        return as_validated(_by_name(function, prepared.args, schema) | prepared.kwargs, args, schema), text
    if not isinstance(args, dict):
        return {"input": text}, text
    converted = json.dumps(to_send(args, schema))
    return as_converted(args, schema), text if converted == json.dumps(args) else converted


def _by_name(function: Callable[..., Any], values: list[Any], schema: dict[str, Any]) -> dict[str, Any]:
    parameters = signature_of(function).parameters.values()
    names = [one.name for one in parameters if one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)]
    rest = next((one.name for one in parameters if one.kind is one.VAR_POSITIONAL), None)
    if names and names[0] not in schema.get("properties", ()) and (rest or len(names) > len(values)):
        del names[0]  # The run's context.
    return dict(zip(names, values, strict=False)) | ({} if rest is None else {rest: values[len(names) :]})
