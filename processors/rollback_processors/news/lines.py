"""The log lines about rollbacks and cases. None holds an argument, a result, a case's detail or a note."""

import logging
from collections import OrderedDict
from collections.abc import Hashable
from typing import NamedTuple

from rollback_schemas.reports import printable
from rollback_schemas.traces import trace_id_in
from rollback_schemas.vocabulary import RunStatus

logger = logging.getLogger("rollback_ledger")

EVENT_FIELD = "ledger_event"
"""Only these lines have it."""

_LONGEST_CAUSE = 500
_LINES_REMEMBERED = 20_000

# For the whole process, since two of its ledgers may follow one log.
_told: OrderedDict[int, object] = OrderedDict()


class Subject(NamedTuple):
    """A run's rollback, or that of one part."""

    run_id: str
    app: str
    cause: str
    part: str | None = None
    parent: str | None = None
    traceparent: str | None = None

    @property
    def whose(self) -> str:
        return f"(app {self.app}{'' if self.parent is None else f', child of {self.parent!r}'})"

    def __str__(self) -> str:
        return f"{'' if self.part is None else f'{self.part} of '}run {self.run_id!r} {self.whose}"


class Line(NamedTuple):
    level: int
    event: str
    subject: Subject
    text: str
    fields: dict[str, str]


def rollback_started(subject: Subject) -> Line:
    return Line(logging.INFO, "rollback_started", subject, f"Rollback of {subject} started.", {})


def rollback_ended(subject: Subject, status: RunStatus, *, leaves_unplaced: bool = False) -> Line:
    level = logging.WARNING if status is RunStatus.NEEDS_HUMAN or leaves_unplaced else logging.INFO
    but = ", but for a child that may belong to it and still stands" * leaves_unplaced
    return Line(level, "rollback_ended", subject, f"Rollback of {subject} ended as {status}{but}.", {"status": status})


def case_opened(subject: Subject, case_id: str, action: str, reason: str) -> Line:
    text = f"Case {case_id!r} {subject.whose} opened for {action}: {reason}."
    return Line(logging.WARNING, "case_opened", subject, text, {"case_id": case_id, "action": action, "reason": reason})


def case_overdue(subject: Subject, case_id: str, action: str, reason: str) -> Line:
    text = f"Case {case_id!r} {subject.whose} for {action} is overdue: {reason}."
    fields = {"case_id": case_id, "action": action, "reason": reason}
    return Line(logging.WARNING, "case_overdue", subject, text, fields)


def case_closed(subject: Subject, case_id: str, action: str, outcome: str, by: str | None) -> Line:
    text = f"Case {case_id!r} {subject.whose} for {action} closed as {outcome}{f' by {by}' if by else ''}."
    return Line(logging.INFO, "case_closed", subject, text, {"case_id": case_id, "action": action, "status": outcome})


def verdict_withdrawn(subject: Subject, step_id: str, action: str, status: str) -> Line:
    text = f"Verdict on step {step_id!r} {subject.whose} withdrawn: {action} is now {status}."
    fields = {"step_id": step_id, "action": action, "status": status}
    return Line(logging.WARNING, "verdict_withdrawn", subject, text, fields)


def tell(line: Line, occasion: Hashable) -> None:
    """Log it, unless this process has for the same `occasion`."""
    if not logger.isEnabledFor(line.level) or not _is_new(hash((line.text, occasion))):
        return
    subject = line.subject
    cause = subject.cause if len(subject.cause) <= _LONGEST_CAUSE else f"{subject.cause[:_LONGEST_CAUSE]}…"
    fields = {
        EVENT_FIELD: line.event,
        "run_id": subject.run_id,
        "app": subject.app,
        "cause": cause,
        "part": subject.part,
        "parent_run_id": subject.parent,
        "run_trace_id": subject.traceparent and trace_id_in(subject.traceparent),
        **line.fields,
    }
    extra = {name: printable(str(value)) for name, value in fields.items() if value is not None}
    # With `extra=`, a program whose own record factory sets `app` or `run_id` would get a KeyError.
    text = printable(f"{line.text} Cause: {cause}" if cause else line.text)
    record = logger.makeRecord(logger.name, line.level, __file__, 0, "%s", (text,), None)
    vars(record).update(extra)
    logger.handle(record)


def _is_new(key: int) -> bool:
    """Without a lock, which a fork could leave held: `setdefault` is atomic."""
    mark = object()
    if _told.setdefault(key, mark) is not mark:
        return False
    if len(_told) > _LINES_REMEMBERED:
        _told.popitem(last=False)
    return True
