"""Finds the news for a thin client, which sees no events but its own. It follows rollbacks by their reports."""

import logging
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from rollback_processors.news import lines
from rollback_processors.news.lines import Line, Subject, logger
from rollback_producers.errors import LedgerUnavailable
from rollback_producers.pending import Pending
from rollback_producers.ports import Receipt
from rollback_schemas import events
from rollback_schemas import questions as q
from rollback_schemas.envelope import Event
from rollback_schemas.errors import LedgerError
from rollback_schemas.reports import Report, StepReport
from rollback_schemas.vocabulary import RunStatus, StepStatus

_SECONDS_BETWEEN_LOOKS = 0.5
_SECONDS_FOR_THE_LAST_LOOK = 2.0
_RECENTLY = timedelta(minutes=1)
_EVER = datetime.min.replace(tzinfo=UTC)

_Key = tuple[str, str | None]
"""A run's id, and for a part the id of the event that rewound it."""


@dataclass
class _Followed:
    since: datetime
    """Verdicts from before are old news."""
    cause: Pending[Receipt]
    """Until that event is in the log, the run may look as if it were done."""
    has_been_read: bool = False


class ReportNews:
    def __init__(self, ask: Callable[[q.Question[Any]], Any], *, only_own: bool) -> None:
        """The answers of `ask` must reach `note_answer`, like all others."""
        self._ask = ask
        self._only_own = only_own
        self._followed: dict[_Key, _Followed] = {}
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._keep_looking, name="rollback-ledger-news", daemon=True)
        self._thread.start()

    def note_sent(self, event: Event, receipt: Pending[Receipt]) -> None:
        """At once, since its sender may have the report before any callback on the receipt has run."""
        match event.data:
            case events.RunFailed() | events.RollbackRequested():
                self._follow((event.subject, None), _Followed(_EVER, receipt))
            case events.RewindStarted() | events.RewindRequested():
                self._follow((event.subject, event.id), _Followed(_EVER, receipt))
            case events.CommandClaimed() if not self._only_own:
                self._follow((event.subject, None), _Followed(event.time - _RECENTLY, receipt))

    def note_answer(self, question: q.Question[Any], report: Report) -> None:
        key = report.run_id, question.rewind if isinstance(question, q.ReportOfPart) else None
        if (followed := self._followed.get(key)) is None:
            return
        followed.has_been_read = True
        try:
            for line, occasion in _lines_in(report, key[1], followed.since):
                lines.tell(line, occasion)
        except Exception:
            logger.exception("Could not log what happened in run %r.", report.run_id)
        if report.status.settled and report.failure is not None:
            self._followed.pop(key, None)

    def close(self) -> None:
        self._closing.set()
        self._thread.join(_SECONDS_FOR_THE_LAST_LOOK)

    def _follow(self, key: _Key, followed: _Followed) -> None:
        if logger.isEnabledFor(logging.WARNING):
            self._followed.setdefault(key, followed)

    def _keep_looking(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._closing.wait(_SECONDS_BETWEEN_LOOKS)
            with suppress(LedgerError):  # The transport reports an outage, and the next look tries again.
                self._look()

    def _look(self) -> None:
        keys = [key for key, followed in self._followed.copy().items() if followed.cause.done()]
        whole = [run_id for run_id, rewind in keys if rewind is None]
        pages = (whole[at : at + q.RUNS_PER_QUESTION] for at in range(0, len(whole), q.RUNS_PER_QUESTION))
        at_work = {run_id for page in pages for run_id in self._ask(q.StillAtWork(q.Work.ROLLBACK, page))}
        for key in keys:
            try:
                self._look_at(key, is_at_work=key[0] in at_work)
            except LedgerUnavailable:
                raise
            except LedgerError:
                self._followed.pop(key, None)

    def _look_at(self, key: _Key, *, is_at_work: bool) -> None:
        (run_id, rewind), wants_routine = key, logger.isEnabledFor(logging.INFO)
        if (followed := self._followed.get(key)) is None:
            return
        if rewind is not None:
            self._ask(q.ReportOfPart(run_id, rewind))
        elif not is_at_work:
            if wants_routine or self._ask(q.StatusOf(run_id)) is RunStatus.NEEDS_HUMAN:
                self._ask(q.ReportOf(run_id))
            self._followed.pop(key, None)
        elif wants_routine and not followed.has_been_read:
            self._ask(q.ReportOf(run_id))


def _lines_in(report: Report, rewind: str | None, since: datetime) -> Iterator[tuple[Line, Hashable]]:
    """Each with its occasion, since a report repeats what the one before it said."""
    if report.failure is None:
        return
    traceparent = report.traceparent
    subject = Subject(report.run_id, report.app, report.failure, report.part, report.parent, traceparent)
    verdict_times = [time for step in report.steps if (time := _last_verdict_at(step)) is not None]
    if min(verdict_times, default=since) >= since:
        yield lines.rollback_started(subject), (report.started_at, rewind)
    for step in report.steps:
        if step.status is StepStatus.NEEDS_HUMAN and ((opened_at := _last_verdict_at(step)) or since) >= since:
            yield lines.case_opened(subject, step.id, step.action, str(step.reason)), (report.started_at, opened_at)
    for child in report.children:
        if child.report is not None:
            yield from _lines_in(child.report, None, since)
    if report.status.settled:
        ended = lines.rollback_ended(subject, report.status, leaves_unplaced=bool(report.unplaced))
        yield ended, (report.started_at, rewind, max(verdict_times, default=None))


def _last_verdict_at(step: StepReport) -> datetime | None:
    return next((one.time for one in reversed(step.evidence) if one.kind == "verdict"), None)
