"""Folds of single runs, kept until the run gets another event."""

import threading
from collections.abc import Iterator
from typing import NamedTuple

from rollback_ledger.server.comparison import Comparison, Order, compare, note_order
from rollback_processors.changes import Change
from rollback_processors.core import RunState, StepState
from rollback_processors.store import Queries
from rollback_processors.timeline import Entry, timeline_of
from rollback_producers.errors import UnknownRun
from rollback_schemas.limits import check_name, split_step_id

_EVENTS_KEPT = 20_000
"""Over all runs. The latest run is kept whatever its length."""


class History(NamedTuple):
    run: RunState
    timeline: list[Entry]
    orders: dict[int, Order]
    last_position: int
    events: int


class Histories:
    def __init__(self, queries: Queries) -> None:
        self._queries = queries
        self._lock = threading.Lock()
        self._kept: dict[str, History] = {}
        self._events_kept = 0

    def of(self, run_id: str) -> History:
        check_name(run_id, "run id")
        [(position,)] = self._queries.select("SELECT max(position) FROM events WHERE run_id = ?", run_id)
        history = self._kept.get(run_id)
        if history is None or history.last_position != position:
            history = self._fold(run_id)
        if history.run.phase is None:
            raise UnknownRun(f"There is no run {run_id!r}.")
        self._keep(history)
        return history

    def of_case(self, case_id: str) -> tuple[History, StepState]:
        run_id, number = split_step_id(case_id)
        history = self.of(run_id)
        step = history.run.steps.get(number)
        if step is None or step.case is None:
            raise UnknownRun(f"There is no case {case_id!r}.")
        return history, step

    def comparison(self, history: History, step: StepState) -> Comparison:
        superseded = step.can_probe and self._superseded(history.run, step)
        return compare(step, history.orders[step.number], superseded=superseded)

    def _superseded(self, run: RunState, step: StepState) -> bool:
        """A later step that was itself undone has left the resource as it found it."""
        query = """SELECT 1 FROM steps WHERE resource = ? AND turn >= ? AND (turn > ?2 OR run_id != ? OR number > ?)
            AND status NOT IN ('deferred', 'not_applied', 'reversed') LIMIT 1"""
        return bool(self._queries.select(query, step.intent.resource, step.intent.turn, run.id, step.number))

    def _fold(self, run_id: str) -> History:
        run, position, events = RunState(run_id), 0, 0
        orders: dict[int, Order] = {}

        # One at a time: each change holds a whole state, and a long run's would not fit in memory together.
        def changes() -> Iterator[Change]:
            nonlocal run, position, events
            for change in self._queries.timeline(run_id):
                run, position, events = change.after, change.position, events + 1
                note_order(orders, change)
                yield change

        timeline = timeline_of(changes())
        return History(run, timeline, orders, position, events)

    def _keep(self, history: History) -> None:
        """Those that were used longest ago make room."""
        with self._lock:
            replaced = self._kept.pop(history.run.id, None)
            self._kept[history.run.id] = history
            self._events_kept += history.events - (replaced.events if replaced else 0)
            while self._events_kept > _EVENTS_KEPT and len(self._kept) > 1:
                self._events_kept -= self._kept.pop(next(iter(self._kept))).events
