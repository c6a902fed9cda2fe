"""Records the tools that a model's provider ran. They pass no tool node, and show only in the model's message."""

from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.tracers.context import register_configure_hook

from rollback_ledger.tools import provider_calls
from rollback_ledger.tools.calls import MadeCall, from_text
from rollback_ledger.tools.invocation import CURRENT_INVOCATION
from rollback_producers.contexts import holding


class _ServerToolRecorder(BaseCallbackHandler):
    """A callback and not middleware, so that it hears every model call of any graph, and of its tools."""

    raise_error = True
    ignore_chain = ignore_agent = ignore_retriever = ignore_custom_event = True

    def on_llm_end(self, response: LLMResult, **_: Any) -> None:
        if (invocation := CURRENT_INVOCATION.get()) is not None:
            messages = [one.message for some in response.generations for one in some if isinstance(one, ChatGeneration)]
            invocation.note_made([call for message in messages for call in _calls_in(message)])

    def on_llm_error(self, error: BaseException, *, response: LLMResult | None = None, **_: Any) -> None:
        if response is not None:
            self.on_llm_end(response)  # As much as had been streamed.


_RECORDER = _ServerToolRecorder()
_ACTIVE: ContextVar[BaseCallbackHandler | None] = ContextVar("rollback_ledger_server_tools", default=None)
register_configure_hook(_ACTIVE, inheritable=True)


def recording_server_tools() -> AbstractContextManager[None]:
    return holding(_ACTIVE, _RECORDER)


def _calls_in(message: BaseMessage) -> list[MadeCall]:
    blocks: list[Any] = list(message.content_blocks)
    results = {block.get("tool_call_id"): block for block in blocks if block.get("type") == "server_tool_result"}
    calls = [
        _standard_call(block, results.get(block.get("id")))
        for block in blocks
        if block.get("type") in ("server_tool_call", "server_tool_call_chunk")
        and (block.get("extras", {}).get("tool_name") or block.get("name")) != "mcp_list_tools"
    ]
    # LangChain has no standard form for some, and translates none for a provider that it does not know.
    raw = [*message.content, *message.additional_kwargs.get("tool_outputs", ())]
    items = (
        item.get("value", item) if item.get("type") == "non_standard" else item for item in raw if type(item) is dict
    )
    known = {call.call_id for call in calls}
    return calls + [call for call in provider_calls.calls_in(items) if call.call_id not in known]


def _standard_call(block: dict[str, Any], result: dict[str, Any] | None) -> MadeCall:
    tool, args, extras = block.get("name") or "server_tool", from_text(block.get("args") or {}), block.get("extras", {})
    if "tool_name" in extras:
        server = extras.get("server_label") or extras.get("server_name")
        call = provider_calls.remote_call(tool, server, extras["tool_name"], args)
    else:
        call = MadeCall(tool, args)
    if result is None:
        return call._replace(call_id=block.get("id"), doubt=provider_calls.NO_RESULT)
    doubt = "The provider reported an error." if result.get("status") == "error" else None
    return call._replace(call_id=block.get("id"), result=from_text(result.get("output")), doubt=doubt)
