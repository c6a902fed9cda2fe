"""LangChain agents and LangGraph graphs. Needs the `langchain` extra."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import aclosing, closing
from typing import Any, cast

from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.runnables import Runnable, RunnableConfig, ensure_config
from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp, ParentCommand
from langgraph.prebuilt.tool_node import ToolCallRequest, ToolNode
from langgraph.pregel import Pregel
from langgraph.types import Command, GraphOutput, StateSnapshot
from pydantic import BaseModel, ValidationError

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
from rollback_ledger.tools.invocation import DEFAULT_PAUSE_SECONDS, Invocation, current_invocation, tool_catalog
from rollback_ledger.tools.recorder import result_of
from rollback_producers.clock import Duration
from rollback_producers.waiting import Waits
from rollback_schemas.errors import InvalidInput

__all__ = ["RollbackMiddleware", "with_rollback"]

Answer = ToolMessage | Command[Any]

_END = object()
_REMEDY = "Wrap the agent, as in `agent = with_rollback(agent, ledger)`."


class RollbackMiddleware(AgentMiddleware):
    """Records each tool call. List it last, so that it sees every retry, and the arguments that the tool gets."""

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Answer]) -> Answer:
        invocation, call = current_invocation(_REMEDY), request.tool_call
        if _needs_no_record(request.tool):
            return handler(request)
        try:
            args = _arguments(request)
            return cast(
                Answer, invocation.call(call["name"], args, lambda: handler(request), call["id"], _dialect(call))
            )
        except ToolRefused as refusal:
            return _message(call, str(refusal), status="error")

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Answer]]
    ) -> Answer:
        def execute() -> Awaitable[Answer]:
            return to_its_end(handler(request)) if _runs_on_a_thread(request.tool) else handler(request)

        invocation, call = current_invocation(_REMEDY), request.tool_call
        if _needs_no_record(request.tool):
            return await handler(request)
        try:
            args = _arguments(request)
            return cast(Answer, await invocation.call_async(call["name"], args, execute, call["id"], _dialect(call)))
        except ToolRefused as refusal:
            return _message(call, str(refusal), status="error")


def with_rollback(
    graph: Pregel[Any, Any, Any, Any], ledger: Ledger, *, pause_for: Duration = DEFAULT_PAUSE_SECONDS
) -> "RecordedGraph":
    """Make each invocation of an agent or graph one run. An interrupt pauses the run for at most `pause_for`."""
    tool_catalog(ledger)
    for node in _tool_nodes(graph):
        if getattr(node, "_wrap_tool_call", True) is None and getattr(node, "_awrap_tool_call", True) is None:
            raise InvalidInput(
                f"The node {node.name!r} would call its tools unrecorded. Add `RollbackMiddleware()` to the agent's "
                "middleware, or give the ToolNode that middleware's `wrap_tool_call` and `awrap_tool_call`."
            )
    return RecordedGraph(graph, ledger, pause_for)


class RecordedGraph(Runnable[Any, Any]):
    """What `with_rollback` returns. `graph` is the original, for `get_state` and the like."""

    def __init__(self, graph: Pregel[Any, Any, Any, Any], ledger: Ledger, pause_for: Duration) -> None:
        self.graph = graph
        self._ledger = ledger
        self._pause_for = pause_for

    def invoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        with self._invocation(input, config) as invocation:
            output = self.graph.invoke(input, config, **options)
            if _reports_interrupt(output) or self._is_waiting(config):
                invocation.pause()
            return output

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        async with self._invocation(input, config) as invocation:
            output = await self.graph.ainvoke(input, config, **options)
            if _reports_interrupt(output) or await self._is_waiting_async(config):
                invocation.pause()
            return output

    def stream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Iterator[Any]:
        chunks: Any = self.graph.stream(input, config, **options)
        with self._invocation(input, config) as invocation, closing(chunks):
            invocation.leave_context()
            while True:
                with invocation.as_current():
                    chunk = next(chunks, _END)
                if chunk is _END:
                    break
                if _reports_interrupt(chunk):
                    invocation.pause()
                yield chunk
            if self._is_waiting(config):
                invocation.pause()

    async def astream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> AsyncIterator[Any]:
        chunks: Any = self.graph.astream(input, config, **options)
        async with self._invocation(input, config) as invocation, aclosing(chunks):
            invocation.leave_context()
            while True:
                with invocation.as_current():
                    chunk = await anext(chunks, _END)
                if chunk is _END:
                    break
                if _reports_interrupt(chunk):
                    invocation.pause()
                yield chunk
            if await self._is_waiting_async(config):
                invocation.pause()

    def _invocation(self, input: Any, config: RunnableConfig | None) -> Invocation:
        thread = _thread(config)
        return _GraphInvocation(
            self._ledger,
            key=None if thread is None else f"langgraph {self.graph.name} {thread['configurable']['thread_id']}",
            resuming=thread is not None
            and (input is None or (isinstance(input, Command) and input.resume is not None)),
            pause_for=self._pause_for,
            call_by_name=self._call_by_name,
        )

    # A breakpoint, or an interrupt under some stream modes, shows only in the checkpoint.
    def _is_waiting(self, config: RunnableConfig | None) -> bool:
        thread = self._saved_thread(config)
        return thread is not None and _has_work_left(self.graph.get_state(thread))

    async def _is_waiting_async(self, config: RunnableConfig | None) -> bool:
        thread = self._saved_thread(config)
        return thread is not None and _has_work_left(await self.graph.aget_state(thread))

    def _saved_thread(self, config: RunnableConfig | None) -> RunnableConfig | None:
        return None if self.graph.checkpointer in (None, False, True) else _thread(config)

    async def _call_by_name(self, name: str, args: dict[str, Any]) -> Any:
        for node in _tool_nodes(self.graph):
            if name in node.tools_by_name:
                call = ToolCall(type="tool_call", name=name, args=args, id="held-back")
                return result_of(await node.tools_by_name[name].ainvoke(call), _dialect(call))
        raise no_such_tool(name)


class _GraphInvocation(Invocation):
    async def end(self, error: BaseException | None, waits: Waits) -> None:
        # In a graph that is a node of another, control flow arrives as exceptions.
        if isinstance(error, GraphBubbleUp):
            if not isinstance(error, ParentCommand):
                self.pause()
            error = None
        elif isinstance(error, GeneratorExit) and self._pausing:
            error = None  # The stream's reader stopped at the interrupt.
        await super().end(error, waits)


def _thread(config: RunnableConfig | None) -> RunnableConfig | None:
    thread_id = ensure_config(config).get("configurable", {}).get("thread_id")
    return None if thread_id is None else {"configurable": {"thread_id": thread_id}}


def _has_work_left(state: StateSnapshot) -> bool:
    return bool(state.next or state.interrupts)


def _reports_interrupt(output: Any) -> bool:
    if isinstance(output, GraphOutput):
        return bool(output.interrupts)
    if isinstance(output, tuple) and output:
        output = output[-1]
    return isinstance(output, dict) and "__interrupt__" in output


def _tool_nodes(graph: Pregel[Any, Any, Any, Any]) -> Iterator[ToolNode]:
    for one in (graph, *(subgraph for _, subgraph in graph.get_subgraphs(recurse=True))):
        for node in getattr(one, "nodes", {}).values():
            if isinstance(node.bound, ToolNode):
                yield node.bound


def _needs_no_record(tool: BaseTool | None) -> bool:
    """With no tool, LangGraph only tells the model that it invented the name."""
    functions = [function for name in ("func", "coroutine") if (function := getattr(tool, name, None))]
    return tool is None or (bool(functions) and all(map(records_itself, functions)))


def _runs_on_a_thread(tool: Any) -> bool:
    return tool.coroutine is None if hasattr(tool, "coroutine") else type(tool)._arun is BaseTool._arun


def _arguments(request: ToolCallRequest) -> dict[str, Any]:
    """LangGraph reports bad arguments like any failure, which would put a call that never ran in doubt."""
    tool, args = cast(BaseTool, request.tool), request.tool_call["args"]
    if isinstance(tool.args_schema, type) and issubclass(tool.args_schema, BaseModel):
        try:
            tool.args_schema.model_validate(args)
        except ValidationError as error:
            # The others are about arguments that LangGraph has yet to inject.
            mistakes = [one for one in error.errors() if one["loc"] and one["loc"][0] in tool.args]
            if mistakes:
                listed = "; ".join(f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in mistakes)
                raise ToolRefused(f"{tool.name} was not run. Fix its arguments and try again. {listed}") from None
    schema: Any = tool.tool_call_schema
    return as_received(args, schema.model_json_schema() if hasattr(schema, "model_json_schema") else schema)


def _dialect(call: ToolCall) -> Dialect:
    def result(answer: Any) -> Any:
        return from_text(answer.content) if isinstance(answer, ToolMessage) else None

    def error(answer: Any) -> str | None:
        return answer.text if isinstance(answer, ToolMessage) and answer.status == "error" else None

    return Dialect(result, error, lambda recorded: _message(call, to_text(recorded)), pauses=(GraphBubbleUp,))


def _message(call: ToolCall, text: str, **fields: Any) -> ToolMessage:
    return ToolMessage(text, name=call["name"], tool_call_id=call["id"], **fields)
