"""Makes each call of the SDK's runner one run."""

import json
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from hashlib import blake2b
from typing import Any

from agents import (
    Agent,
    FunctionTool,
    RunContextWrapper,
    Runner,
    RunResult,
    RunResultStreaming,
    RunState,
    Session,
    ToolApprovalItem,
)
from agents.tool_context import ToolContext

from rollback_ledger.integrations.openai_agents.conversations import keys_in
from rollback_ledger.integrations.openai_agents.hosted_tools import StreamedCalls
from rollback_ledger.integrations.openai_agents.recording_agents import record_agents
from rollback_ledger.integrations.openai_agents.recording_tools import UNRECORDED
from rollback_ledger.ledger import Ledger
from rollback_ledger.tools.calls import fit_name, from_text, to_data
from rollback_ledger.tools.conversation import checked_conversation
from rollback_ledger.tools.held import no_such_tool
from rollback_ledger.tools.invocation import (
    DEFAULT_PAUSE_SECONDS,
    Invocation,
    OnRun,
    checked_labels,
    checked_on_run,
    tool_catalog,
)
from rollback_producers.clock import Duration
from rollback_producers.errors import RunLost


class RollbackRunner:
    """Stands in for `Runner`, and makes each call one run. An interruption pauses it for at most `pause_for`.

    `on_run` is called with the run's id, once a call has one. `conversation` is an id for the calls' conversation,
    which is needed only where nothing else shows it, as with `previous_response_id`. Each run gets the
    `labels`, and those that its call is given as `labels=`.
    """

    def __init__(
        self,
        ledger: Ledger,
        *,
        pause_for: Duration = DEFAULT_PAUSE_SECONDS,
        on_run: OnRun | None = None,
        conversation: str | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> None:
        tool_catalog(ledger)
        self._ledger = ledger
        self._labels = checked_labels(labels)
        self._options: dict[str, Any] = {
            "pause_for": pause_for,
            "on_run": checked_on_run(on_run),
            "conversation": checked_conversation(conversation),
        }

    async def run(
        self, agent: Agent[Any], input: Any, *, labels: Mapping[str, str] | None = None, **options: Any
    ) -> RunResult:
        async with self._invocation(agent, input, options, labels) as invocation:
            result = await Runner.run(agent, input, **options)
            invocation.finish(result)
            return result

    def run_sync(
        self, agent: Agent[Any], input: Any, *, labels: Mapping[str, str] | None = None, **options: Any
    ) -> RunResult:
        with self._invocation(agent, input, options, labels) as invocation:
            result = Runner.run_sync(agent, input, **options)
            invocation.finish(result)
            return result

    @asynccontextmanager
    async def run_streamed(
        self, agent: Agent[Any], input: Any, *, labels: Mapping[str, str] | None = None, **options: Any
    ) -> AsyncIterator[RunResultStreaming]:
        """Read the events inside the `async with` block. Leaving it before the agent has finished fails the run."""
        async with self._invocation(agent, input, options, labels) as invocation:
            result = Runner.run_streamed(agent, input, **options)
            streamed = StreamedCalls(result)
            try:
                yield result
            finally:
                if not result.is_complete:
                    result.cancel()
                await invocation.note_made_async(streamed.in_unfinished_response())
            if result.final_output is None and not result.interruptions:
                raise RunLost(f"Run {invocation.run.id!r} failed: its stream ended before the agent had finished.")
            invocation.finish(result)

    def _invocation(
        self, agent: Agent[Any], input: Any, of_runner: dict[str, Any], labels: Mapping[str, str] | None
    ) -> "_AgentInvocation":
        labels = self._labels | checked_labels(labels)
        return _AgentInvocation(self._ledger, agent, input, of_runner, labels=labels, **self._options)


class _AgentInvocation(Invocation):
    def __init__(
        self, ledger: Ledger, agent: Agent[Any], input: Any, of_runner: dict[str, Any], **options: Any
    ) -> None:
        resuming = isinstance(input, RunState)
        key = _pause_key(input.get_interruptions()) if resuming else None
        super().__init__(ledger, key=key, resuming=resuming, call_by_name=self._call_tool, **options)
        if resuming:
            self._former_key = " ".join(
                ["openai-agents", *sorted(str(one.call_id) for one in input.get_interruptions())]
            )
            self.conversation.include(keys_in(item.raw_item for item in input._generated_items))
        self._sdk_session = of_runner.get("session")
        stored = of_runner.get("conversation_id") or (input._conversation_id if resuming else None)
        self._name_conversation(f"conversation {stored}" if stored else _name_of(self._sdk_session))
        self._agents = record_agents(agent)
        self._run_context: RunContextWrapper[Any] = RunContextWrapper(None)

    async def notice_async(self) -> str | None:
        self._name_conversation(_name_of(self._sdk_session))  # One that OpenAI stores has no id until it is used.
        return await super().notice_async()

    def _name_conversation(self, name: str | None) -> None:
        if name and self.conversation.key is None:
            self.conversation.key = fit_name(f"openai-agents {name}")

    def finish(self, result: RunResult | RunResultStreaming) -> None:
        self._run_context = result.context_wrapper
        if result.interruptions:
            self.pause(_pause_key(result.interruptions))

    async def _call_tool(self, name: str, args: dict[str, Any]) -> Any:
        for agent in self._agents:
            for tool in await agent.get_all_tools(self._run_context):
                if isinstance(tool, FunctionTool) and tool.qualified_name == name:
                    text = json.dumps(to_data(args))
                    context = ToolContext(
                        self._run_context.context, tool_name=tool.name, tool_call_id="held-back", tool_arguments=text
                    )
                    return from_text(await getattr(tool, UNRECORDED)(context, text))
        raise no_such_tool(name)


def _name_of(session: Session | None) -> str | None:
    try:
        return None if session is None else f"session {session.session_id}"
    except (ValueError, AttributeError):
        return None


def _pause_key(interruptions: Iterable[ToolApprovalItem]) -> str:
    """With the arguments, since some models give the same ids in every conversation."""
    calls = sorted(f"{item.call_id} {item.name} {item.arguments}" for item in interruptions)
    return f"openai-agents {blake2b(json.dumps(calls).encode(), digest_size=16).hexdigest()}"
