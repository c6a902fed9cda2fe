"""Reads a ledger and makes requests of it. `Ledger`, the commands and the server all go through this."""

import getpass
import logging
import sys
from collections.abc import Iterator
from time import monotonic

from rollback_producers.authors import Author
from rollback_producers.clock import Clock
from rollback_producers.errors import Refusal, UnknownRun
from rollback_producers.part_reports import once_settled
from rollback_producers.ports import Log
from rollback_producers.threads import HandlerThreads
from rollback_producers.waiting import Blocking, Waits, complete
from rollback_schemas import questions as q
from rollback_schemas.bulk import PreviewOfBulk
from rollback_schemas.cases import Case
from rollback_schemas.events import RewindRequested, RollbackRequested
from rollback_schemas.limits import MAX_SECONDS, check_name, clip
from rollback_schemas.listings import CaseFilter
from rollback_schemas.records import Payload
from rollback_schemas.reports import Report
from rollback_schemas.searches import RUNS_PER_PAGE, BuildSearchIndex, FindCaseKeys, FindRuns, RunSearch, RunSummary
from rollback_schemas.vocabulary import RunStatus

logger = logging.getLogger("rollback_ledger")

_RUNS_ON_THE_FIRST_PAGE = 50
_SECONDS_OF_INDEXING = 2.0
_SECONDS_BETWEEN_REPORTS = 10.0


def local_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "unknown"


def not_settled(run_id: str, status: RunStatus) -> str:
    """Why a wait has not ended."""
    return f"A child of run {run_id!r} has not settled" if status.settled else f"Run {run_id!r} is still {status}"


class Client:
    def __init__(self, log: Log, author: Author | None = None, *, waits_for_the_index: bool = True) -> None:
        """A server does not wait for a search index that is far behind: its caller is told to try again."""
        self._waits_for_the_index = waits_for_the_index
        self.log = log
        self.author = author or Author("rollback-ledger/client", Clock())
        self._blocking = Blocking(Clock(), HandlerThreads())

    @property
    def user(self) -> str:
        return self.log.user or local_user()

    @property
    def processor_hint(self) -> str:
        """For messages about a rollback that is not moving."""
        hint = " On Kafka a processor must be running too: `rollback-ledger doctor` tells."
        return hint if self.log.needs_a_processor else ""

    def ask(self, question: q.Question[q.Answer]) -> q.Answer:
        if self._waits_for_the_index and _begins_a_search(question):
            self._wait_for_the_index()
        return complete(self._ask(question, self._blocking))

    def report(self, run_id: str) -> Report:
        return self.ask(q.ReportOf(run_id))

    def runs(self, wanted: RunSearch, limit: int | None = None) -> Iterator[RunSummary]:
        """Newest first. Pages are fetched as they are needed, and grow, since many callers want only the first few."""
        after, size, left = None, limit or _RUNS_ON_THE_FIRST_PAGE, sys.maxsize if limit is None else limit
        while size := min(size, left, RUNS_PER_PAGE):
            page = self.ask(FindRuns(wanted, after, size))
            yield from page
            if len(page) < size:
                return
            after, size, left = page[-1].run_id, 4 * size, left - size

    def cases(self, wanted: CaseFilter, limit: int | None = None, narrowed: RunSearch | None = None) -> list[Case]:
        """Open cases come most urgent first, and then closed ones, latest first."""
        if narrowed is None or narrowed == RunSearch():
            keys = self.ask(q.CaseKeys(wanted, limit))  # An older server can answer this too.
        else:
            keys = self.ask(FindCaseKeys(wanted, narrowed, limit))
        steps = list(dict.fromkeys(key[1:] for key in keys))
        # By run, so that a long one is not folded again for every page.
        by_run = sorted(steps)
        pages = (by_run[start : start + q.CASES_PER_QUESTION] for start in range(0, len(steps), q.CASES_PER_QUESTION))
        found = {(case.run_id, case.step): case for page in pages for case in self.ask(q.CasesAt(page))}
        return [found[step] for step in steps if step in found]

    def open_cases(self, narrowed: RunSearch | None = None) -> list[Case]:
        return [case for case in self.cases(CaseFilter(), narrowed=narrowed) if case.outcome is None]

    def request(self, run_id: str, data: Payload, refused: str) -> None:
        """Append an event and make sure that it counted. `refused` opens the error's sentence if it did not."""
        self.ask(q.StatusOf(run_id))
        receipt = self.log.append(self.author.event(run_id, data)).result()
        if receipt.refusal is not None:
            raise Refusal(f"{refused}: {receipt.refusal.rstrip('.')}.")

    def rollback(self, run_id: str, *, by: str | None = None, reason: str = "") -> None:
        """Asking for a run that has already failed changes nothing."""
        if self._can_be_rolled_back(run_id):
            request = RollbackRequested(by=check_name(by or self.user, "name"), reason=clip(reason))
            self.log.append(self.author.event(run_id, request)).result()

    def rewind(self, run_id: str, to: str, *, by: str | None = None, reason: str = "") -> str:
        """Begin taking a completed run back to a savepoint. Returns the id that `part` asks for."""
        request = RewindRequested(
            to=check_name(to, "savepoint name"), by=check_name(by or self.user, "name"), reason=clip(reason)
        )
        event = self.author.event(check_name(run_id, "run id"), request)
        if refusal := self.ask(q.ObjectionToRewind(run_id, to)) or self.log.append(event).result().refusal:
            raise Refusal(f"Run {run_id!r} was not rolled back to {to!r}: {refusal}.")
        return event.id

    def part(self, run_id: str, rewind_id: str, seconds: float = 0) -> Report:
        """The report of a rewound part once it has settled, or as it stands when the time is up."""
        return complete(once_settled(self.log, self.author.clock, run_id, rewind_id, seconds, self._blocking))

    def wait(self, run_id: str, timeout: float | None) -> Report:
        return complete(self.wait_async(run_id, timeout, self._blocking))

    async def wait_async(self, run_id: str, timeout: float | None, waits: Waits) -> Report:
        seconds = MAX_SECONDS if timeout is None else timeout
        give_up_at = monotonic() + seconds
        while (report := await self._ask(q.ReportOnceSettled(run_id, seconds=seconds), waits)) is None:
            if (seconds := give_up_at - monotonic()) <= 0:
                status = await self._ask(q.StatusOf(run_id), waits)
                raise TimeoutError(f"{not_settled(run_id, status)} after {timeout:g} s.{self.processor_hint}")
        return report

    def _wait_for_the_index(self) -> None:
        """In short turns, so that no request times out, and a first build can say how far it is."""
        report_at = 0.0
        while (share := self.ask(BuildSearchIndex(_SECONDS_OF_INDEXING))) < 1:
            if monotonic() >= report_at:
                logger.warning("Building the search index: %d%% done. Later searches need not wait.", share * 100)
                report_at = monotonic() + _SECONDS_BETWEEN_REPORTS

    def _can_be_rolled_back(self, run_id: str) -> bool:
        status = self.ask(q.StatusOf(run_id))
        if status not in (RunStatus.ROLLING_BACK, RunStatus.NEEDS_HUMAN):
            return status not in (RunStatus.ROLLED_BACK, RunStatus.RESOLVED)
        # That may be the status of a part. And a child that waits for its turn goes ahead if a person says so.
        report = self.report(run_id)
        return report.failure is None or (report.parent is not None and status is RunStatus.ROLLING_BACK)

    async def _ask(self, question: q.Question[q.Answer], waits: Waits) -> q.Answer:
        if not isinstance(question, q.AboutRun | q.ReportOnceSettled):
            return await self.log.ask(question, waits)
        run_id = check_name(question.run_id, "run id")
        try:
            answer: q.Answer = await self.log.ask(question, waits)
        except UnknownRun:
            raise UnknownRun(
                f"There is no run {run_id!r} in {self.log.url}. `rollback-ledger runs` lists them."
            ) from None
        return answer


def _begins_a_search(question: object) -> bool:
    if isinstance(question, FindRuns):
        return question.after is None and question.wanted.needs_the_index
    if isinstance(question, PreviewOfBulk):
        return question.wanted.needs_the_index
    return isinstance(question, FindCaseKeys) and question.narrowed.needs_the_index
