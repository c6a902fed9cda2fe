"""Records the tools that OpenAI runs, from the model's responses."""

from collections.abc import Iterable
from typing import Any

from agents import (
    Agent,
    ApplyPatchTool,
    ComputerTool,
    CustomTool,
    LocalShellTool,
    RawResponsesStreamEvent,
    RunResultStreaming,
    ShellTool,
    Tool,
)
from pydantic import BaseModel

from rollback_ledger.integrations.openai_agents.conversations import key_of_hosted_call
from rollback_ledger.tools import provider_calls
from rollback_ledger.tools.calls import MadeCall
from rollback_ledger.tools.invocation import Invocation


def is_hosted(tool: Tool) -> bool:
    if isinstance(tool, ShellTool):
        return tool.executor is None
    return not isinstance(tool, ApplyPatchTool | ComputerTool | CustomTool | LocalShellTool)


async def note_hosted_calls(invocation: Invocation, output: Iterable[Any], agent: Agent[Any]) -> None:
    calls = _calls_in(output, agent)
    with invocation.conversation.recording(key_of_hosted_call(calls[0].call_id) if calls else None):
        await invocation.note_made_async(calls)


class StreamedCalls:
    """No hook hears of a response whose stream breaks off, so its items are noted as they are queued."""

    def __init__(self, result: RunResultStreaming) -> None:
        self._result = result
        self._items: dict[Any, Any] = {}
        queue = result._event_queue
        put = queue.put_nowait

        def note_and_put(event: Any) -> None:
            if isinstance(event, RawResponsesStreamEvent):
                self._note(event.data)
            put(event)

        queue.put_nowait = note_and_put  # type: ignore[method-assign, assignment]

    def in_unfinished_response(self) -> list[MadeCall]:
        return _calls_in(self._items.values(), self._result.current_agent)

    def _note(self, event: Any) -> None:
        if event.type in ("response.output_item.added", "response.output_item.done"):
            self._items[getattr(event.item, "id", None) or event.output_index] = event.item
        elif event.type == "response.completed":
            self._items.clear()


def _calls_in(output: Iterable[Any], agent: Agent[Any]) -> list[MadeCall]:
    shell = next((tool.name for tool in agent.tools if isinstance(tool, ShellTool) and is_hosted(tool)), None)
    items = (item.model_dump(mode="json", warnings=False) if isinstance(item, BaseModel) else item for item in output)
    return list(provider_calls.calls_in(items, hosted_shell=shell))
