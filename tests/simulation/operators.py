"""People and programs that rewind a run from outside it, or wait for its report."""

from contextlib import suppress
from functools import partial

from rollback_ledger import LedgerError
from rollback_producers.part_reports import once_settled
from rollback_producers.waiting import complete
from rollback_schemas.events import RewindRequested
from rollback_schemas.questions import ReportOnceSettled
from tests.simulation.history import NO_OPEN_CASE, NOT_UNDONE, REFUSED, UNDONE, Part

_WORDS = {"rolled_back": UNDONE, "completed": NO_OPEN_CASE, "resolved": NO_OPEN_CASE}
_SECONDS_PER_ASK = 10
_ASKS = 4


class Operators:
    def __init__(self, simulation):
        self._random, self._faults, self._scheduler = simulation.random, simulation.faults, simulation.scheduler
        self._truth, self._on_a_host = simulation.world.truth, simulation.on_a_host

    def rewind(self, host, run_id, savepoints):
        """To any of them, and then perhaps to another, which may lie further back or be gone."""
        name = self._random.choice(list(savepoints))
        part = Part(run_id, self._scheduler.now, savepoint=savepoints[name])
        self._truth.parts.append(part)
        event = host.author.event(run_id, RewindRequested(to=name, by="a person"))
        with suppress(LedgerError):
            told = REFUSED
            if host.log.append(event).result().refusal is None:
                seconds, waits = self._random.choice([0, 5, 60]), host.session.blocking
                report = complete(once_settled(host.log, host.process, run_id, event.id, seconds, waits))
                told = UNDONE if report.status == "rolled_back" else NOT_UNDONE
            part.told, part.told_at = told, self._scheduler.now
            self._faults.note(f"operator's rewind {told}")
        if self._random.random() < 0.5:
            self._on_a_host(self._random.uniform(0, 5), partial(self.rewind, run_id=run_id, savepoints=savepoints))

    def wait_for(self, host, run_id):
        with suppress(LedgerError):
            for _ in range(_ASKS):
                asked_at, question = self._scheduler.now, ReportOnceSettled(run_id, seconds=_SECONDS_PER_ASK)
                if (report := complete(host.log.ask(question, host.session.blocking))) is not None:
                    told = _WORDS.get(report.status, NOT_UNDONE)
                    self._truth.reports.append(Part(run_id, asked_at, told=told, told_at=self._scheduler.now))
                    return
