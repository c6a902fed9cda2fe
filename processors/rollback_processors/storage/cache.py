"""The runs that a writer keeps folded between its transactions."""

from collections import OrderedDict

from rollback_processors.changes import Change
from rollback_processors.core import RunState, evolve
from rollback_processors.storage import event_rows, tables
from rollback_schemas.envelope import Event
from rollback_schemas.setting_aside import read_row

_REWINDABLE_RUNS = 4
_STEPS_QUICKLY_FOLDED = 20


class Entry:
    """A run's folded state, and what is known about its row."""

    __slots__ = ("committed", "first_position", "refusals", "state", "step_rows", "timer_on_disk")

    def __init__(self, run_id: str) -> None:
        self.state = RunState(run_id)
        self.committed: RunState | None = None
        """Its state without what an open transaction has added."""
        self.first_position = 0
        self.refusals: dict[tuple[str, str], str | None] = {}
        """By source and id, which is how CloudEvents tells duplicates."""
        self.timer_on_disk: float | None = None
        self.step_rows: dict[int, tables.Row] = {}
        """Those that this process wrote last."""

    def fold(self, position: int, event: Event, arrived_at: float, state: RunState | None = None) -> Change:
        before = self.state
        self.state = state or evolve(before, event, arrived_at)
        self.first_position = self.first_position or position
        self.refusals[event.source, event.id] = self.state.refusal
        return Change(position, event, before, self.state, arrived_at)

    def fold_row(self, row: event_rows.Row) -> Change:
        return self.fold(row[0], read_row(*row), row[2])


class Cache(OrderedDict[str, Entry]):
    """Folded runs, the least recently used first."""

    def __init__(self) -> None:
        super().__init__()
        self._rewindable: dict[str, None] = {}

    def let_go_of(self, run_id: str) -> None:
        """For a finished run. The latest few long ones with savepoints stay, so that a rewind need not fold them."""
        entry = self.get(run_id)
        if entry and entry.state.parts.usable and len(entry.state.steps) > _STEPS_QUICKLY_FOLDED:
            self._rewindable[run_id] = None
            if len(self._rewindable) <= _REWINDABLE_RUNS:
                return
            del self._rewindable[run_id := next(iter(self._rewindable))]
        self.pop(run_id, None)
