"""Sets a savepoint for a checkpoint, just before the first step or child run that follows from it."""

import threading
from contextlib import AbstractContextManager, suppress
from contextvars import Context, ContextVar

from langchain_core.runnables import ensure_config
from langgraph.checkpoint.base.id import uuid6

from rollback_producers.contexts import holding
from rollback_producers.errors import Refusal
from rollback_producers.run import Run
from rollback_producers.waiting import Waits
from rollback_schemas.reports import Report, SavepointReport

_PREFIX = "checkpoint:"
_IS_MARKING: ContextVar[bool] = ContextVar("rollback_ledger_marks_checkpoints", default=False)
_ATTACHING = threading.Lock()


def marks_in(report: Report) -> list[tuple[str, SavepointReport]]:
    """Each with its checkpoint's id. LangGraph's ids sort by time."""
    return [(one.name.split(":")[1], one) for one in report.savepoints if one.name.startswith(_PREFIX)]


def marking_checkpoints(run: Run) -> AbstractContextManager[None]:
    with _ATTACHING:
        # On the run and not the tool node, since a node or a tool can call declared actions itself.
        run.before_work = run.before_work or _Marks(run).set_if_due
    return holding(_IS_MARKING, True)


class _Marks:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._lock = threading.Lock()

    async def set_if_due(self, waits: Waits) -> None:
        if (name := self._name_due()) is not None:
            await waits.call(self._set, name, None)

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
