"""Records each call that a tool node makes, and gives an agent's model the notice."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, cast

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command

from rollback_ledger.integrations.langchain.arguments import arguments_of
from rollback_ledger.integrations.langchain.model_tools import REMEDY
from rollback_ledger.integrations.langchain.notices import with_notice
from rollback_ledger.integrations.langchain.own_model_nodes import leaving_models_alone
from rollback_ledger.integrations.langchain.threads import GraphInvocation
from rollback_ledger.tools.calls import Dialect, ToolRefused, from_text, records_itself, to_its_end, to_text
from rollback_ledger.tools.invocation import CURRENT_INVOCATION, Invocation, current_invocation
from rollback_ledger.tools.model_savepoints import Answers, Calls, key_of
from rollback_producers.recording import CallId

Answer = ToolMessage | Command[Any]


class RollbackMiddleware(AgentMiddleware):
    """Records each tool call, and tells the model what was rolled back.

    List it last, so that it sees every retry, and the arguments that the tool gets.
    """

    def wrap_model_call(self, request: ModelRequest, handler: Callable[[ModelRequest], ModelResponse]) -> ModelResponse:
        invocation = _following(request)
        told = _with_notice(request, invocation.notice() if invocation else None)
        with leaving_models_alone():
            return handler(told)

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        invocation = _following(request)
        told = _with_notice(request, await invocation.notice_async() if invocation else None)
        with leaving_models_alone():
            return await handler(told)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Answer]) -> Answer:
        invocation = current_invocation(REMEDY)
        early = _early_answer(request, invocation.open_turn(*_turn(request)))
        with leaving_models_alone():
            return _stamped(early or _call(invocation, request, handler), invocation)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Answer]]
    ) -> Answer:
        invocation = current_invocation(REMEDY)
        early = _early_answer(request, await invocation.open_turn_async(*_turn(request)))
        with leaving_models_alone():
            return _stamped(early or await _call_async(invocation, request, handler), invocation)


def _following(request: ModelRequest) -> Invocation | None:
    invocation = CURRENT_INVOCATION.get()
    if isinstance(invocation, GraphInvocation):
        invocation.follow(request.messages)
    return invocation


def _with_notice(request: ModelRequest, notice: str | None) -> ModelRequest:
    if notice is None:
        return request
    own = [request.system_message] if request.system_message else []
    system, *messages = cast(list[Any], with_notice([*own, *request.messages], notice))
    return request.override(system_message=system, messages=messages)


def _call(invocation: Invocation, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Answer]) -> Answer:
    call = request.tool_call
    if _needs_no_record(request.tool):
        return handler(request)
    try:
        args, sent = _prepared(request)
        answer = invocation.call(call["name"], args, lambda: handler(sent), _call_id(request), dialect_for(call))
    except ToolRefused as refusal:
        return _message(call, str(refusal), status="error")
    return cast(Answer, answer)


async def _call_async(
    invocation: Invocation, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Answer]]
) -> Answer:
    def execute() -> Awaitable[Answer]:
        return to_its_end(handler(sent)) if _runs_on_a_thread(request.tool) else handler(sent)

    call = request.tool_call
    if _needs_no_record(request.tool):
        return await handler(request)
    try:
        args, sent = _prepared(request)
        answer = await invocation.call_async(call["name"], args, execute, _call_id(request), dialect_for(call))
    except ToolRefused as refusal:
        return _message(call, str(refusal), status="error")
    return cast(Answer, answer)


def _turn(request: ToolCallRequest) -> tuple[object, Calls]:
    message = _message_with_the_call(request)
    if message is None:
        return None, []
    return message.id or _task(request), [(call["name"], call["args"]) for call in message.tool_calls]


def _early_answer(request: ToolCallRequest, answers: Answers) -> ToolMessage | None:
    call = request.tool_call
    answer = answers.get(key_of(call["name"], call["args"])) if request.tool else None
    return None if answer is None else _message(call, answer.text, status="error" if answer.is_error else "success")


def _stamped(answer: Answer, invocation: Invocation) -> Answer:
    if isinstance(invocation, GraphInvocation):
        invocation.stamp(answer)
    return answer


def dialect_for(call: ToolCall) -> Dialect:
    def result(answer: Any) -> Any:
        return from_text(answer.content) if isinstance(answer, ToolMessage) else None

    def error(answer: Any) -> str | None:
        return answer.text if isinstance(answer, ToolMessage) and answer.status == "error" else None

    return Dialect(result, error, lambda recorded: _message(call, to_text(recorded)), pauses=(GraphBubbleUp,))


def _prepared(request: ToolCallRequest) -> tuple[dict[str, Any], ToolCallRequest]:
    """The arguments to record, and the request by which the tool gets just those."""
    recorded, sent = arguments_of(cast(BaseTool, request.tool), request.tool_call["args"])
    return recorded, request.override(tool_call={**request.tool_call, "args": sent})


def _call_id(request: ToolCallRequest) -> CallId:
    """The turn is the model's message, or else the graph's task. Each stays the same when a node runs again."""
    call_id, message = request.tool_call["id"], _message_with_the_call(request)
    if message is not None and [one["id"] for one in message.tool_calls].count(call_id) > 1:
        return CallId()
    return CallId(call_id, (message and message.id) or _task(request))


def _message_with_the_call(request: ToolCallRequest) -> AIMessage | None:
    call_id, state = request.tool_call["id"], request.state
    messages = state.get("messages") if isinstance(state, Mapping) else getattr(state, "messages", state)
    for message in reversed(messages) if isinstance(messages, list) else ():
        if isinstance(message, AIMessage) and any(one["id"] == call_id for one in message.tool_calls):
            return message
    return None


def _task(request: ToolCallRequest) -> str | None:
    return request.runtime.config.get("metadata", {}).get("langgraph_checkpoint_ns")


def _needs_no_record(tool: BaseTool | None) -> bool:
    """With no tool, LangGraph only tells the model that it invented the name."""
    functions = [function for name in ("func", "coroutine") if (function := getattr(tool, name, None))]
    return tool is None or (bool(functions) and all(map(records_itself, functions)))


def _runs_on_a_thread(tool: Any) -> bool:
    return tool.coroutine is None if hasattr(tool, "coroutine") else type(tool)._arun is BaseTool._arun


def _message(call: ToolCall, text: str, **fields: Any) -> ToolMessage:
    return ToolMessage(text, name=call["name"], tool_call_id=call["id"], **fields)
