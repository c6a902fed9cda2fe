"""One tool call, in terms that every framework shares."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, NamedTuple, TypeVar

from pydantic_core import to_jsonable_python

from rollback_producers.recording import CallId
from rollback_producers.run import ACTION_ATTRIBUTE
from rollback_producers.waiting import Waits
from rollback_schemas.errors import LedgerError
from rollback_schemas.limits import MAX_NAME_LENGTH
from rollback_schemas.reports import printable

T = TypeVar("T")

HELD_BACK = (
    "{tool} has NOT happened yet, so it has no result. The call is recorded and held back: it will be performed "
    "once the rest of this task has succeeded, and never if the task fails. Do not call it again."
)
ALREADY_RAN = "This call of {tool} has already run, and was not repeated. Its result was not kept."

_OWN_TOOL = "_rollback_ledger_own_tool"


class ToolRefused(LedgerError):
    """The tool was not run. The message says why, and is fit to return to the model."""


class ToolError(LedgerError):
    """A tool failed, though its framework may have turned the failure into an answer."""


@dataclass(frozen=True)
class Dialect:
    """How one framework's answers to tool calls are read and made. As it stands, it suits plain functions."""

    result: Callable[[Any], Any] = lambda answer: answer
    """What to record of an answer."""
    error: Callable[[Any], str | None] = lambda answer: None
    """The failure that an answer reports, if it reports one."""
    answer: Callable[[Any], Any] = lambda result: result
    """An answer that carries a recorded result, or a notice from the ledger."""
    pauses: tuple[type[BaseException], ...] = ()
    """Exceptions that steer the framework. They leave a step in doubt, but are not errors."""
    repeats_calls: bool = True
    """Whether it may make a finished call again."""


class MadeCall(NamedTuple):
    """A call that the ledger hears of only once it is out of the agent's hands."""

    tool: str
    args: Any
    call_id: str | None = None
    result: Any = None
    doubt: str | None = None
    """Why it may not have worked."""
    inner: tuple[str, Any] | None = None
    """The name and arguments of the tool that it passed the call on to. A tag for that one comes first."""


def fit_call_id(call_id: str | CallId | None) -> CallId:
    parts = call_id if isinstance(call_id, CallId) else CallId(call_id)
    return CallId(*(fit_name(str(part)) if part else None for part in parts))


def fit_name(text: str) -> str:
    """Make a name or id that a model invented fit the log, and keep different ones different."""
    if 0 < len(text) <= MAX_NAME_LENGTH and text.isprintable() and text == text.strip():
        return text
    digest = blake2b(text.encode(errors="backslashreplace"), digest_size=8).hexdigest()
    return f"{printable(text[:100]).strip()[:100]}…{digest}"


def records_itself(function: object) -> bool:
    """Whether a tool is the ledger's own, or was made from a declared action. Neither may be put in another step."""
    return hasattr(function, ACTION_ATTRIBUTE) or hasattr(function, _OWN_TOOL)


def own_tool(function: T) -> T:
    setattr(function, _OWN_TOOL, True)
    return function


async def off_the_loop(function: Callable[[], T], waits: Waits) -> T:
    """For what blocks. It keeps the context, which says what attempt and conversation it belongs to."""
    context = copy_context()
    result: T = await waits.call(lambda _: context.run(function), None, None)
    return result


async def to_its_end(call: Awaitable[T]) -> T:
    """For a tool that its framework runs on a thread: put off a cancellation until the tool has ended.

    A thread cannot be cancelled. If its step ended first, the tool could write after its own undo.
    """
    task, cancellation = asyncio.ensure_future(call), None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancellation = error
    if cancellation is not None:
        raise cancellation from (None if task.cancelled() else task.exception())
    return task.result()


def from_text(value: Any) -> Any:
    """Frameworks turn a tool's dict or list into JSON text. Handlers and next steps want the data."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def to_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def to_data(args: dict[str, Any]) -> dict[str, Any]:
    """Recorded arguments as a model would send them, for a framework to convert again."""
    return dict(to_jsonable_python(args, by_alias=True, round_trip=True))
