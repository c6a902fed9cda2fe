"""Calls that return before they have done their work, which would then happen outside their step, or never."""

import asyncio
import inspect
from collections import deque
from collections.abc import AsyncGenerator, Generator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from itertools import islice, starmap
from typing import Any

from rollback_producers.threads import running_loop
from rollback_schemas.errors import InvalidInput
from rollback_schemas.limits import MAX_VALUE_PARTS

_NEVER_LAZY = frozenset({type(None), str, int, float, bool, dict, list, tuple})


def finished(result: Any, name: str) -> Any:
    """What the caller of an action gets. An expression is evaluated now, and other work that is put off is refused."""
    if type(result) in _NEVER_LAZY:
        return result
    if isinstance(result, map | filter | starmap) or (inspect.isgenerator(result) and result.__name__ == "<genexpr>"):
        items = list(islice(result, MAX_VALUE_PARTS + 1))
        if len(items) > MAX_VALUE_PARTS:
            raise InvalidInput(f"{name} returned an iterator that does not end within {MAX_VALUE_PARTS:,} items.")
        return (item for item in items)
    if inspect.iscoroutine(result):
        result.close()
        raise InvalidInput(
            f"{name} returned a coroutine, which was not run. Declare it with `async def`, and await that."
        )
    if isinstance(result, Generator | AsyncGenerator) or _wraps_a_generator(result):
        if isinstance(result, Generator):
            result.close()
        raise InvalidInput(
            f"{name} returned a generator, which was not run: it would do its work after its step had ended. "
            "Have it do the work and then return, for instance with `list(...)`."
        )
    return result


def is_still_running(result: Any) -> bool:
    return isinstance(result, Future | asyncio.Future) and not result.done()


def handler_to_its_end(result: Any) -> Any:
    """For an undo, whose result nobody else would look at. What is left to do on an event loop is returned."""
    if type(result) in _NEVER_LAZY:
        return result
    if isinstance(result, Generator | map | filter | starmap):
        deque(result, maxlen=0)
    elif isinstance(result, AsyncGenerator):
        return _exhausted(result)
    elif isinstance(result, Future):
        return asyncio.wrap_future(result) if running_loop() else result.result()
    elif _wraps_a_generator(result):
        raise InvalidInput("The undo returned a context manager, which nobody enters. Have it do its work itself.")
    return result


def _wraps_a_generator(result: Any) -> bool:
    """As `contextlib.contextmanager` does."""
    is_context_manager = isinstance(result, AbstractContextManager | AbstractAsyncContextManager)
    return is_context_manager and type(result).__module__ == "contextlib" and hasattr(result, "gen")


async def _exhausted(items: AsyncGenerator[Any, Any]) -> None:
    async for _ in items:
        pass
