"""One turn of the embedded ledger: append, fold, decide and hand out commands, in one transaction.

Whichever process holds SQLite's write lock is the processor for that turn, so there is no election. The engine has
no thread or clock of its own, which lets tests and the simulation drive it.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from rollback_processors.backend import Taker
from rollback_processors.changes import Change
from rollback_processors.core import Moment, RunState
from rollback_processors.core.state import NEVER
from rollback_processors.store import Store
from rollback_processors.store.batch import Batch
from rollback_processors.store.queries import Need
from rollback_processors.views import command_of
from rollback_producers.clock import Clock
from rollback_producers.journal import Receipt
from rollback_schemas.commands import Command
from rollback_schemas.envelope import Event
from rollback_schemas.vocabulary import CommandKind

_TIMERS_PER_TURN = 256
_COMMANDS_PER_TURN = 256
FROZEN_SECONDS = 2.0
_GRACE_SECONDS = 1.0
"""After a start or a freeze, agents renew and workers claim for this long before any deadline fires."""


class Delivery(NamedTuple):
    taker: Taker
    command: Command
    claim: Event | None


class Turn(NamedTuple):
    receipts: list[Receipt]
    changes: list[Change]
    deliveries: list[Delivery]
    """To be started now that the turn has committed."""
    watched: dict[str, RunState]


class Engine:
    def __init__(self, store: Store, clock: Clock, *, decides: bool) -> None:
        self.store = store
        self.takers: tuple[Taker, ...] = ()
        self.next_timer = 0.0 if decides else NEVER
        self.backlog = False
        """Commands may be waiting in the table that a taker had no room for."""
        self._clock = clock
        self.decides = decides
        self._deadlines_from: float | None = None

    def note_downtime(self) -> None:
        """The process was frozen or could not write, so the next turn starts a new grace period."""
        self._deadlines_from = None

    def turn(
        self,
        events: Sequence[tuple[Event, bytes | None]] = (),
        *,
        scan: bool = False,
        watched_runs: Callable[[], list[str]] = list,
    ) -> Turn:
        """`scan` looks for commands that were left in the table, as well as handing out new ones."""
        asked_at = self._clock.now()
        with self.store.transaction() as batch:
            # Read under the write lock, so that arrival times follow the log's order.
            now = self._clock.now()
            if now - asked_at > FROZEN_SECONDS:
                self.note_downtime()  # Whoever held the lock kept the agents from renewing too.
            receipts = [batch.append(event, now, body) for event, body in events]
            earliest = self._advance(batch, now) if self.decides else NEVER
            deliveries = self._hand_out(batch, now, scan or batch.changed_elsewhere)
            if self.decides:
                # A claim can bring a command's deadline forward.
                earliest = min([earliest, *(self._plan(batch, run_id, now) for run_id in list(batch.touched))])
                if batch.changed_elsewhere or self.next_timer <= now:
                    batch.flush()
                    earliest = batch.next_timer()
                else:
                    earliest = min(earliest, self.next_timer)
            watched = {run_id: batch.state(run_id) for run_id in watched_runs()} if batch.changed_elsewhere else {}
        self.next_timer = earliest
        return Turn(receipts, batch.changes, deliveries, watched)

    def _advance(self, batch: Batch, now: float) -> float:
        if self._deadlines_from is None:
            self._deadlines_from = now + _GRACE_SECONDS
        due = batch.due_runs(now, _TIMERS_PER_TURN) if batch.changed_elsewhere or self.next_timer <= now else []
        return min(
            (self._plan(batch, run_id, now) for run_id in {**batch.touched, **dict.fromkeys(due)}), default=NEVER
        )

    def _plan(self, batch: Batch, run_id: str, now: float) -> float:
        return batch.advance(run_id, Moment(now, self._deadlines_from or 0.0))

    def _hand_out(self, batch: Batch, now: float, scan: bool) -> list[Delivery]:
        if not self.takers:
            return []
        self.backlog = self.backlog and not scan
        deliveries: list[Delivery] = []
        given: set[str] = set()
        load: Counter[tuple[int, str]] = Counter()
        fresh = [command for change in batch.changes if change.after.sets.active for command in change.commands()]
        for index, taker in enumerate(self.takers):

            def has_room(need: Need | Command, index: int = index, taker: Taker = taker) -> bool:
                if not taker.fits(need):
                    return False
                room = taker.room(need.action) > load[index, need.action]
                self.backlog |= not room
                return room

            waiting = self._waiting(batch, taker, now, has_room) if scan else ()
            for command in chain(waiting, fresh):
                if command.id not in given and command.app == taker.app and has_room(command):
                    given.add(command.id)
                    claim = None if command.kind == CommandKind.PROBE else taker.claim(command)
                    if claim is None:
                        batch.hide_command(command.run_id, command.step, command.id, now + taker.lease)
                    elif batch.append(claim, now).refusal is not None:
                        continue
                    load[index, command.action] += 1
                    deliveries.append(Delivery(taker, command, claim))
        return deliveries

    def _waiting(self, batch: Batch, taker: Taker, now: float, wanted: Callable[[Need], bool]) -> Iterator[Command]:
        query = """SELECT run_id, number, kind, action, reversibility, method, site, id FROM commands
            WHERE app = ? AND kind = ? AND free_at <= ?"""
        for kind in sorted(taker.kinds):
            found = 0
            for *columns, command_id in batch.connection.execute(query, (taker.app, kind, now)):
                need = Need(*columns)
                if not wanted(need):
                    continue
                run = batch.state(need.run_id)
                step = run.steps[need.number]
                if step.command is not None and step.command.id == command_id:
                    yield command_of(run, step, step.command)
                found += 1
                if found == _COMMANDS_PER_TURN:
                    self.backlog = True
                    break
