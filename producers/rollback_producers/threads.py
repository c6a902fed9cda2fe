"""Threads for the user's handlers, which may hang."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from contextvars import Context
from queue import Empty, SimpleQueue
from typing import Any

from rollback_producers import tracing
from rollback_producers.pending import Pending, mailbox_of

_IDLE_SECONDS = 10.0


class HandlerThreads:
    """Unlike `ThreadPoolExecutor`, a hung call here holds up neither later calls nor the interpreter's exit."""

    def __init__(self, app_loop: asyncio.AbstractEventLoop | None = None) -> None:
        self._app_loop = app_loop
        """Async handlers run here if set, since their clients are often bound to the app's loop."""
        self._app_loop_is_blocked = False
        self._own_loop: asyncio.AbstractEventLoop | None = None
        self._lock = threading.Lock()
        self._idle: list[SimpleQueue[Callable[[], None] | None]] = []
        self._closed = False

    def start(self, task: Callable[[], None]) -> None:
        with self._lock:
            if self._idle:
                self._idle.pop().put(task)
                return
        threading.Thread(target=self._serve, args=(task,), name="rollback-ledger-handler", daemon=True).start()

    def submit(self, function: Callable[[], Any]) -> Pending[Any]:
        pending: Pending[Any] = Pending()
        function = tracing.carrying(function)

        def run() -> None:
            try:
                pending.set_result(function())
            except BaseException as error:
                pending.set_exception(error)

        self.start(run)
        return pending

    def run_awaitable(self, awaitable: Awaitable[Any]) -> Future[Any]:
        within_span = tracing.carried()

        async def run() -> Any:
            with within_span():
                return await awaitable

        # An empty context, so that a handler is never mistaken for part of some agent's run.
        return Context().run(asyncio.run_coroutine_threadsafe, run(), self._loop())

    def post(self, callback: Callable[[], object]) -> None:
        """Call it on the loop where async handlers run."""
        mailbox_of(self._loop()).post(callback)

    @contextmanager
    def while_blocking(self) -> Iterator[None]:
        """If that blocks the app's loop, async handlers run on a loop of their own meanwhile."""
        if self._app_loop is None or self._app_loop is not running_loop():
            yield
            return
        self._app_loop_is_blocked = True
        try:
            yield
        finally:
            self._app_loop_is_blocked = False

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._idle:
                self._idle.pop().put(None)
            if self._own_loop is not None:
                self._own_loop.call_soon_threadsafe(self._own_loop.stop)
                self._own_loop = None

    def _serve(self, task: Callable[[], None] | None) -> None:
        inbox: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        while task is not None:
            Context().run(task)
            with self._lock:
                if self._closed:
                    return
                self._idle.append(inbox)
            try:
                task = inbox.get(timeout=_IDLE_SECONDS)
            except Empty:
                with self._lock:
                    if inbox in self._idle:
                        self._idle.remove(inbox)
                        return
                task = inbox.get()

    def _loop(self) -> asyncio.AbstractEventLoop:
        # A sync action that was called on the app's loop is blocking it.
        app_loop = None if self._app_loop_is_blocked else self._app_loop
        if app_loop is not None and app_loop.is_running() and app_loop is not running_loop():
            return app_loop
        with self._lock:
            if self._own_loop is None:
                self._own_loop = asyncio.new_event_loop()
                name = "rollback-ledger-async"
                threading.Thread(target=_run_until_stopped, args=(self._own_loop,), name=name, daemon=True).start()
            return self._own_loop


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def _run_until_stopped(loop: asyncio.AbstractEventLoop) -> None:
    with closing(loop):
        while True:
            # One handler's sys.exit must not stop the loop that all the others need.
            with suppress(SystemExit, KeyboardInterrupt):
                loop.run_forever()
                break
        # A job that is cancelled lets go of its step's lock.
        if unfinished := asyncio.all_tasks(loop):
            for task in unfinished:
                task.cancel()
            loop.run_until_complete(asyncio.wait(unfinished))
