"""Pydantic AI agents. Needs the `pydantic-ai` extra."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from inspect import iscoroutinefunction
from typing import Any

from rollback_ledger.integrations.extras import from_extra

with from_extra("pydantic-ai"):
    from pydantic_ai import AgentRunResult, DeferredToolRequests, RunContext, Tool, UserPromptNode
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, WrapRunHandler
    from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ToolFailed
    from pydantic_ai.messages import (
        InstructionPart,
        ModelMessage,
        ModelResponse,
        NativeToolCallPart,
        NativeToolReturnPart,
        ToolReturn,
    )
    from pydantic_ai.models import ModelRequestContext
    from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

from rollback_ledger.ledger import Ledger
from rollback_ledger.tools import provider_calls
from rollback_ledger.tools.arguments import as_converted, as_validated, to_send
from rollback_ledger.tools.calls import (
    Dialect,
    MadeCall,
    ToolRefused,
    from_text,
    own_tool,
    records_itself,
    to_data,
    to_its_end,
)
from rollback_ledger.tools.held import no_such_tool
from rollback_ledger.tools.invocation import (
    CURRENT_INVOCATION,
    DEFAULT_PAUSE_SECONDS,
    Invocation,
    OnRun,
    checked_labels,
    checked_on_run,
    current_invocation,
    nothing_to_resume,
    tool_catalog,
)
from rollback_ledger.tools.model_savepoints import DESCRIPTIONS
from rollback_ledger.tools.recorder import result_of
from rollback_producers.clock import Duration
from rollback_producers.errors import Unfinished
from rollback_producers.recording import CallId

__all__ = ["RollbackCapability", "savepoint_tools"]

_REMEDY = "Give the agent a `RollbackCapability`."
_HANDED_OUT = "It was handed to the agent's caller, to be run there."
_VALIDATORS_OF_NOTHING = ("any", "dict[str,any]")
_DIALECT = Dialect(
    result=lambda answer: answer.return_value if isinstance(answer, ToolReturn) else answer,
    pauses=(ApprovalRequired, CallDeferred),
)


@dataclass
class RollbackCapability(AbstractCapability[Any]):
    """Makes each agent run one run in the ledger. A call that awaits approval pauses it for at most `pause_for`.

    `on_run` is called with the run's id, once an agent run has one. Each run gets the `labels`, and those under
    `rollback_labels` in the agent run's `metadata`.
    """

    ledger: Ledger
    pause_for: Duration = field(default=DEFAULT_PAUSE_SECONDS, kw_only=True)
    on_run: OnRun | None = field(default=None, kw_only=True)
    labels: Mapping[str, str] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        tool_catalog(self.ledger)
        checked_on_run(self.on_run)
        self.labels = checked_labels(self.labels)

    @classmethod
    def get_serialization_name(cls) -> None:
        """An open ledger cannot come from an agent's spec file."""

    def get_ordering(self) -> CapabilityOrdering:
        # So that an error which another capability recovers from does not fail the run.
        return CapabilityOrdering(position="outermost")

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        # Unlike `wrap_tool_execute`, a toolset sees arguments after every hook, and errors before any hook.
        return _RecordedToolset(toolset)

    async def wrap_run(self, ctx: RunContext[Any], *, handler: WrapRunHandler) -> AgentRunResult[Any]:
        async with _AgentInvocation(
            self.ledger,
            key=_pause_key(ctx, ctx.messages),
            pause_for=self.pause_for,
            on_run=self.on_run,
            conversation=_conversation_key(ctx.conversation_id),
            labels=checked_labels(self.labels) | checked_labels((ctx.metadata or {}).get("rollback_labels")),
        ) as invocation:
            # A history that was forked keeps the ids of the conversations that it came from.
            invocation.conversation.include(_conversation_key(one.conversation_id) for one in ctx.messages)
            try:
                result: AgentRunResult[Any] = await handler()
            finally:
                # A response that broke off, or that another hook turned down, is only in the history.
                await invocation.note_responses(_responses_of_this_run(invocation.latest or ctx))
            if isinstance(result.output, DeferredToolRequests):
                invocation.pause(_pause_key(ctx, result.all_messages()))
            return result

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        # Unlike `before_model_request`, this leaves the history alone, where the notice would go stale.
        invocation = CURRENT_INVOCATION.get()
        if invocation is None or (notice := await invocation.notice_async()) is None:
            return request_context
        parameters = request_context.model_request_parameters
        parts = [*(parameters.instruction_parts or ()), InstructionPart(notice, dynamic=True)]
        return replace(request_context, model_request_parameters=replace(parameters, instruction_parts=parts))

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        invocation = current_invocation(_REMEDY)
        if isinstance(invocation, _AgentInvocation):
            await invocation.note_responses([*_responses_of_this_run(ctx), response])
        return response

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        invocation = current_invocation(_REMEDY)
        if isinstance(node, UserPromptNode) and node.deferred_tool_results is not None and invocation.is_new:
            raise nothing_to_resume()
        if isinstance(invocation, _AgentInvocation):
            invocation.latest = ctx
        invocation.raise_if_failed()
        return node


def savepoint_tools() -> list[Tool[Any]]:
    """Two tools with which the model can set a savepoint, and undo what it has done since."""
    return [_own_tool(name) for name in DESCRIPTIONS]


def _own_tool(tool: str) -> Tool[Any]:
    @own_tool
    async def call(name: str) -> str:
        answer = await current_invocation(_REMEDY).call_own_async(tool, name)
        if answer.is_error:
            raise ToolFailed(answer.text)
        return answer.text

    # It runs alone, after the calls that the model put before it.
    return Tool(call, name=tool, description=DESCRIPTIONS[tool], sequential=True)


class _AgentInvocation(Invocation):
    toolset: tuple[AbstractToolset[Any], RunContext[Any]] | None = None
    latest: RunContext[Any] | None = None
    """Unlike the context that the run began with, it follows the history."""

    def __init__(self, ledger: Ledger, **options: Any) -> None:
        super().__init__(ledger, call_by_name=self._call_tool, **options)
        self.external_tools: set[str] = set()
        self._noted: set[object] = set()

    async def note_responses(self, responses: Iterable[ModelResponse]) -> None:
        for response in responses:
            calls = _calls_made_elsewhere(response, self.external_tools)
            if fresh := [call for call in calls if (response.timestamp, call.call_id) not in self._noted]:
                self._noted.update((response.timestamp, call.call_id) for call in fresh)
                await self.note_made_async(fresh)

    async def _call_tool(self, name: str, args: dict[str, Any]) -> Any:
        if self.toolset is None:
            raise no_such_tool(name)
        toolset, ctx = self.toolset
        async with toolset:
            tool = (await toolset.get_tools(ctx)).get(name)
            if tool is None:
                raise no_such_tool(name)
            validated = tool.args_validator.validate_python(to_data(args))
            return result_of(await toolset.call_tool(name, validated, replace(ctx, tool_name=name), tool), _DIALECT)


@dataclass
class _RecordedToolset(WrapperToolset[Any]):
    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools, invocation = await super().get_tools(ctx), CURRENT_INVOCATION.get()
        if isinstance(invocation, _AgentInvocation):
            invocation.toolset = (self.wrapped, ctx)
            invocation.external_tools = {name for name, tool in tools.items() if tool.tool_def.kind == "external"}
        return tools

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        async def execute() -> Any:
            call = self.wrapped.call_tool(name, sent, ctx, tool)
            return await (call if function is None or iscoroutinefunction(function) else to_its_end(call))

        async def execute_in_step() -> Any:
            try:
                return await execute()
            except CallDeferred as deferred:
                raise _WorkGoesOn(deferred.metadata) from deferred

        invocation, function = current_invocation(_REMEDY), _function_of(tool)
        sent, schema = tool_args, tool.tool_def.parameters_json_schema
        if records_itself(function):
            return await execute()
        if getattr(tool.args_validator, "title", None) in _VALIDATORS_OF_NOTHING:  # As for an MCP server's tool.
            args, sent = as_converted(tool_args, schema), to_send(tool_args, schema)
        else:
            args = as_validated(tool_args, _as_the_model_sent(ctx), schema)
        try:
            return await invocation.call_async(name, args, execute_in_step, _call_id(ctx), _DIALECT)
        except ToolRefused as refusal:
            if invocation.tools.fail_on_error:
                raise
            raise ToolFailed(str(refusal)) from None


class _WorkGoesOn(CallDeferred, Unfinished):
    def __str__(self) -> str:
        return "The tool deferred its call, to be finished elsewhere."


def _calls_made_elsewhere(response: ModelResponse, external_tools: set[str]) -> Iterator[MadeCall]:
    results = {part.tool_call_id: part for part in response.parts if isinstance(part, NativeToolReturnPart)}
    for part in response.parts:
        if isinstance(part, NativeToolCallPart):
            args, result = from_text(part.args or {}), results.get(part.tool_call_id)
            remote = args if isinstance(args, dict) and part.tool_name.startswith("mcp_server:") else {}
            if remote.get("action") == "list_tools":
                continue
            inner = (remote["tool_name"], remote.get("tool_args") or {}) if "tool_name" in remote else None
            if result is None:
                yield MadeCall(part.tool_name, args, part.tool_call_id, None, provider_calls.NO_RESULT, inner)
            else:
                doubt = None if result.outcome == "success" else f"The provider reported it as {result.outcome}."
                yield MadeCall(part.tool_name, args, part.tool_call_id, result.content, doubt, inner)
    for call in response.tool_calls:
        if call.tool_name in external_tools:
            yield MadeCall(call.tool_name, from_text(call.args or {}), call.tool_call_id, doubt=_HANDED_OUT)


def _responses_of_this_run(ctx: RunContext[Any]) -> list[ModelResponse]:
    return [one for one in ctx.messages if isinstance(one, ModelResponse) and one.run_id == ctx.run_id]


def _last_response(messages: list[ModelMessage]) -> ModelResponse | None:
    return next((message for message in reversed(messages) if isinstance(message, ModelResponse)), None)


def _as_the_model_sent(ctx: RunContext[Any]) -> dict[str, Any]:
    response = _last_response(ctx.messages)
    calls = [call for call in response.tool_calls if call.tool_call_id == ctx.tool_call_id] if response else []
    return calls[0].args_as_dict() if len(calls) == 1 else {}


def _call_id(ctx: RunContext[Any]) -> CallId:
    response = _last_response(ctx.messages)
    if response is None or [call.tool_call_id for call in response.tool_calls].count(ctx.tool_call_id or "") > 1:
        return CallId()
    turns = sum(isinstance(message, ModelResponse) for message in ctx.messages)
    return CallId(ctx.tool_call_id, f"{turns} {response.timestamp.timestamp()}")


def _function_of(tool: Any) -> object:
    while hasattr(tool, "source_tool"):
        tool = tool.source_tool
    return getattr(getattr(getattr(tool, "call_func", None), "__self__", None), "function", None)


def _conversation_key(conversation_id: str | None) -> str | None:
    return f"pydantic-ai {conversation_id}" if conversation_id else None


def _pause_key(ctx: RunContext[Any], messages: list[ModelMessage]) -> str | None:
    """The calls in the model's last response are the same at a pause and when it is resumed."""
    response = _last_response(messages)
    if response is None or not response.tool_calls:
        return None
    return " ".join(["pydantic-ai", ctx.conversation_id or "", *(call.tool_call_id for call in response.tool_calls)])
