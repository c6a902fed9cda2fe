"""Lets one coroutine serve sync and async agents alike.

The rules for recording a run are written once, against `Waits`. `Blocking` never suspends, so `complete` can drive
such a coroutine to its end with no event loop.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext, suppress
from inspect import isawaitable, iscoroutinefunction
from typing import Any, TypeVar

from rollback_producers.clock import Clock
from rollback_producers.threads import HandlerThreads, Mailbox

T = TypeVar("T")


class Waits(ABC):
    def __init__(self, clock: Clock, threads: HandlerThreads) -> None:
        self._clock = clock
        self._threads = threads

    def at_length(self) -> AbstractContextManager[None]:
        """Put it around a wait for undos, whose handlers may need the thread that waits."""
        return nullcontext()

    @abstractmethod
    async def result(self, future: Future[T]) -> T: ...

    @abstractmethod
    async def sleep(self, seconds: float) -> None: ...

    @abstractmethod
    async def for_ledger(self, change: Future[Any], seconds: float) -> None:
        """Wait on the ledger's clock, until it has changed or the time is up."""

    @abstractmethod
    async def for_peer(self, handover: Future[Any], seconds: float) -> None:
        """The same for another thread or task of this process, which takes real time even in a test."""

    @abstractmethod
    async def call(self, handler: Callable[[Any], Any], argument: Any, timeout: float | None) -> Any:
        """Call a sync or async handler, and raise `TimeoutError` if it overruns."""


class Blocking(Waits):
    def at_length(self) -> AbstractContextManager[None]:
        return self._threads.while_blocking()

    async def result(self, future: Future[T]) -> T:
        return future.result()

    async def sleep(self, seconds: float) -> None:
        self._clock.sleep(seconds)

    async def for_ledger(self, change: Future[Any], seconds: float) -> None:
        self._clock.wait_for(change, seconds)

    async def for_peer(self, handover: Future[Any], seconds: float) -> None:
        with suppress(TimeoutError):
            handover.result(seconds)

    async def call(self, handler: Callable[[Any], Any], argument: Any, timeout: float | None) -> Any:
        if timeout is None:
            result = handler(argument)
        else:
            result = _within(self._threads.submit(lambda: handler(argument)), timeout)
        return _within(self._threads.run_awaitable(result), timeout) if isawaitable(result) else result


class Suspending(Waits):
    _mailbox: Mailbox | None = None

    async def result(self, future: Future[T]) -> T:
        loop, mailbox = asyncio.get_running_loop(), self._mailbox
        if mailbox is None or mailbox.loop is not loop:
            mailbox = self._mailbox = Mailbox(loop)
        done = loop.create_future()
        future.add_done_callback(lambda _: mailbox.post(lambda: None if done.done() else done.set_result(None)))
        await done
        return future.result()

    async def sleep(self, seconds: float) -> None:
        await self._clock.sleep_async(seconds)

    async def for_ledger(self, change: Future[Any], seconds: float) -> None:
        await self._clock.wait_for_async(change, seconds)

    async def for_peer(self, handover: Future[Any], seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.result(handover)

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
