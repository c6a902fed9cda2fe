"""Puts the ledger's notice in a request to a model. The graph's state never has it, so it cannot go stale."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from langchain_core.messages import AIMessage, BaseMessage, SystemMessage, ToolCall, ToolMessage

from rollback_ledger.tools.notices import after_instructions

_ID = "rollback-ledger-notice"
_NO_RESULT = "This call has no result, because its turn broke off. The rollback ledger's notice says what stands."


def has_notice(messages: Sequence[BaseMessage]) -> bool:
    return bool(messages) and messages[0].id == _ID


def _system_message_with(notice: str, own: BaseMessage | None) -> SystemMessage:
    """One message, since some providers take no second."""
    if own is None:
        return SystemMessage(notice, id=_ID)
    content = own.content
    return SystemMessage(
        after_instructions(content, notice)
        if isinstance(content, str)
        else [*content, {"type": "text", "text": notice}],
        id=_ID,
        name=own.name,
        additional_kwargs=own.additional_kwargs,
    )


def with_notice(messages: Sequence[BaseMessage], notice: str) -> list[BaseMessage]:
    own = messages[0] if messages and isinstance(messages[0], SystemMessage) else None
    return [_system_message_with(notice, own), *_with_every_call_answered(messages[own is not None :])]


def _with_every_call_answered(messages: Sequence[BaseMessage]) -> Iterator[BaseMessage]:
    """A tool that raised leaves its call in the checkpoint with no result, and providers reject that."""
    for at, message in enumerate(messages):
        yield message
        if isinstance(message, AIMessage) and message.tool_calls:
            answers = takewhile(lambda one: isinstance(one, ToolMessage), messages[at + 1 :])
            answered = {one.tool_call_id for one in answers if isinstance(one, ToolMessage)}
            yield from (_no_result(call) for call in message.tool_calls if call["id"] not in answered)


def _no_result(call: ToolCall) -> ToolMessage:
    return ToolMessage(_NO_RESULT, name=call["name"], tool_call_id=call["id"] or "", status="error")
