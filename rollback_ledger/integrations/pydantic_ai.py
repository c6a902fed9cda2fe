"""Pydantic AI agents. Needs the `pydantic-ai` extra."""

from dataclasses import dataclass, field, replace
from inspect import iscoroutinefunction
from typing import Any

from pydantic_ai import AgentRunResult, DeferredToolRequests, RunContext, UserPromptNode
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, WrapRunHandler
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ToolFailed
from pydantic_ai.messages import ModelMessage, ModelResponse, ToolReturn
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

from rollback_ledger.ledger import Ledger
from rollback_ledger.tools.calls import Dialect, ToolRefused, records_itself, to_its_end
from rollback_ledger.tools.held import no_such_tool
from rollback_ledger.tools.invocation import (
    CURRENT_INVOCATION,
    DEFAULT_PAUSE_SECONDS,
    Invocation,
    current_invocation,
    nothing_to_resume,
    tool_catalog,
)
from rollback_ledger.tools.recorder import result_of
from rollback_producers.clock import Duration

__all__ = ["RollbackCapability"]

_REMEDY = "Give the agent a `RollbackCapability`."
_DIALECT = Dialect(
    result=lambda answer: answer.return_value if isinstance(answer, ToolReturn) else answer,
    pauses=(ApprovalRequired, CallDeferred),
)


@dataclass
class RollbackCapability(AbstractCapability[Any]):
    """Makes each agent run one run in the ledger. A call that awaits approval pauses it for at most `pause_for`."""

    ledger: Ledger
    pause_for: Duration = field(default=DEFAULT_PAUSE_SECONDS, kw_only=True)

    def __post_init__(self) -> None:
        tool_catalog(self.ledger)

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
        key = _pause_key(ctx, ctx.messages)
        async with _AgentInvocation(self.ledger, key=key, pause_for=self.pause_for) as invocation:
            result: AgentRunResult[Any] = await handler()
            if isinstance(result.output, DeferredToolRequests):
                invocation.pause(_pause_key(ctx, result.all_messages()))
            return result

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        invocation = current_invocation(_REMEDY)
        if isinstance(node, UserPromptNode) and node.deferred_tool_results is not None and invocation.is_new:
            raise nothing_to_resume()
        invocation.raise_if_failed()
        return node


class _AgentInvocation(Invocation):
    toolset: tuple[AbstractToolset[Any], RunContext[Any]] | None = None

    def __init__(self, ledger: Ledger, *, key: str | None, pause_for: Duration) -> None:
        super().__init__(ledger, key=key, pause_for=pause_for, call_by_name=self._call_tool)

    async def _call_tool(self, name: str, args: dict[str, Any]) -> Any:
        if self.toolset is None:
            raise no_such_tool(name)
        toolset, ctx = self.toolset
        async with toolset:
            tool = (await toolset.get_tools(ctx)).get(name)
            if tool is None:
                raise no_such_tool(name)
            validated = tool.args_validator.validate_python(args)
            return result_of(await toolset.call_tool(name, validated, replace(ctx, tool_name=name), tool), _DIALECT)


@dataclass
class _RecordedToolset(WrapperToolset[Any]):
    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        invocation = CURRENT_INVOCATION.get()
        if isinstance(invocation, _AgentInvocation):
            invocation.toolset = (self.wrapped, ctx)
        return await super().get_tools(ctx)

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        async def execute() -> Any:
            call = self.wrapped.call_tool(name, tool_args, ctx, tool)
            return await (call if function is None or iscoroutinefunction(function) else to_its_end(call))

        invocation, function = current_invocation(_REMEDY), _function_of(tool)
        if records_itself(function):
            return await execute()
        try:
            return await invocation.call_async(name, tool_args, execute, ctx.tool_call_id, _DIALECT)
        except ToolRefused as refusal:
            if invocation.tools.fail_on_error:
                raise
            raise ToolFailed(str(refusal)) from None


def _function_of(tool: Any) -> object:
    while hasattr(tool, "source_tool"):
        tool = tool.source_tool
    return getattr(getattr(getattr(tool, "call_func", None), "__self__", None), "function", None)


def _pause_key(ctx: RunContext[Any], messages: list[ModelMessage]) -> str | None:
    """The calls in the model's last response are the same at a pause and when it is resumed."""
    response = next((message for message in reversed(messages) if isinstance(message, ModelResponse)), None)
    if response is None or not response.tool_calls:
        return None
    return " ".join(["pydantic-ai", ctx.conversation_id or "", *(call.tool_call_id for call in response.tool_calls)])
