"""Gets the notice to a model that a node calls itself. LangChain has no hook that can change such a request.

So four methods of `BaseChatModel` are wrapped. Outside an invocation's nodes they act as before.
"""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AbstractContextManager, aclosing
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage

from rollback_ledger.integrations.langchain.notices import has_notice, with_notice
from rollback_ledger.integrations.langchain.threads import GraphInvocation
from rollback_ledger.tools.invocation import CURRENT_INVOCATION, Invocation
from rollback_producers.contexts import holding

_SEEN_TO: ContextVar[Invocation | None] = ContextVar("rollback_ledger_notice_seen_to", default=None)


def leaving_models_alone() -> AbstractContextManager[None]:
    """For the middleware, which tells its model itself, and for a tool, whose model has no part in the conversation."""
    return holding(_SEEN_TO, CURRENT_INVOCATION.get())


@cache
def tell_every_chat_model() -> None:
    generate, agenerate = BaseChatModel.generate, BaseChatModel.agenerate
    stream: Any = BaseChatModel.stream
    astream: Any = BaseChatModel.astream

    @wraps(generate)
    def generate_told(self: BaseChatModel, messages: list[list[BaseMessage]], *args: Any, **kwargs: Any) -> Any:
        return generate(self, [_told(one) or one for one in messages], *args, **kwargs)

    @wraps(agenerate)
    async def agenerate_told(self: BaseChatModel, messages: list[list[BaseMessage]], *args: Any, **kwargs: Any) -> Any:
        return await agenerate(self, [await _told_async(one) or one for one in messages], *args, **kwargs)

    @wraps(stream)
    def stream_told(self: BaseChatModel, input: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
        yield from stream(self, _told(_messages_in(self, input)) or input, *args, **kwargs)

    @wraps(astream)
    async def astream_told(self: BaseChatModel, input: Any, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        told = await _told_async(_messages_in(self, input))
        async with aclosing(astream(self, told or input, *args, **kwargs)) as chunks:
            async for chunk in chunks:
                yield chunk

    for method in (generate_told, agenerate_told, stream_told, astream_told):
        setattr(BaseChatModel, method.__name__, method)


def _messages_in(model: BaseChatModel, input: Any) -> list[BaseMessage]:
    return [] if _invocation() is None else model._convert_input(input).to_messages()


def _told(messages: Sequence[BaseMessage]) -> list[BaseMessage] | None:
    invocation = _invocation_to_ask(messages)
    notice = invocation and invocation.notice()
    return with_notice(messages, notice) if notice else None


async def _told_async(messages: Sequence[BaseMessage]) -> list[BaseMessage] | None:
    invocation = _invocation_to_ask(messages)
    notice = invocation and await invocation.notice_async()
    return with_notice(messages, notice) if notice else None


def _invocation_to_ask(messages: Sequence[BaseMessage]) -> GraphInvocation | None:
    if (invocation := _invocation()) is None or not messages or has_notice(messages):
        return None
    invocation.follow(messages)
    return invocation


def _invocation() -> GraphInvocation | None:
    invocation = CURRENT_INVOCATION.get()
    return invocation if isinstance(invocation, GraphInvocation) and invocation is not _SEEN_TO.get() else None
