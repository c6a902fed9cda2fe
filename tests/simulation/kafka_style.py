"""A log with no conditional append, in partitions by run id. Each process follows them into a store of its own.

Each processor sees one partition, and only proposes. Proposals travel, so they can arrive late, twice or from a zombie.
"""

from contextlib import suppress
from functools import partial
from zlib import crc32

from rollback_processors.engine import Engine
from rollback_processors.relays import relayed
from rollback_processors.storage import Queries, Store
from rollback_processors.storage.database import Database
from rollback_processors.transports.local import LocalLog
from rollback_producers.errors import LedgerUnavailable
from rollback_producers.pending import Pending
from rollback_schemas.questions import SightFor
from rollback_schemas.resources import Sight
from rollback_schemas.vocabulary import CommandKind, Obstacle
from tests.simulation.account import account_of, state_of
from tests.simulation.outbox import Outbox
from tests.simulation.scheduler import Bell
from tests.simulation.sqlite_style import SimulatedLog

_GRACE_SECONDS = 3.0
_PATIENCE_SECONDS = 0.5
_LONGEST_NAP_SECONDS = 10.0


class Topic:
    one_machine = False

    def __init__(self, simulation):
        self.faults, self.scheduler, self.random = simulation.faults, simulation.scheduler, simulation.random
        self.partitions = [[] for _ in range(self.random.choice([1, 2, 3, 3]))]
        self.processors = len(self.partitions) + self.faults.strike("zombie processor") * len(self.partitions)
        self.written_at = {}
        """The true time of each position in the store that has all partitions, in the order of landing."""
        self.followers = []
        self.relays_stuck_until = 0.0
        self.relayed = set()
        """Stands for the group's committed offsets: what a processor that takes over need not send again."""
        self._store = Store(Database(None))
        self.queries = Queries(self._store.database)

    def connect(self, process):
        return self._follow(_Follower(self, process, range(len(self.partitions))))

    def start_processor(self, number, process):
        self._follow(_Processor(self, process, [number % len(self.partitions)]))

    def partition_of(self, run_id):
        return crc32(run_id.encode()) % len(self.partitions)

    def produce(self, *events):
        """Events that are sent together are of one run, and keep their order. False if they were lost."""
        self.faults.at_write()
        if self.faults.strike("lost write"):
            return False
        for _ in range(1 + self.faults.strike("duplicate")):
            self.scheduler.after(self.faults.latency(), partial(self._land, events))
        self.faults.at_write()
        return True

    @property
    def has_relays_on_the_way(self):
        return any(each.process.alive and each.outbox.unsent for each in self.followers if isinstance(each, _Processor))

    def account(self):
        account = account_of(self.queries, self._store.rebuild, self.written_at)
        whole = state_of(self.queries)
        for follower in self.followers:
            unseen = {run: state for run, state in whole.items() if self.partition_of(run) not in follower.offsets}
            account.copies[f"the copy of {follower.process.name}"] = unseen | state_of(follower.queries)
        return account

    def _follow(self, follower):
        self.followers = [*(other for other in self.followers if other.process.alive), follower]
        return follower

    def _land(self, events):
        number = self.partition_of(events[0].subject)
        self.partitions[number] += events
        with self._store.transaction() as batch:
            for event in events:
                batch.append(event, self.scheduler.now)
        self.written_at.update((change.position, self.scheduler.now) for change in batch.changes)
        for follower in self.followers:
            if number in follower.offsets:
                follower.fetch(number)


class _Follower(SimulatedLog, LocalLog):
    def __init__(self, log, process, partitions):
        self._engine = Engine(Store(Database(None)), process, proposes=True)
        super().__init__(self._engine)
        self.process, self.bell = process, Bell()
        self._log, self._faults, self._random = log, log.faults, log.random
        self.offsets = dict.fromkeys(partitions, 0)
        self._fetched = self._ends()
        self._stalled_until = dict.fromkeys(partitions, 0.0)
        self._awaited = {}
        self._syncing = []
        self._taker = None
        self._fold()
        process.start(self._follow)

    def fetch(self, number):
        """What a partition holds now reaches this follower after a lag of its own."""
        scheduler, end = self._log.scheduler, len(self._log.partitions[number])

        def arrive():
            self._fetched[number] = max(self._fetched[number], end)
            self.bell.ring()

        if self._faults.strike("partition lag"):
            self._stalled_until[number] = scheduler.now + self._random.uniform(0.3, 4)
        scheduler.after(max(self._faults.latency(), self._stalled_until[number] - scheduler.now), arrive)

    def sync(self):
        ends = self._ends()
        self.process.sleep(self._faults.latency())
        while any(self.offsets[number] < end for number, end in ends.items()):
            self.process.wait(None, self._syncing.append)

    def catch_up(self):
        return self.process.submit(self.sync)

    def append(self, event):
        """It resolves once the event has been read back, which is how its author learns whether it counted."""
        self.process.require_alive()
        outcome = Pending()

        def send():
            read_back = Pending()
            self._awaited.setdefault((event.source, event.id), []).append(read_back)
            if self._log.produce(event) and not self._faults.strike("lost acknowledgement"):
                outcome.set_result(read_back.result())
            else:
                self.process.sleep(self._faults.latency())
                outcome.set_exception(LedgerUnavailable("The broker did not answer."))

        self.process.start(send)
        return outcome

    async def ask(self, question, waits):
        """Any probe may fall to a poller, which passes on those that need a copy."""
        if isinstance(question, SightFor):
            command = self.queries.state(question.run_id).steps[question.step].command
            if command and command.kind == CommandKind.PROBE and self._faults.strike("poller without a copy"):
                return Sight(Obstacle.NO_COPY, "No copy.")
        return await super().ask(question, waits)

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
                claimed_at = self.process.monotonic() if command.kind == CommandKind.UNDO else None
                if claimed_at is None or self._holds(self._taker.claim(command), claimed_at):
                    self._taker.start(command, claimed_at)
                return

    def _holds(self, claim, asked_at):
        counted = self.append(claim).result().refusal is None
        return counted and self.process.monotonic() - asked_at <= self._taker.lease

    def _follow(self):
        while True:
            self.bell.wait(0.001 if self.offsets != self._fetched else None)
            batch = self._fold().batch
            for change in batch.changes:
                for command in change.commands():
                    self._offer(command)
            self._announce(batch.changes)
            self._waiters.wake(batch.resources)
            self._wake_undos(batch.resources)

    def _ends(self):
        return {number: len(self._log.partitions[number]) for number in self.offsets}

    def _fold(self, decides=False):
        partitions = self._log.partitions
        events = [event for n, offset in self.offsets.items() for event in partitions[n][offset : self._fetched[n]]]
        self.offsets = dict(self._fetched)
        with self._engine.turn() as turn:
            receipts = [turn.append(event) for event in events]
            if decides:
                turn.decide()
        for event, receipt in zip(events, receipts, strict=True):
            for outcome in self._awaited.pop((event.source, event.id), ()):
                outcome.set_result(receipt)
        while self._syncing:
            self._syncing.pop(0)()
        return turn


class _Processor(_Follower):
    """A second one on a partition stands for a replaced processor that has not noticed, and goes on deciding."""

    def __init__(self, log, process, partitions):
        self.outbox = Outbox(log, process)
        super().__init__(log, process, partitions)

    def _fold(self, decides=False):
        turn = super()._fold(decides)
        for change in turn.batch.changes:
            for message in relayed(change):
                self.outbox.add(message)
        return turn

    def _follow(self):
        self._engine.grant_grace(_GRACE_SECONDS)
        while True:
            until_timer = 0 if self.offsets != self._fetched else self._engine.next_timer - self.process.monotonic()
            self.bell.wait(min(max(0.001, until_timer), _LONGEST_NAP_SECONDS))
            for decisions in self._fold(decides=True).proposals:
                self._log.produce(*decisions)
