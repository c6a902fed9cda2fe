"""Sets a savepoint for a checkpoint, just before the first step or child run that follows from it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar
from functools import wraps
from inspect import iscoroutinefunction
from typing import Any

from langchain_core.runnables import ensure_config
from langgraph.checkpoint.base.id import uuid6

from rollback_producers.errors import Refusal
from rollback_producers.run import Run
from rollback_producers.session import Session
from rollback_schemas.reports import Report, SavepointReport

_PREFIX = "checkpoint:"
_WAYS_TO_A_STEP = ("perform", "perform_async", "defer_action", "after_the_fact")
_IS_MARKING: ContextVar[bool] = ContextVar("rollback_ledger_marks_checkpoints", default=False)
_ATTACHING = threading.Lock()


def marks_in(report: Report) -> list[tuple[str, SavepointReport]]:
    """Each with its checkpoint's id. LangGraph's ids sort by time."""
    return [(one.name.split(":")[1], one) for one in report.savepoints if one.name.startswith(_PREFIX)]


@contextmanager
def marking_checkpoints(run: Run, session: Session) -> Iterator[None]:
    with _ATTACHING:
        if _WAYS_TO_A_STEP[0] not in vars(run):
            _Marks(run, session).attach()
    token = _IS_MARKING.set(True)
    try:
        yield
    finally:
        with suppress(ValueError):  # The block was left from another context, as an async generator can be.
            _IS_MARKING.reset(token)


class _Marks:
    def __init__(self, run: Run, session: Session) -> None:
        self._run = run
        self._session = session
        self._lock = threading.Lock()

    def attach(self) -> None:
        """To the run and not the tool node, since a node or a tool can call declared actions itself."""
        for holder, name in [*((self._run, way) for way in _WAYS_TO_A_STEP), (self._run.parts, "handle_here")]:
            setattr(holder, name, self._marking_first(getattr(holder, name)))

    def _marking_first(self, method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def marking(*args: Any, **kwargs: Any) -> Any:
            if (name := self._name_due()) is not None:
                self._set(name)
            return method(*args, **kwargs)

        @wraps(method)
        async def marking_async(*args: Any, **kwargs: Any) -> Any:
            if (name := self._name_due()) is not None:
                await self._session.suspending.call(self._set, name, None)
            return await method(*args, **kwargs)

        return marking_async if iscoroutinefunction(method) else marking

    def _name_due(self) -> str | None:
        if not _IS_MARKING.get():
            return None
        checkpoint = ensure_config()["configurable"].get("checkpoint_map", {}).get("") or uuid6()
        # A rewind may have gone back past the checkpoint's savepoint, whose name cannot be used again.
        rewinds = self._run.parts.rewinds
        name = f"{_PREFIX}{checkpoint}" + (f":{rewinds}" if rewinds else "")
        return None if self._run.parts.has_savepoint(name) else name

    def _set(self, name: str) -> None:
        # If the run is lost, the step says so in better words.
        with self._lock, suppress(Refusal):
            if not self._run.parts.has_savepoint(name):
                # In no attempt, or else one task's failure would take the savepoint from the others.
                Context().run(self._run.savepoint, name)
