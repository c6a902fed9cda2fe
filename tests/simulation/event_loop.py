"""As much of an asyncio event loop as tasks, futures and timeouts need, on one thread of a simulated process."""

import asyncio
from collections import deque
from itertools import count


class EventLoop(asyncio.AbstractEventLoop):
    def __init__(self, process, bell):
        self._process, self._bell = process, bell
        self._ready = deque()
        self._tasks = {}
        self._serial = count(1)
        self._idle = False

    def run_forever(self):
        asyncio._set_running_loop(self)
        try:
            while True:
                while self._ready and self._process.alive:
                    self._run_next()
                self._idle = True
                self._bell.wait(None)
        finally:
            self._unwind()
            asyncio._set_running_loop(None)

    def time(self):
        return self._process.monotonic()

    def call_soon(self, callback, *args, context=None):
        return self._enqueue(asyncio.Handle(callback, args, self, context))

    call_soon_threadsafe = call_soon

    def call_later(self, delay, callback, *args, context=None):
        handle = asyncio.TimerHandle(self.time() + delay, callback, args, self, context)
        self._process.scheduler.after(max(0.0, delay), lambda: handle.cancelled() or self._enqueue(handle))
        return handle

    def call_at(self, when, callback, *args, context=None):
        return self.call_later(when - self.time(), callback, *args, context=context)

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coroutine, *, name=None, **options):
        task = asyncio.Task(coroutine, loop=self, name=f"{self._process.name}/task{next(self._serial)}", **options)
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop)
        return task

    def call_exception_handler(self, context):
        """An error that nobody handled is a bug, as it is on a thread."""

        def fail():
            raise context["exception"]

        if self._process.alive and isinstance(context.get("exception"), Exception):
            self._process.scheduler.after(0, fail)

    def get_debug(self):
        return False

    def is_running(self):
        return self._process.alive

    def is_closed(self):
        return False

    def _timer_handle_cancelled(self, handle):
        pass

    def _enqueue(self, handle):
        self._ready.append(handle)
        if self._idle:
            self._idle = False
            self._bell.ring()
        return handle

    def _run_next(self):
        handle = self._ready.popleft()
        if not handle.cancelled():
            handle._run()

    def _unwind(self):
        """A dead process's tasks let go of their locks now, and not whenever the garbage is collected."""
        while self._tasks or self._ready:
            for task in list(self._tasks):
                task.cancel()
            while self._ready:
                self._run_next()
