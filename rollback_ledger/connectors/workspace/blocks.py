"""Lets a step's blocking work serve async code, on a thread that no other work can be holding."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from rollback_producers.contexts import holding
from rollback_producers.step import CURRENT_STEP, ENCLOSING_STEPS

T = TypeVar("T")


def on_a_thread(function: Callable[[], T], context: contextvars.Context) -> Future[T]:
    """Not the event loop's pool, which steps that wait for the folder could fill."""
    pool = ThreadPoolExecutor(1, "rollback-ledger-workspace")
    try:
        return pool.submit(context.run, function)
    finally:
        pool.shutdown(wait=False)


class Block:
    """A step for `with` or `async with`."""

    def __init__(self, step_for: Callable[[threading.Thread], AbstractContextManager[None]]) -> None:
        """`step_for` takes the thread that runs the block's code."""
        self._step_for = step_for

    def __enter__(self) -> None:
        self._step = self._step_for(threading.current_thread())
        self._step.__enter__()

    def __exit__(self, *error: Any) -> None:
        self._step.__exit__(*error)

    async def __aenter__(self) -> None:
        step = self._step = self._step_for(threading.current_thread())
        context = self._context = contextvars.copy_context()
        entering = on_a_thread(step.__enter__, context)

        def leave(entered: Future[None]) -> None:
            if not entered.cancelled() and entered.exception() is None:
                context.run(step.__exit__, None, None, None)

        try:
            await asyncio.wrap_future(entering)
        except asyncio.CancelledError:
            entering.add_done_callback(leave)
            raise
        self._within = ExitStack()
        self._within.enter_context(holding(ENCLOSING_STEPS, context.run(ENCLOSING_STEPS.get)))
        self._within.enter_context(holding(CURRENT_STEP, context.run(CURRENT_STEP.get)))

    async def __aexit__(self, *error: Any) -> None:
        self._within.close()
        await asyncio.shield(asyncio.wrap_future(on_a_thread(partial(self._step.__exit__, *error), self._context)))


def children_of(thread: threading.Thread) -> dict[str, str]:
    """The live processes that this thread has started, described, by their ids."""
    found = {}
    for pid in _read(f"/proc/self/task/{thread.native_id}/children").split():
        name, _, state = _read(f"/proc/{pid}/stat").partition("(")[2].rpartition(") ")
        if state[:1] not in ("", "Z", "X"):
            found[pid] = f"{name} (process {pid})"
    return found


def _read(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""
