"""Processes that share one database. Whichever writes is the processor, and decides in the same transaction."""

from rollback_processors.storage import Queries, Store
from rollback_processors.storage.database import Database
from rollback_processors.transports.embedded import Committer, EmbeddedLog
from rollback_producers.errors import LedgerUnavailable
from rollback_producers.pending import Pending
from tests.simulation.account import account_of
from tests.simulation.scheduler import Bell

_NOTICE_SECONDS = 0.05
_SCAN_SECONDS = 2.0
_FROZEN_SECONDS = 3.0


class SimulatedLog:
    url = "simulated"

    def rebuild(self):
        raise NotImplementedError

    def stop_serving(self, taker):
        raise NotImplementedError

    def close(self):
        raise NotImplementedError


class SharedFile:
    one_machine = True
    processors = 0
    has_relays_on_the_way = False

    def __init__(self, simulation):
        self.faults = simulation.faults
        self.written_at = {}
        """The true time of each position in the log."""
        self.database = Database(None)
        self.store = Store(self.database)
        self.queries = Queries(self.database)
        self.commits = 0
        self.logs = []

    def connect(self, process):
        self.logs = [*(other for other in self.logs if other.process.alive), _FileLog(self, process)]
        return self.logs[-1]

    def account(self):
        return account_of(self.queries, self.store.rebuild, self.written_at)


class _Connection:
    """One process's view of the shared database, which knows when another has written."""

    def __init__(self, log):
        self.reading, self.writing = log.database.reading, log.database.writing
        self.own_commits = 0
        self._log = log

    def data_version(self):
        return 0, self._log.commits - self.own_commits


class _FileLog(SimulatedLog, EmbeddedLog):
    def __init__(self, log, process):
        self._connection = _Connection(log)
        super().__init__(Committer(Store(self._connection), process, decides=True))
        self.process, self.bell = process, Bell()
        self._shared, self._faults = log, log.faults
        self._waiting = []
        process.start(self._loop)

    def append(self, event):
        self.process.require_alive()
        self._waiting.append((event, Pending()))
        self.bell.ring(self._faults.latency())
        return self._waiting[-1][1]

    def serve(self, taker):
        self._committer.takers += (taker,)

    def _loop(self):
        clock, scan_at = self.process, 0.0
        while True:
            asleep_at = clock.monotonic()
            self.bell.wait(0.001 if self._waiting else max(0.001, min(self._until_timer(), scan_at - asleep_at)))
            waiting, self._waiting = self._waiting, []
            if waiting or self._until_timer() <= 0:
                self._faults.at_write()
            if clock.monotonic() - asleep_at > _FROZEN_SECONDS:
                self._committer.note_downtime()
            if scan := clock.monotonic() >= scan_at:
                scan_at = clock.monotonic() + _SCAN_SECONDS
            if waiting and self._faults.strike("lost write"):
                self._committer.note_downtime()
                for _, outcome in waiting:
                    outcome.set_exception(LedgerUnavailable("The disk is full."))
            else:
                self._turn(waiting, scan)

    def _until_timer(self):
        return self._committer.next_timer - self.process.monotonic()

    def _turn(self, waiting, scan):
        turn = self._committer.commit(
            [(event, None) for event, _ in waiting], scan=scan, watched_runs=self._watched_runs
        )
        if turn.changes:
            self._shared.written_at.update((change.position, self.process.scheduler.now) for change in turn.changes)
            self._shared.commits += 1
            self._connection.own_commits += 1
            for other in self._shared.logs:
                if other is not self:
                    other.bell.ring(_NOTICE_SECONDS)
            self._faults.at_write()
        for taker, command, claimed_at in turn.handouts:
            taker.start(command, claimed_at)
        self._tell_of(turn)
        for (event, outcome), receipt in zip(waiting, turn.receipts, strict=True):
            if self._faults.strike("duplicate"):
                self.process.scheduler.after(self._faults.latency(), lambda again=event: self._send_again(again))
            if self._faults.strike("lost acknowledgement"):
                outcome.set_exception(LedgerUnavailable("The disk reported an error."))
            else:
                outcome.set_result(receipt)

    def _send_again(self, event):
        if self.process.alive:
            self.append(event)
