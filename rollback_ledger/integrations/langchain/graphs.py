"""Makes each invocation of a graph one run."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import aclosing, closing
from typing import Any

from langchain_core.messages import ToolCall
from langchain_core.runnables import Runnable, RunnableConfig, ensure_config
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.prebuilt.tool_node import ToolNode
from langgraph.pregel import Pregel
from langgraph.types import Command, GraphOutput, StateSnapshot

from rollback_ledger.integrations.langchain.going_back import GoingBack
from rollback_ledger.integrations.langchain.history import (
    HAS_BRANCHES,
    RECORDED_AS,
    History,
    history_from,
    history_from_async,
)
from rollback_ledger.integrations.langchain.middleware import dialect_for
from rollback_ledger.integrations.langchain.own_model_nodes import tell_every_chat_model
from rollback_ledger.integrations.langchain.threads import GraphInvocation, Thread
from rollback_ledger.ledger import Ledger
from rollback_ledger.tools.calls import to_data
from rollback_ledger.tools.held import no_such_tool
from rollback_ledger.tools.invocation import (
    DEFAULT_PAUSE_SECONDS,
    Invocation,
    OnRun,
    checked_labels,
    checked_on_run,
    tool_catalog,
)
from rollback_ledger.tools.recorder import result_of
from rollback_producers.clock import Duration, to_seconds
from rollback_producers.errors import Refusal
from rollback_producers.run import REWIND_SECONDS
from rollback_schemas.errors import InvalidInput
from rollback_schemas.reports import Report

_END = object()


def with_rollback(
    graph: Pregel[Any, Any, Any, Any],
    ledger: Ledger,
    *,
    pause_for: Duration = DEFAULT_PAUSE_SECONDS,
    on_run: OnRun | None = None,
    labels: Mapping[str, str] | None = None,
) -> "RecordedGraph":
    """Make each invocation of an agent or graph one run. An interrupt pauses the run for at most `pause_for`.

    `on_run` is called with the run's id, once an invocation has one. Each run gets the `labels`, and those under
    `rollback_labels` in the `metadata` of the invocation's config.
    """
    tool_catalog(ledger)
    for node in _tool_nodes(graph):
        if getattr(node, "_wrap_tool_call", True) is None and getattr(node, "_awrap_tool_call", True) is None:
            raise InvalidInput(
                f"The node {node.name!r} would call its tools unrecorded. Add `RollbackMiddleware()` to the agent's "
                "middleware, or give the ToolNode that middleware's `wrap_tool_call` and `awrap_tool_call`."
            )
    tell_every_chat_model()
    return RecordedGraph(graph, ledger, pause_for, checked_on_run(on_run), labels)


class RecordedGraph(Runnable[Any, Any]):
    """What `with_rollback` returns. `graph` is the original, for `get_state` and the like."""

    def __init__(
        self,
        graph: Pregel[Any, Any, Any, Any],
        ledger: Ledger,
        pause_for: Duration,
        on_run: OnRun | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> None:
        self.graph = graph
        self._ledger = ledger
        self._pause_for = pause_for
        self._on_run = on_run
        self._labels = checked_labels(labels)

    def invoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        history = self._history(config)
        with self._invocation(input, config, history) as invocation:
            output = self.graph.invoke(input, self._noting(history, config), **options)
            if _reports_interrupt(output) or self._is_waiting(config):
                invocation.pause()
            return output

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        history = await self._history_async(config)
        async with self._invocation(input, config, history) as invocation:
            output = await self.graph.ainvoke(input, self._noting(history, config), **options)
            if _reports_interrupt(output) or await self._is_waiting_async(config):
                invocation.pause()
            return output

    def stream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Iterator[Any]:
        history = self._history(config)
        chunks: Any = self.graph.stream(input, self._noting(history, config), **options)
        with self._invocation(input, config, history) as invocation, closing(chunks):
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
        history = await self._history_async(config)
        chunks: Any = self.graph.astream(input, self._noting(history, config), **options)
        async with self._invocation(input, config, history) as invocation, aclosing(chunks):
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

    def rollback_to(self, config: RunnableConfig, timeout: Duration = REWIND_SECONDS) -> list[Report]:
        """Undo what the thread has done since the checkpoint that `config` names, newest first.

        Returns the report of each run's part. If it is not all undone within `timeout`, this raises `NotRolledBack`.
        """
        return self._go_back(config, self._history(self._naming_a_checkpoint(config)), timeout)

    async def rollback_to_async(self, config: RunnableConfig, timeout: Duration = REWIND_SECONDS) -> list[Report]:
        history = await self._history_async(self._naming_a_checkpoint(config))
        return await asyncio.to_thread(self._go_back, config, history, timeout)

    def _naming_a_checkpoint(self, config: RunnableConfig) -> RunnableConfig:
        start = _start(config) if isinstance(config, dict) else None
        if self._saver is None or start is None or "checkpoint_id" not in start["configurable"]:
            raise InvalidInput(
                "Nothing was undone. `rollback_to` takes the `config` of a checkpoint of the outermost graph, "
                "such as one from `agent.graph.get_state_history(thread)`."
            )
        return start

    def _go_back(self, config: RunnableConfig, history: History | None, timeout: Duration) -> list[Report]:
        if history is None:
            raise Refusal("Nothing was undone: the thread has no checkpoint with that id.")
        if history.has_later_strangers(self._recorded_as):
            raise Refusal(
                "Nothing was undone: since that checkpoint, the thread has been run without `with_rollback`, or by "
                "another graph, app or an earlier release. What it did then cannot be found."
            )
        pause_for, seconds = to_seconds(self._pause_for, "pause_for"), to_seconds(timeout, "timeout", zero_allowed=True)
        return GoingBack(self._ledger, self._key(ensure_config(config)), pause_for, seconds).to(history)

    def _noting(self, history: History | None, config: RunnableConfig | None) -> RunnableConfig | None:
        """LangGraph copies the metadata to each checkpoint that it saves."""
        if self._saver is None or _start(config) is None:
            return config
        notes = {RECORDED_AS: self._recorded_as, **({HAS_BRANCHES: True} if history and history.has_branches else {})}
        return {**(config or {}), "metadata": {**ensure_config(config)["metadata"], **notes}}

    @property
    def _recorded_as(self) -> str:
        return f"{self._ledger.catalog.name} {self.graph.name}"

    def _history(self, config: RunnableConfig | None) -> History | None:
        saver, start = self._saver, _start(config)
        return None if saver is None or start is None else history_from(saver, start)

    async def _history_async(self, config: RunnableConfig | None) -> History | None:
        saver, start = self._saver, _start(config)
        return None if saver is None or start is None else await history_from_async(saver, start)

    def _invocation(self, input: Any, config: RunnableConfig | None, history: History | None) -> Invocation:
        thread = None
        if (ids := _thread(config)) is not None:
            replays = input is None and "checkpoint_id" in (_start(config) or ids)["configurable"]
            thread = Thread(ids["configurable"]["thread_id"], self._key(ids), self._saver is not None, history, replays)
        return GraphInvocation(
            self._ledger,
            thread,
            resuming=thread is not None
            and (input is None or (isinstance(input, Command) and input.resume is not None)),
            pause_for=self._pause_for,
            call_by_name=self._call_by_name,
            on_run=self._on_run,
            labels=self._labels | checked_labels(ensure_config(config)["metadata"].get("rollback_labels")),
        )

    def _key(self, thread: RunnableConfig) -> str:
        return f"langgraph {self.graph.name} {thread['configurable']['thread_id']}"

    @property
    def _saver(self) -> BaseCheckpointSaver[str] | None:
        saver = self.graph.checkpointer
        return None if saver is None or isinstance(saver, bool) else saver

    # A breakpoint, or an interrupt under some stream modes, shows only in the checkpoint.
    def _is_waiting(self, config: RunnableConfig | None) -> bool:
        thread = self._saved_thread(config)
        return thread is not None and _has_work_left(self.graph.get_state(thread))

    async def _is_waiting_async(self, config: RunnableConfig | None) -> bool:
        thread = self._saved_thread(config)
        return thread is not None and _has_work_left(await self.graph.aget_state(thread))

    def _saved_thread(self, config: RunnableConfig | None) -> RunnableConfig | None:
        return None if self._saver is None else _thread(config)

    async def _call_by_name(self, name: str, args: dict[str, Any]) -> Any:
        for node in _tool_nodes(self.graph):
            if name in node.tools_by_name:
                call = ToolCall(type="tool_call", name=name, args=to_data(args), id="held-back")
                return result_of(await node.tools_by_name[name].ainvoke(call), dialect_for(call))
        raise no_such_tool(name)


def _thread(config: RunnableConfig | None) -> RunnableConfig | None:
    thread_id = ensure_config(config).get("configurable", {}).get("thread_id")
    return None if thread_id is None else {"configurable": {"thread_id": thread_id}}


def _start(config: RunnableConfig | None) -> RunnableConfig | None:
    """The checkpoint to start from, which is the latest if it has no id. `None` within a subgraph."""
    given = ensure_config(config).get("configurable", {})
    if given.get("thread_id") is None or given.get("checkpoint_ns"):
        return None
    named = {"checkpoint_id": given["checkpoint_id"]} if given.get("checkpoint_id") else {}
    return {"configurable": {"thread_id": str(given["thread_id"]), "checkpoint_ns": "", **named}}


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
