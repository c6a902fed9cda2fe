"""A job that is under way, on a thread or on an event loop, and how it stands."""

import asyncio
import threading
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context
from math import inf
from time import monotonic
from typing import Any, Self

from rollback_processors.workers.job import Job
from rollback_processors.workers.ports import Abandoned
from rollback_producers.threads import HandlerThreads
from rollback_producers.waiting import Waits, complete
from rollback_schemas.envelope import Event

Work = Callable[[], Coroutine[Any, Any, None]]


class Running(ABC):
    seconds_for_other_jobs = 3.0

    def __init__(self, job: Job, waits: Waits, threads: HandlerThreads, on_done: Callable[[], None] | None) -> None:
        self.job = job
        self.waits = waits
        self.on_done = on_done
        self.lock = threading.Lock()
        """No call begins while this is held."""
        self.call_deadline = inf
        self.answer: Event | None = None
        self.resend_at = inf
        self.held_until = self.renew_at = inf
        """Of its claim. A probe has none."""
        self._threads = threads

    @abstractmethod
    def start(self, work: Work) -> None: ...

    @abstractmethod
    async def outcome(self, awaitable: Awaitable[Any]) -> Any: ...

    @abstractmethod
    def cancel_call(self) -> None:
        """From any thread."""

    def untimed(self) -> None:
        with self.lock:
            if self.answer is not None:
                raise Abandoned
            self.call_deadline = inf

    def timed(self, on_begin: Callable[[], None] | None = None) -> Self:
        now = monotonic()
        with self.lock:
            if self.answer is not None or now >= self.held_until:
                raise Abandoned
            self.call_deadline = now + self.job.command.timeout
            if on_begin is not None:
                on_begin()
        return self

    def __enter__(self) -> None:  # noqa: B027
        """`timed` has begun the call."""

    def __exit__(self, *exception: object) -> None:
        self.call_deadline = inf


class OnThread(Running):
    _pending: Future[Any] | None = None

    def start(self, work: Work) -> None:
        self._threads.start(lambda: complete(work()))

    async def outcome(self, awaitable: Awaitable[Any]) -> Any:
        self._pending = self._threads.run_awaitable(awaitable)
        return self._pending.result()

    def cancel_call(self) -> None:
        """A sync handler cannot be stopped. Its thread is left behind, and may start no further call."""
        if self._pending is not None:
            self._pending.cancel()


class OnLoop(Running):
    _task: asyncio.Task[None] | None = None

    def start(self, work: Work) -> None:
        def begin() -> None:
            self._task = Context().run(asyncio.create_task, work())

        # The loop may be blocked, or stop, before it gets to the job.
        self.call_deadline = monotonic() + self.job.command.timeout
        self._threads.post(begin)

    async def outcome(self, awaitable: Awaitable[Any]) -> Any:
        return await awaitable

    def cancel_call(self) -> None:
        if self._task is not None:
            with suppress(RuntimeError):  # The loop has closed.
                self._task.get_loop().call_soon_threadsafe(self._task.cancel)
