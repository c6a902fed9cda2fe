"""Folds of single runs, kept until the run gets another event."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from rollback_ledger.server.comparison import Comparison, Order, compare, note_order
from rollback_processors.changes import Change
from rollback_processors.core import RunState, StepState
from rollback_processors.store import Queries
from rollback_processors.timeline import Entry, timeline_of
from rollback_producers.errors import UnknownRun
from rollback_schemas.limits import check_name, split_step_id

_RUNS_KEPT = 256


class History(NamedTuple):
    run: RunState
    timeline: list[Entry]
    orders: dict[int, Order]


class Histories:
    def __init__(self, queries: Queries) -> None:
        self._queries = queries
        self._folded = lru_cache(_RUNS_KEPT)(self._fold)

    def of(self, run_id: str) -> History:
        check_name(run_id, "run id")
        [(position,)] = self._queries.select("SELECT max(position) FROM events WHERE run_id = ?", run_id)
        history = None if position is None else self._folded(run_id, position)
        if history is None or history.run.phase is None:
            raise UnknownRun(f"There is no run {run_id!r}.")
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

    def _fold(self, run_id: str, last_position: int) -> History:
        run = RunState(run_id)
        orders: dict[int, Order] = {}

        def changes() -> Iterator[Change]:
            nonlocal run
            for change in self._queries.timeline(run_id):
                run = change.after
                note_order(orders, change)
                yield change

        timeline = timeline_of(changes())
        return History(run, timeline, orders)
