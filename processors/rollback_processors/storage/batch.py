"""Appends events and keeps the derived tables in step with them, within one transaction."""

import logging
import sqlite3
from collections.abc import Iterable, Iterator

from rollback_processors.changes import Change
from rollback_processors.core import Moment, Plan, RunState, decide
from rollback_processors.core.run.kin import owes_a_notice
from rollback_processors.core.run.state import NEVER
from rollback_processors.storage import event_rows, tables
from rollback_processors.storage.cache import Cache, Entry
from rollback_producers.ports import Receipt
from rollback_schemas.envelope import Event
from rollback_schemas.packing import pack
from rollback_schemas.questions import Need
from rollback_schemas.reports import printable

logger = logging.getLogger("rollback_ledger")

_CACHED_RUNS = 2_000
_REPLAY_BATCH = 2_000
_SECONDS_AFTER_A_BUG = 60.0


class Batch:
    """One transaction's worth of events."""

    def __init__(self, connection: sqlite3.Connection, cache: Cache, position: int) -> None:
        self.connection = connection
        self.position = position
        self.changes: list[Change] = []
        self.touched: dict[str, None] = {}
        """Runs that got an event since they were last planned, in order."""
        self.resources: set[str] = set()
        """Those on which a step has moved on."""
        self.has_moved_a_waiting_undo = False
        self.changed_elsewhere = False
        self.edited: set[str] = set()
        """Runs with a row that someone has changed by hand."""
        self.stale: set[str] = set()
        """Runs with an unreadable row that the derived tables do not know of."""
        self._cache = cache
        self._rows: list[event_rows.Row] = []
        self._unflushed: dict[str, tuple[RunState, set[int]]] = {}
        self._timers: dict[str, float] = {}
        self._feed: list[tables.Row] = []
        self._holes: list[tables.Row] = []
        self._hidden: dict[str, float] = {}
        self._finished: list[str] = []
        self._flushed: list[Entry] = []

    def state(self, run_id: str) -> RunState:
        return self._entry(run_id).state

    def append(self, event: Event, arrived_at: float, body: bytes | None = None) -> Receipt:
        """Add an event to the log and fold it. A duplicate is not added, and gets its first receipt's answer."""
        entry = self._entry(event.subject)
        key = (event.source, event.id)
        if key in entry.refusals:
            return Receipt(entry.refusals[key], entry.state.status, duplicate=True)
        self._add(entry, event, arrived_at, body, None)
        return Receipt(entry.state.refusal, entry.state.status)

    def plan(self, run_id: str, moment: Moment) -> Plan:
        """Ask the core what is due, and set the run's timer for what is not due yet."""
        try:
            plan = decide(self.state(run_id), moment)
        except Exception:
            # One run's bug must not stop all the others.
            logger.exception("Could not decide for run %r. It is left as it is, and will be tried again.", run_id)
            plan = Plan((), (), moment.now + _SECONDS_AFTER_A_BUG)
        self.set_timer(run_id, plan.wake_at)
        return plan

    def advance(self, run_id: str, moment: Moment) -> float:
        """Plan and append at once, which is possible only where this database is the log. Returns the timer."""
        plan = self.plan(run_id, moment)
        if plan.decisions:
            entry = self._cache[run_id]
            for decision, state in zip(plan.decisions, plan.states, strict=True):
                self._add(entry, decision, moment.now, None, state)
            self.set_timer(run_id, plan.wake_at)
        return plan.wake_at

    def set_timer(self, run_id: str, wake_at: float) -> None:
        self.touched.pop(run_id, None)
        self._timers[run_id] = wake_at
        if run_id not in self._unflushed:
            self._unflushed[run_id] = (self.state(run_id), set())

    def due_runs(self, now: float, limit: int) -> list[str]:
        query = """SELECT run_id, wake_at FROM runs WHERE wake_at <= ?1
            UNION ALL SELECT run_id, wake_at FROM bulks WHERE wake_at <= ?1 ORDER BY wake_at LIMIT ?2"""
        due = [run_id for run_id, _ in self.connection.execute(query, (now, limit))]
        for run_id in due:
            self._entry(run_id).timer_on_disk = None
        return due

    def next_timer(self) -> float:
        """The earliest timer on disk. Flush first."""
        query = """SELECT min(wake_at) FROM runs WHERE wake_at IS NOT NULL
            UNION ALL SELECT min(wake_at) FROM bulks WHERE wake_at IS NOT NULL"""
        return min((float(timer) for (timer,) in self.connection.execute(query) if timer is not None), default=NEVER)

    def bring_timers_forward(self, now: float) -> None:
        """Have every waiting run planned again."""
        self.connection.execute("UPDATE runs SET wake_at = ?1 WHERE wake_at > ?1", (now,))
        for entry in self._cache.values():
            entry.timer_on_disk = None

    def open_commands(self, app: str, kind: str, now: float) -> Iterator[tuple[Need, str]]:
        """Those that nobody has taken, each with its id."""
        query = """SELECT run_id, number, kind, action, reversibility, method, site, id FROM commands
            WHERE app = ? AND kind = ? AND free_at <= ?"""
        for *columns, command_id in self.connection.execute(query, (app, kind, now)):
            yield Need(*columns), command_id

    def hide_command(self, run_id: str, number: int, command_id: str, until: float) -> None:
        """Keep other pollers from taking a probe command that one already has."""
        self._hidden[command_id] = until
        self._unflushed.setdefault(run_id, (self.state(run_id), set()))[1].add(number)

    def catch_up(self) -> None:
        """Take in what other processes wrote. Each derived its rows in the same transaction."""
        self.changed_elsewhere = True
        end = event_rows.last_position(self.connection)
        if not 0 <= end - self.position <= _REPLAY_BATCH:
            self._cache.clear()
        if self._cache:
            for row in event_rows.read_after(self.connection, self.position, _REPLAY_BATCH):
                if row[1] in self._cache:
                    self._fold_stored(self._cache[row[1]], row)
                    self._cache[row[1]].step_rows.clear()
            for entry in self._cache.values():
                entry.timer_on_disk = None
        self.position = end
        query = "SELECT run_id, count(*) FROM holes GROUP BY run_id UNION SELECT run_id, NULL FROM edited_runs"
        for run_id, holes in self.connection.execute(query).fetchall():
            if holes is None:
                self.edited.add(run_id)
            elif run_id in self._cache and len(self._cache[run_id].state.holes) != holes:
                del self._cache[run_id]  # It was folded while the row could still be read.

    def derive_again(self, run_ids: Iterable[str]) -> None:
        """For runs whose rows have changed since they were derived. Only before anything is appended."""
        self.changed_elsewhere = True
        for run_id in run_ids:
            tables.delete_run(self.connection, run_id)
            entry = self._cache[run_id] = Entry(run_id)
            for row in event_rows.read_run(self.connection, run_id):
                self._note(entry.fold_row(row))
                self.changes.clear()
            self.flush()

    def derive_all(self) -> None:
        """Fill empty tables from the whole log."""
        while rows := event_rows.read_after(self.connection, self.position, _REPLAY_BATCH):
            for row in rows:
                self._note(self._entry(row[1]).fold_row(row))
                self.position = row[0]
            self.flush()
            self.changes.clear()
            self.touched.clear()
            self.resources.clear()
            self.trim_cache()

    def flush(self) -> None:
        """Write what the events so far imply. Rows that would not change are left alone."""
        if not self._unflushed:
            return
        writes = tables.Writes(feed=self._feed, holes=self._holes)
        for run_id, (stored, numbers) in self._unflushed.items():
            entry = self._cache[run_id]
            run = entry.state
            self._flushed.append(entry)
            if run.bulk is not None:
                writes.put_bulk(stored, run, self._timers.get(run_id))
            if run.phase is None:
                continue
            status = run.status
            has_moved_on = run is not stored and status is not stored.status
            if run is not stored or run_id in self._timers:
                timer = self._timers[run_id] if run_id in self._timers else _timer_before_planning(run)
                if has_moved_on or tables.has_other_facts(stored, run) or not _covers(entry.timer_on_disk, timer):
                    entry.timer_on_disk = timer
                    writes.put_run(entry.first_position, run, timer)
            if has_moved_on and status and status.settled and not run.sets.active:
                self._finished.append(run_id)
            for number in numbers:
                writes.put_step(stored, run, number, entry.step_rows, self._hidden)
        event_rows.append(self.connection, self._rows)
        writes.execute(self.connection)
        self.resources |= writes.resources
        self.has_moved_a_waiting_undo |= writes.has_moved_a_waiting_undo
        for buffer in (self._rows, self._unflushed, self._timers, self._feed, self._holes, self._hidden):
            buffer.clear()

    def trim_cache(self) -> None:
        """Only after the commit, since an evicted run is read back from the log."""
        while self._flushed:
            entry = self._flushed.pop()
            entry.committed = entry.state
        # Holding on to finished runs costs more in garbage collection than folding the odd one again.
        while self._finished:
            self._cache.let_go_of(self._finished.pop())
        while len(self._cache) > _CACHED_RUNS:
            self._cache.popitem(last=False)

    def _add(self, entry: Entry, event: Event, arrived_at: float, body: bytes | None, state: RunState | None) -> None:
        self.position += 1
        self._rows.append((self.position, event.subject, arrived_at, body or pack(event)))
        self._note(entry.fold(self.position, event, arrived_at, state))

    def _note(self, change: Change) -> None:
        run = change.after
        self.changes.append(change)
        self.touched[run.id] = None
        self._timers.pop(run.id, None)
        if run.id not in self._unflushed:
            self._unflushed[run.id] = (change.before, set())
        self._unflushed[run.id][1].update(run.touched)
        if run.holes is not change.before.holes:
            account = run.holes[-1].data.account
            logger.warning("Run %r needs a person. Set aside as unreadable: %s", run.id, printable(account))
            self._holes.append((change.position, run.id, account))
        for number in run.touched:
            if run.steps[number].case is not None:
                self._feed += [(change.position, step.number, run.id, name) for name, step in change.changed_cases()]
                break

    def _entry(self, run_id: str) -> Entry:
        entry = self._cache.get(run_id)
        if entry is not None:
            self._cache.move_to_end(run_id)
            return entry
        entry = self._cache[run_id] = Entry(run_id)
        for row in event_rows.read_run(self.connection, run_id, up_to=self.position):
            self._fold_stored(entry, row)
        return entry

    def _fold_stored(self, entry: Entry, row: event_rows.Row) -> None:
        change = entry.fold_row(row)
        if entry.committed is None or entry.committed is change.before:
            entry.committed = change.after
        if change.after.holes is not change.before.holes and tables.lacks_hole(self.connection, change.position):
            self.stale.add(change.after.id)


def _covers(on_disk: float | None, wanted: float) -> bool:
    """A timer that fires early does no harm, so a later one is not worth a write."""
    return on_disk is not None and (on_disk == wanted or on_disk < wanted < NEVER)


def _timer_before_planning(run: RunState) -> float:
    """Due at once, for whichever processor comes by, unless nothing can be due."""
    sets = run.sets
    waiting = (
        sets.active or sets.in_flight or sets.not_yet_overdue or sets.blocked or not (run.status and run.status.settled)
    )
    return 0.0 if waiting or owes_a_notice(run) else NEVER
