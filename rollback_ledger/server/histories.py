"""Folds of single runs, kept so that a page that follows a run folds only its new events."""

import threading
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from rollback_ledger.server.comparison import Agreement, Comparison, Order, compare, note_order
from rollback_processors.changes import Change
from rollback_processors.core import RunState, StepState, evolve
from rollback_processors.core.run.state import NEVER
from rollback_processors.families import Tree, tree_of
from rollback_processors.mismatches import may_mismatch
from rollback_processors.storage import Queries
from rollback_processors.storage.event_rows import Row
from rollback_processors.storage.resource_steps import is_superseded, last_undone_above
from rollback_processors.timeline import timeline_of
from rollback_producers.errors import UnknownRun
from rollback_schemas.limits import check_name, split_step_id
from rollback_schemas.listings import Entry
from rollback_schemas.vocabulary import StepStatus

_EVENTS_KEPT = 20_000
"""Over all runs. Beside them, the latest run or family that is larger than this is kept whole."""


class History(NamedTuple):
    run: RunState
    timeline: list[Entry]
    orders: dict[int, Order]
    events: int = 0
    last: tuple[int, float] = (0, 0.0)
    """The position and arrival time of its latest event."""


class Histories:
    def __init__(self, queries: Queries) -> None:
        self._queries = queries
        self._lock = threading.Lock()
        self._kept: dict[str, History] = {}
        self._events_kept = 0
        self._oversized: dict[str, History] = {}

    def of(self, run_id: str) -> History:
        history = self._existing(run_id)
        self._keep({run_id: history})
        return history

    def tree(self, run_id: str) -> Tree:
        """The family is kept as one, or else a large one's runs would push each other out on every request."""
        family = {run_id: self._existing(run_id)}

        def load(child_id: str) -> RunState:
            if (history := self._up_to_date(child_id)).run.phase is not None:
                family[child_id] = history
            return history.run

        tree = tree_of(family[run_id].run, load)
        self._keep(family)
        return tree

    def of_case(self, case_id: str) -> tuple[History, StepState]:
        run_id, number = split_step_id(case_id)
        history = self.of(run_id)
        step = history.run.steps.get(number)
        if step is None or step.case is None:
            raise UnknownRun(f"There is no case {case_id!r}.")
        return history, step

    def comparison(self, history: History, step: StepState) -> Comparison:
        superseded = step.can_probe and is_superseded(self._queries, history.run.id, step)
        last_undo_time = partial(self._last_undo_time, history, step)
        return compare(step, history.orders[step.number], superseded=superseded, last_undo_time=last_undo_time)

    def mismatch(self, history: History, step: StepState) -> Comparison | None:
        """Its comparison, if that is one. For most steps this asks nothing of the store."""
        compared = self.comparison(history, step) if may_mismatch(history.run, step) else None
        return compared if compared is not None and compared.agreement is Agreement.MISMATCH else None

    def _last_undo_time(self, history: History, step: StepState) -> float:
        undone = last_undone_above(self._queries, history.run.id, step)
        if undone is None:
            return 0.0
        its = history if undone.run_id == history.run.id else self.of(undone.run_id)
        # The table can be ahead of a history, and then the undo is newer than any read in it.
        if undone.number not in its.orders or its.run.steps[undone.number].status is not StepStatus.REVERSED:
            return NEVER
        return its.orders[undone.number].status_time

    def _existing(self, run_id: str) -> History:
        history = self._up_to_date(check_name(run_id, "run id"))
        if history.run.phase is None:
            raise UnknownRun(f"There is no run {run_id!r}.")
        return history

    def _up_to_date(self, run_id: str) -> History:
        queries, kept = self._queries, self._oversized.get(run_id) or self._kept.get(run_id)
        if kept is not None and len(kept.run.holes) == len(queries.holes(run_id)):
            rows = queries.rows_of(run_id, since=kept.last[0])
            if rows and _place(rows[0]) == kept.last:  # A copy that was copied afresh has other positions.
                return _extended(kept, rows[1:], queries)
        return _extended(History(RunState(run_id), [], {}), queries.rows_of(run_id), queries)

    def _keep(self, family: dict[str, History]) -> None:
        """Those that were used longest ago make room."""
        with self._lock:
            if family.keys() <= self._oversized.keys():
                self._oversized.update(family)
            elif sum(history.events for history in family.values()) > _EVENTS_KEPT:
                self._oversized = family
            else:
                for run_id, history in family.items():
                    replaced = self._kept.pop(run_id, None)
                    self._kept[run_id] = history
                    self._events_kept += history.events - (replaced.events if replaced else 0)
            while self._events_kept > _EVENTS_KEPT:
                self._events_kept -= self._kept.pop(next(iter(self._kept))).events


def _place(row: Row) -> tuple[int, float]:
    return row[0], row[2]


def _extended(history: History, rows: list[Row], queries: Queries) -> History:
    if not rows:
        return history
    run, orders = history.run, dict(history.orders)

    # One at a time: each change holds a whole state, and a long run's would not fit in memory together.
    def changes() -> Iterator[Change]:
        nonlocal run
        for row in rows:
            event = queries.event_in(row)
            change = Change(row[0], event, run, evolve(run, event, row[2]))
            run = change.after
            note_order(orders, change)
            yield change

    timeline = history.timeline + timeline_of(changes())
    return History(run, timeline, orders, history.events + len(rows), _place(rows[-1]))
