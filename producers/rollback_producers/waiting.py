"""Lets one coroutine serve sync and async agents alike.

The rules for recording a run are written once, against `Waits`. `Blocking` never suspends, so `complete` can drive
such a coroutine to its end with no event loop.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from inspect import isawaitable, iscoroutinefunction
from typing import Any, TypeVar

from rollback_producers.clock import Clock
from rollback_producers.pending import Pending
from rollback_producers.threads import HandlerThreads

T = TypeVar("T")


class Waits(ABC):
    def __init__(self, clock: Clock, threads: HandlerThreads) -> None:
        self._clock = clock
        self._threads = threads

    def at_length(self) -> AbstractContextManager[None]:
        """Put it around a wait for undos, whose handlers may need the thread that waits."""
        return nullcontext()

    async def result(self, pending: Pending[T]) -> T:
        await self.for_peer(pending)
        return pending.result()

    async def sleep(self, seconds: float) -> None:
        await self.for_ledger(Pending(), seconds)

    @abstractmethod
    async def for_ledger(self, change: Pending[Any], seconds: float) -> None:
        """Wait on the ledger's clock, until it has changed or the time is up."""

    @abstractmethod
    async def for_peer(self, handover: Pending[Any], seconds: float | None = None) -> None:
        """The same for another thread or task of this process, which takes real time even in a test."""

    @abstractmethod
    async def call(self, handler: Callable[[Any], Any], argument: Any, timeout: float | None) -> Any:
        """Call a sync or async handler, and raise `TimeoutError` if it overruns."""


class Blocking(Waits):
    def at_length(self) -> AbstractContextManager[None]:
        return self._threads.while_blocking()

    async def for_ledger(self, change: Pending[Any], seconds: float) -> None:
        self._clock.wait_for(change, seconds)

    async def for_peer(self, handover: Pending[Any], seconds: float | None = None) -> None:
        handover.wait(seconds)

    async def call(self, handler: Callable[[Any], Any], argument: Any, timeout: float | None) -> Any:
        if timeout is None:
            result = handler(argument)
        else:
            call = self._threads.submit(lambda: handler(argument))
            call.wait(timeout)
            if not call.done():
                raise _overran(timeout)
            result = call.result()
        return _within(self._threads.run_awaitable(result), timeout) if isawaitable(result) else result


class Suspending(Waits):
    async def for_ledger(self, change: Pending[Any], seconds: float) -> None:
        await self._clock.wait_for_async(change, seconds)

    def for_peer(self, handover: Pending[Any], seconds: float | None = None) -> Coroutine[Any, Any, None]:
        return handover.wait_async(seconds)

    async def call(self, handler: Callable[[Any], Any], argument: Any, timeout: float | None) -> Any:
        try:
            async with asyncio.timeout(timeout) as limit:
                if iscoroutinefunction(handler):
                    return await handler(argument)
                result = await self.result(self._threads.submit(lambda: handler(argument)))
                return await result if isawaitable(result) else result
        except TimeoutError:
            if limit.expired():
                raise _overran(timeout) from None
            raise


def complete(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine whose only waits are `Blocking` ones."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    coroutine.close()
    raise RuntimeError("A blocking call tried to suspend.")


def _within(future: Future[Any], timeout: float | None) -> Any:
    try:
        return future.result(timeout)
    except TimeoutError:
        if future.done():
            raise
        future.cancel()
        raise _overran(timeout) from None


def _overran(timeout: float | None) -> TimeoutError:
    return TimeoutError(f"The call did not end within {timeout:g} s.")
