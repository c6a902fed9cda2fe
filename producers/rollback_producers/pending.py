"""An outcome that another thread will give, and the two ways to wait for one: block a thread, or suspend a task."""

import asyncio
import logging
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Any, Generic, Self, TypeVar

logger = logging.getLogger("rollback_ledger")

T = TypeVar("T")


class Pending(Generic[T]):
    """Like a `Future`, at a fraction of the cost. It cannot be cancelled, and its first outcome stands."""

    __slots__ = ("_callbacks", "_outcome")

    def __init__(self) -> None:
        self._outcome: tuple[Any, BaseException | None] | None = None
        self._callbacks: list[Callable[[Any], object]] = []

    def set_result(self, result: T) -> None:
        self._settle((result, None))

    def set_exception(self, error: BaseException) -> None:
        self._settle((None, error))

    def done(self) -> bool:
        return self._outcome is not None

    def exception(self) -> BaseException | None:
        """Once it is done."""
        return self._outcome and self._outcome[1]

    def result(self) -> T:
        """Blocks until it is done."""
        while (outcome := self._outcome) is None:
            self.wait()
        if outcome[1] is not None:
            raise outcome[1]
        result: T = outcome[0]
        return result

    def add_done_callback(self, callback: Callable[[Self], object]) -> None:
        self._callbacks.append(callback)
        if self._outcome is not None:
            self._call_back()

    def wait(self, seconds: float | None = None) -> None:
        """Until it is done, or the time is up."""
        if self._outcome is None:
            latch = threading.Lock()
            latch.acquire()
            self.add_done_callback(lambda _: latch.release())
            latch.acquire(timeout=-1 if seconds is None else max(seconds, 0))

    async def wait_async(self, seconds: float | None = None) -> None:
        """It always suspends, so that a task which records step after step lets the others run."""
        loop = asyncio.get_running_loop()
        waiter = loop.create_future()
        wake = partial(_wake, waiter)
        self.add_done_callback(partial(mailbox_of(loop).post, wake))
        timer = None if seconds is None else loop.call_later(seconds, wake)
        try:
            await waiter
        finally:
            if timer is not None:
                timer.cancel()

    def _settle(self, outcome: tuple[Any, BaseException | None]) -> None:
        if self._outcome is None:
            self._outcome = outcome
            self._call_back()

    def _call_back(self) -> None:
        # With no lock: whichever thread pops a callback calls it.
        while self._callbacks:
            try:
                callback = self._callbacks.pop(0)
            except IndexError:
                return
            try:
                callback(self)
            except Exception:
                logger.exception("A callback failed.")


class Mailbox:
    """Hands callbacks to an event loop, with one wake-up for however many arrive before it gets to them."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self._posted: deque[Callable[[], object]] = deque()
        self._awake = False

    def post(self, callback: Callable[[], object], _cause: object = None) -> None:
        self._posted.append(callback)
        if not self._awake:
            self._awake = True
            with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
                self.loop.call_soon_threadsafe(self._deliver, context=Context())

    def _deliver(self) -> None:
        self._awake = False
        while self._posted:
            self._posted.popleft()()


_LAST_USED = threading.local()


def mailbox_of(loop: asyncio.AbstractEventLoop) -> Mailbox:
    mailbox: Mailbox | None = getattr(_LAST_USED, "mailbox", None)
    if mailbox is None or mailbox.loop is not loop:
        mailbox = _LAST_USED.mailbox = Mailbox(loop)
    return mailbox


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)
