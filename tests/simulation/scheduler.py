"""Processes and threads on a virtual clock. Blocking code runs in greenlets, one at a time, in a repeatable order."""

import asyncio
import heapq
from concurrent.futures import Future
from contextlib import nullcontext
from contextvars import Context
from itertools import count

from greenlet import getcurrent, greenlet

from rollback_producers.clock import Clock
from rollback_producers.pending import Pending
from tests.simulation.event_loop import EventLoop

EPOCH = 1_000_000.0


class Killed(BaseException):
    """Unwinds a dead process's threads. They can neither write nor wait again."""


class Scheduler:
    def __init__(self):
        self.now = EPOCH
        self._agenda = []
        self._serial = count()
        self._main = getcurrent()

    def after(self, seconds, function):
        heapq.heappush(self._agenda, (self.now + seconds, next(self._serial), function))

    def run_until(self, moment):
        while self._agenda and self._agenda[0][0] <= moment:
            self.now, _, function = heapq.heappop(self._agenda)
            function()
        self.now = moment


class Process(Clock):
    """Also its own clock, which is its machine's, and its own source of handler threads and of an event loop."""

    def __init__(self, scheduler, name, machine):
        self.scheduler, self.name, self.machine = scheduler, name, machine
        self.alive = True
        self.frozen_until = 0.0
        self.on_death = lambda: None
        self._threads = {}
        self._serial = count(1)
        self._loop = None
        self._unbegun = set()

    def now(self):
        return self.machine.wall()

    def monotonic(self):
        return self.machine.monotonic()

    def sleep(self, seconds):
        self.wait(seconds)

    async def sleep_async(self, seconds):
        self.require_alive()
        await asyncio.sleep(seconds)

    def start(self, task):
        def run():
            try:
                task()
            except Killed:
                pass
            finally:
                self._threads.pop(thread, None)

        thread = greenlet(run, self.scheduler._main)
        thread.process, thread.name = self, f"{self.name}/{next(self._serial)}"
        self._waker(thread)()

    def submit(self, function):
        future = Pending()

        def run():
            try:
                future.set_result(function())
            except Exception as error:
                future.set_exception(error)

        self.start(run)
        return future

    def while_blocking(self):
        return nullcontext()

    def post(self, callback):
        """Call it on the event loop, which starts when it is first needed."""
        self.require_alive()
        if self._loop is None:
            self._loop = EventLoop(self, Bell())
            self.start(self._loop.run_forever)
        self._loop.call_soon(callback, context=Context())

    def run_awaitable(self, awaitable):
        outcome = Outcome()

        def begin():
            self._unbegun.discard(awaitable)
            task = asyncio.ensure_future(awaitable)
            task.add_done_callback(finish)
            outcome.add_done_callback(lambda _: task.cancel())

        def finish(task):
            if task.cancelled() or outcome.cancelled():
                outcome.cancel()
            elif task.exception() is not None:
                outcome.set_exception(task.exception())
            else:
                outcome.set_result(task.result())

        self._unbegun.add(awaitable)
        self.post(begin)
        return outcome

    def wait(self, seconds=None, subscribe=None):
        """Block the calling thread until `seconds` have passed, or the function given to `subscribe` is called."""
        self.require_alive()
        wake = self._waker(getcurrent())
        if seconds is not None:
            wake(seconds)
        if subscribe is not None:
            subscribe(wake)
        # asyncio keeps one running loop for each real thread, and all greenlets share theirs.
        loop = asyncio._get_running_loop()
        asyncio._set_running_loop(None)
        try:
            self.scheduler._main.switch()
        finally:
            asyncio._set_running_loop(loop)

    def require_alive(self):
        if not self.alive:
            raise Killed

    def freeze(self, seconds):
        self.frozen_until = max(self.frozen_until, self.scheduler.now + seconds)

    def kill(self):
        self.alive = False
        self.scheduler.after(0, self.reap)
        self.on_death()

    def reap(self):
        self.alive = False
        for thread in list(self._threads):
            if thread:
                thread.throw(Killed)
        self._threads.clear()
        while self._unbegun:
            self._unbegun.pop().close()

    def _waker(self, thread):
        """A function that resumes the thread after a delay. Only the first wake-up to fall due counts."""
        ticket = self._threads[thread] = object()

        def resume():
            if not self.alive or self._threads.get(thread) is not ticket:
                return
            if self.frozen_until > self.scheduler.now:
                self.scheduler.after(self.frozen_until - self.scheduler.now + 1e-6, resume)
            else:
                self._threads[thread] = None
                thread.switch()

        return lambda seconds=0.0: self.scheduler.after(seconds, resume)


def this_process():
    return getcurrent().process


def is_on_a_loop():
    return asyncio._get_running_loop() is not None


def this_thread():
    """Or this task, on an event loop."""
    return asyncio.current_task().get_name() if is_on_a_loop() else getcurrent().name


async def pause(seconds):
    """Suspends a task, and blocks a thread."""
    if is_on_a_loop():
        await this_process().sleep_async(seconds)
    else:
        this_process().sleep(seconds)


def wait_virtually(outcome, seconds=None):
    if not outcome.done():
        this_process().wait(seconds, lambda wake: outcome.add_done_callback(lambda _: wake()))


class Outcome(Future):
    def result(self, timeout=None):
        wait_virtually(self, timeout)
        return super().result(0)


class Bell:
    """Wakes a loop early."""

    def __init__(self):
        self._wake = None

    def wait(self, seconds):
        this_process().wait(seconds, lambda wake: setattr(self, "_wake", wake))

    def ring(self, delay=0.0):
        if self._wake is not None:
            self._wake(delay)
