"""One commit of the embedded ledger: append, decide and hand out commands, in one transaction.

Whichever process holds SQLite's write lock is the processor for that turn, so there is no election.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from rollback_processors.case_queues.sqlite import SqliteCaseQueue
from rollback_processors.changes import Change
from rollback_processors.core import RunState
from rollback_processors.core.run.state import NEVER
from rollback_processors.engine import Engine, Turn
from rollback_processors.storage import Store
from rollback_processors.transports.local import LocalLog
from rollback_processors.views import command_of
from rollback_producers.clock import Clock
from rollback_producers.ports import Receipt, Taker
from rollback_schemas.commands import Command
from rollback_schemas.envelope import Event
from rollback_schemas.questions import Need
from rollback_schemas.vocabulary import CommandKind

_COMMANDS_PER_TURN = 256
FROZEN_SECONDS = 2.0
GRACE_SECONDS = 1.0


class Handout(NamedTuple):
    taker: Taker
    command: Command
    claimed_at: float | None


class Commit(NamedTuple):
    receipts: list[Receipt]
    changes: list[Change]
    handouts: list[Handout]
    """To be started now that the turn has committed."""
    resources: set[str]
    watched: dict[str, RunState] | None
    """Only if another process has written meanwhile."""


class Committer:
    def __init__(self, store: Store, clock: Clock, *, decides: bool, grace: float = GRACE_SECONDS) -> None:
        self.engine = Engine(store, clock)
        self.takers: tuple[Taker, ...] = ()
        self.backlog = False
        """Commands may be waiting in the table that a taker had no room for."""
        self.decides = decides
        self._clock = clock
        self._grace = grace
        self._was_down = True

    @property
    def next_timer(self) -> float:
        return self.engine.next_timer if self.decides else NEVER

    def note_downtime(self) -> None:
        """The process was frozen or could not write, so the next turn starts a new grace period."""
        self._was_down = True

    def commit(
        self,
        events: Sequence[tuple[Event, bytes | None]] = (),
        *,
        scan: bool = False,
        watched_runs: Callable[[], list[str]] = list,
    ) -> Commit:
        """`scan` looks for commands that were left in the table, as well as handing out new ones."""
        asked_at = self._clock.monotonic()
        with self.engine.turn() as turn:
            batch = turn.batch
            # Whoever held the lock for long kept the agents from renewing too.
            if self._was_down or self._clock.monotonic() - asked_at > FROZEN_SECONDS:
                self._was_down = False
                self.engine.grant_grace(self._grace)
            receipts = [turn.append(event, body) for event, body in events]
            if self.decides:
                turn.decide()
            else:
                turn.relay()
            handouts = self._hand_out(turn, scan or batch.changed_elsewhere) if self.takers else []
            if self.decides and handouts:
                turn.decide()  # A claim can bring a command's deadline forward.
            watched = {run_id: batch.state(run_id) for run_id in watched_runs()} if batch.changed_elsewhere else None
        return Commit(receipts, batch.changes, handouts, batch.resources, watched)

    def _hand_out(self, turn: Turn, scan: bool) -> list[Handout]:
        batch = turn.batch
        fresh = [command for change in batch.changes if change.may_issue_commands for command in change.commands()]
        if not (fresh or scan):
            return []
        self.backlog = self.backlog and not scan
        handouts: list[Handout] = []
        given: set[str] = set()
        load: dict[tuple[int, str], int] = defaultdict(int)
        claimed_at = self.engine.clock.to_monotonic(turn.now)
        for index, taker in enumerate(self.takers):

            def has_room(need: Need | Command, index: int = index, taker: Taker = taker) -> bool:
                if not taker.fits(need):
                    return False
                room = taker.room(need.action) > load[index, need.action]
                self.backlog |= not room
                return room

            waiting = self._waiting(turn, taker, has_room) if scan else ()
            for command in chain(waiting, fresh):
                if command.id not in given and command.app == taker.app and has_room(command):
                    given.add(command.id)
                    is_undo = command.kind == CommandKind.UNDO
                    if not is_undo:
                        batch.hide_command(command.run_id, command.step, command.id, turn.now + taker.lease)
                    elif turn.append(taker.claim(command)).refusal is not None:
                        continue
                    load[index, command.action] += 1
                    handouts.append(Handout(taker, command, claimed_at if is_undo else None))
        return handouts

    def _waiting(self, turn: Turn, taker: Taker, wanted: Callable[[Need], bool]) -> Iterator[Command]:
        for kind in sorted(taker.kinds):
            found = 0
            for need, command_id in turn.batch.open_commands(taker.app, kind, turn.now):
                if not wanted(need):
                    continue
                run = turn.batch.state(need.run_id)
                step = run.steps.get(need.number)
                if step is not None and step.command is not None and step.command.id == command_id:
                    yield command_of(run, step, step.command)
                found += 1
                if found == _COMMANDS_PER_TURN:
                    self.backlog = True
                    break


class EmbeddedLog(LocalLog):
    """What the logs on an embedded log share, however they come to commit."""

    def __init__(self, committer: Committer) -> None:
        super().__init__(committer.engine)
        self.case_queue = SqliteCaseQueue(self.queries)
        self._committer = committer

    def sync(self) -> None:
        """Nothing to do: every writer derives the tables in the transaction that appends."""

    def _tell_of(self, commit: Commit) -> None:
        self._announce(commit.changes, commit.watched)
        self._waiters.wake(commit.resources if commit.watched is None else None)
        self._wake_undos(commit.resources)
