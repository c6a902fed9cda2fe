"""Fold, decide, store: the one loop behind both logs. It has no thread, so tests and the simulation can drive it.

The logs differ only in how a decision gets into them. Where the store is the log, it is appended in the same
transaction. Elsewhere it is proposed, and takes effect when it is read back like any other event.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from rollback_processors.core import Moment
from rollback_processors.core.run.state import NEVER
from rollback_processors.relays import may_relay, relayed
from rollback_processors.storage import Store
from rollback_processors.storage.batch import Batch
from rollback_processors.storage.clock import SteadyClock
from rollback_producers.clock import Clock
from rollback_producers.ports import Receipt
from rollback_schemas.envelope import Event

_TIMERS_PER_TURN = 256
_SECONDS_UNTIL_PROPOSED_AGAIN = 2.0


class Engine:
    """Its own times are on the machine's monotonic clock. Those within a turn are on the store's steady one."""

    def __init__(self, store: Store, clock: Clock, *, proposes: bool = False) -> None:
        self.store = store
        self.clock = SteadyClock(clock)
        self.proposes = proposes
        self.proposed: dict[str, tuple[str, float]] = {}
        """For each run with decisions in flight: the id of the last, and when to give up on them."""
        self.deadlines_from = -NEVER
        self._next_timer = -NEVER

    @property
    def next_timer(self) -> float:
        """When a turn will next have something to decide."""
        return -NEVER if self.clock.wall_has_stepped() else self._next_timer

    def grant_grace(self, seconds: float) -> None:
        """After a gap in deciding, let agents renew and workers claim before any deadline fires."""
        self.deadlines_from = max(self.deadlines_from, self.clock.machine.monotonic() + seconds)

    @contextmanager
    def turn(self) -> Iterator["Turn"]:
        """One transaction."""
        with self.store.transaction() as batch:
            if batch.changed_elsewhere:
                self.clock.follow(batch.connection)
            # Under the write lock, so that arrival times follow the log's order.
            turn = Turn(self, batch)
            yield turn
            next_timer = turn.next_timer(self._next_timer)
        self._next_timer = next_timer


class Turn:
    def __init__(self, engine: Engine, batch: Batch) -> None:
        self.batch = batch
        self.now = engine.clock.now()
        self.proposals: list[tuple[Event, ...]] = []
        """To be sent once the turn has committed. Each run's must keep their order."""
        self._engine = engine
        self._earliest_timer = NEVER
        self._relayed = 0
        self._has_decided = self._has_read_timers = False

    def append(self, event: Event, body: bytes | None = None) -> Receipt:
        proposed = self._engine.proposed
        if proposed and proposed.get(event.subject, ("",))[0] == event.id:
            del proposed[event.subject]
        return self.batch.append(event, self.now, body)

    def decide(self) -> None:
        """For the runs that have had an event since the last call, and those whose timer is due."""
        engine, batch = self._engine, self.batch
        due = () if self._has_decided else self._due_runs()
        self._has_decided = True
        if not (due or batch.touched):
            return
        clock = engine.clock
        moment = Moment(self.now, engine.deadlines_from - clock.to_monotonic(0.0), clock.wall_lead())
        run_ids = {**batch.touched, **dict.fromkeys(due)}
        while run_ids:
            for run_id in run_ids:
                wake_at = self._propose(run_id, moment) if engine.proposes else batch.advance(run_id, moment)
                self._earliest_timer = min(self._earliest_timer, wake_at)
            run_ids = {} if engine.proposes else self.relay()

    def relay(self) -> dict[str, None]:
        """Where the store is the log, pass on what runs have to tell each other. Returns those that were told."""
        batch, told = self.batch, dict[str, None]()
        while self._relayed < len(batch.changes):
            change, self._relayed = batch.changes[self._relayed], self._relayed + 1
            for event in relayed(change) if may_relay(change.after) else ():
                if batch.state(event.subject).phase is not None:
                    self.append(event)
                    told[event.subject] = None
        return told

    def next_timer(self, before: float) -> float:
        if self._has_read_timers:
            self.batch.flush()
            return self._engine.clock.to_monotonic(self.batch.next_timer())
        if not self._has_decided:
            return -NEVER if self.batch.touched or self.batch.changed_elsewhere else before
        return min(before, self._engine.clock.to_monotonic(self._earliest_timer))

    def _due_runs(self) -> list[str]:
        engine, batch = self._engine, self.batch
        if not batch.changed_elsewhere and engine.next_timer > engine.clock.machine.monotonic():
            return []
        self._has_read_timers = True
        if engine.clock.wall_has_stepped():
            # Pauses, runs' timeouts and cases are due at wall times, which now lie elsewhere on the steady clock.
            engine.clock.accept_wall_step(batch.connection)
            batch.bring_timers_forward(self.now)
        return batch.due_runs(self.now, _TIMERS_PER_TURN)

    def _propose(self, run_id: str, moment: Moment) -> float:
        proposed = self._engine.proposed
        _, give_up_at = proposed.get(run_id, ("", -NEVER))
        if self.now >= give_up_at:
            proposed.pop(run_id, None)
            plan = self.batch.plan(run_id, moment)
            if not plan.decisions:
                return plan.wake_at
            give_up_at = self.now + _SECONDS_UNTIL_PROPOSED_AGAIN
            proposed[run_id] = (plan.decisions[-1].id, give_up_at)
            self.proposals.append(plan.decisions)
        self.batch.set_timer(run_id, give_up_at)
        return give_up_at
