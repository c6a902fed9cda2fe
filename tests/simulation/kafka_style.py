"""A log with no conditional append, in one partition. Each process follows it into a store of its own.

Processors only propose. Their proposals travel, so they can arrive late, twice or from a zombie.
"""

from contextlib import suppress
from functools import partial

from rollback_processors.core import Moment
from rollback_processors.store import Queries, Store
from rollback_producers.errors import LedgerUnavailable
from rollback_producers.sqlite.database import Database
from rollback_schemas.vocabulary import CommandKind
from tests.simulation.account import account_of, state_of
from tests.simulation.scheduler import Bell, Outcome
from tests.simulation.sqlite_style import SimulatedBackend

_ASK_AGAIN_SECONDS = 2.0
_GRACE_SECONDS = 3.0
_PATIENCE_SECONDS = 0.5


class KafkaLog:
    one_machine = False

    def __init__(self, simulation):
        self.faults, self.scheduler, self.random = simulation.faults, simulation.scheduler, simulation.random
        self.processors = 1 + self.faults.strike("zombie processor")
        self.topic = []
        self.replicas = []
        self._store = Store(Database(None))
        self.queries = Queries(self._store.database)

    def connect(self, process, decides=False):
        replica = (_Processor if decides else _Replica)(self, process)
        self.replicas = [*(other for other in self.replicas if other.process.alive), replica]
        return replica

    def produce(self, *events):
        """Events that are sent together keep their order. False if they were lost."""
        self.faults.at_write()
        if self.faults.strike("lost write"):
            return False
        for _ in range(1 + self.faults.strike("duplicate")):
            self.scheduler.after(self.faults.latency(), partial(self._land, events))
        self.faults.at_write()
        return True

    def account(self):
        account = account_of(self.queries, self._store.rebuild)
        for replica in self.replicas:
            account.copies[f"the replica of {replica.process.name}"] = state_of(replica.queries)
        return account

    def _land(self, events):
        self.topic += events
        with self._store.transaction() as batch:
            for event in events:
                batch.append(event, self.scheduler.now)
        for replica in self.replicas:
            replica.bell.ring(self.faults.latency())


class _Replica(SimulatedBackend):
    def __init__(self, log, process):
        super().__init__()
        self.process, self.bell = process, Bell()
        self._log, self._faults, self._random = log, log.faults, log.random
        self._store = Store(Database(None))
        self.queries = Queries(self._store.database)
        self._offset = 0
        self._awaited = {}
        self._taker = None
        self._fold()
        process.start(self._follow)

    def append(self, event):
        """It resolves once the event has been read back, which is how its author learns whether it counted."""
        self.process.require_alive()
        outcome = Outcome()

        def send():
            read_back = Outcome()
            self._awaited.setdefault((event.source, event.id), []).append(read_back)
            if self._log.produce(event) and not self._faults.strike("lost acknowledgement"):
                outcome.set_result(read_back.result())
            else:
                self.process.sleep(self._faults.latency())
                outcome.set_exception(LedgerUnavailable("The broker did not answer."))

        self.process.start(send)
        return outcome

    def serve(self, taker):
        self._taker = taker
        for run_id, number in self.queries.select("SELECT run_id, number FROM commands ORDER BY run_id, number"):
            self._offer(self.queries.open_command(run_id, number))

    def _offer(self, command):
        if self._taker is not None and self._taker.fits(command):
            self.process.start(partial(self._take, command))

    def _take(self, command):
        """Workers race for each command. Only claims keep an undo from running twice, and probes have none."""
        self.process.sleep(self._faults.latency() + self._random.choice([0, _PATIENCE_SECONDS]))
        while self.queries.select("SELECT 1 FROM commands WHERE id = ?", command.id):
            with suppress(LedgerUnavailable):
                claim = None if command.kind == CommandKind.PROBE else self._taker.claim(command)
                if claim is None or self._holds(claim):
                    self._taker.start(command, claim)
                return

    def _holds(self, claim):
        asked_at = self.process.now()
        counted = self.append(claim).result().refusal is None
        return counted and self.process.now() - asked_at <= self._taker.lease

    def _follow(self):
        while True:
            self.bell.wait(0.001 if self._offset < len(self._log.topic) else None)
            for change in self._fold():
                for command in change.commands():
                    self._offer(command)

    def _fold(self):
        events, self._offset = self._log.topic[self._offset :], len(self._log.topic)
        with self._store.transaction() as batch:
            receipts = [batch.append(event, self.process.now()) for event in events]
        for event, receipt in zip(events, receipts, strict=True):
            for outcome in self._awaited.pop((event.source, event.id), ()):
                outcome.set_result(receipt)
        return batch.changes


class _Processor(_Replica):
    """A second one stands for a replaced processor that has not noticed, and goes on deciding."""

    def _follow(self):
        clock, wake_at = self.process, 0.0
        deadlines_from = clock.now() + _GRACE_SECONDS
        while True:
            behind = self._offset < len(self._log.topic)
            self.bell.wait(0.001 if behind else min(max(0.001, wake_at - clock.now()), 60))
            changes = self._fold()
            moment, proposals = Moment(clock.now(), deadlines_from), []
            with self._store.transaction() as batch:
                for run_id in dict.fromkeys([*(c.after.id for c in changes), *batch.due_runs(moment.now, 100)]):
                    if decisions := batch.plan(run_id, moment).decisions:
                        batch.set_timer(run_id, moment.now + _ASK_AGAIN_SECONDS)
                        proposals.append(decisions)
                batch.flush()
                wake_at = batch.next_timer()
            for decisions in proposals:
                self._log.produce(*decisions)
