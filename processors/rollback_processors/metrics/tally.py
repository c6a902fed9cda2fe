"""Keeps the counts in step with one store's events."""

import json
import threading
from collections import OrderedDict, deque
from contextlib import suppress

from rollback_processors.changes import Change
from rollback_processors.core import RunState, evolve
from rollback_processors.metrics.counts import Counts, Key
from rollback_processors.storage import event_rows
from rollback_processors.storage.database import Database
from rollback_processors.storage.measures import Checkpoint, has_event_at, read_checkpoint, save_checkpoint
from rollback_processors.storage.tables import DERIVED_VERSION
from rollback_schemas.setting_aside import read_row

_VERSION = f"{DERIVED_VERSION}.2"
"""Raise the second part when the counts change their meaning. A checkpoint of another version is ignored."""
_PAGE = 500
_CACHED_RUNS = 2_000
_CHANGES_KEPT = 1_000
_EVENTS_PER_CHECKPOINT = 10_000


class Tally:
    """Safe from any thread. A checkpoint only saves time: without one, the same totals are counted from the start."""

    def __init__(self, database: Database) -> None:
        self.totals: dict[Key, float] = {}
        """Replaced after each page, so that reading it needs no lock."""
        self._database = database
        self._lock = threading.Lock()
        self._runs: OrderedDict[str, RunState] = OrderedDict()
        self._counts = Counts()
        self._offered: deque[Change] = deque(maxlen=_CHANGES_KEPT)
        self.position = self._saved_position = 0
        self._arrived_at = 0.0

    def advance(self, patience: float = -1) -> bool:
        """Count one page of new events, and return whether it was the last. `patience` bounds the wait for a turn."""
        if not self._lock.acquire(timeout=patience):
            return False
        try:
            return self._count_page()
        finally:
            self._lock.release()

    def offer(self, changes: list[Change]) -> None:
        """Count what the log has just folded, which spares folding it again. It never waits, and never raises.

        Whatever does not follow on from the count so far is left to `advance`.
        """
        self._offered.extend(changes)
        if not self._lock.acquire(blocking=False):
            return
        with suppress(Exception):  # `advance` meets the same fault, and reports it.
            while self._offered and self._offered[0].position <= self.position + 1:
                if (change := self._offered.popleft()).position > self.position:
                    self._runs.pop(change.after.id, None)
                    self._counts.add(change)
                    self.position, self._arrived_at = change.position, change.arrived_at
        self._lock.release()

    def save_if_due(self) -> None:
        with self._lock:
            if self.position - self._saved_position < _EVENTS_PER_CHECKPOINT:
                return
            checkpoint = Checkpoint(self.position, self._arrived_at, json.dumps(list(self._counts.totals.items())))
            self._saved_position = self.position
        save_checkpoint(self._database, _VERSION, checkpoint)

    def _count_page(self) -> bool:
        if not has_event_at(self._database, self.position, self._arrived_at):
            self._restore()
        with self._database.reading() as connection:
            rows = event_rows.read_after(connection, self.position, _PAGE)
        for position, run_id, arrived_at, body in rows:
            before, event = self._state(run_id), read_row(position, run_id, arrived_at, body)
            after = self._runs[run_id] = evolve(before, event, arrived_at)
            self._counts.add(Change(position, event, before, after))
            self.position, self._arrived_at = position, arrived_at
        while len(self._runs) > _CACHED_RUNS:
            self._runs.popitem(last=False)
        self.totals = dict(self._counts.totals)
        return len(rows) < _PAGE

    def _restore(self) -> None:
        saved = read_checkpoint(self._database, _VERSION)
        is_of_this_log = saved is not None and has_event_at(self._database, saved.position, saved.arrived_at)
        position, self._arrived_at, totals = saved if saved and is_of_this_log else (0, 0.0, "[]")
        self.position = self._saved_position = position
        self._counts = Counts((tuple(key), total) for key, total in json.loads(totals))
        self._runs.clear()

    def _state(self, run_id: str) -> RunState:
        if run_id in self._runs:
            self._runs.move_to_end(run_id)
            return self._runs[run_id]
        with self._database.reading() as connection:
            rows = event_rows.read_run(connection, run_id, up_to=self.position)
        state = RunState(run_id)
        for row in rows:
            state = evolve(state, read_row(*row), row[2])
        return state
