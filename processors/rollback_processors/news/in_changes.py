"""What is news in one folded event."""

import logging
from collections.abc import Iterable, Iterator

from rollback_processors.changes import Change
from rollback_processors.core import RunState, StepState
from rollback_processors.core.run.parts import Rewind
from rollback_processors.news import lines
from rollback_processors.news.lines import Line, Subject, logger
from rollback_processors.outlines import status_of_part, unplaced_children
from rollback_schemas import events
from rollback_schemas.limits import step_id
from rollback_schemas.records import Payload
from rollback_schemas.vocabulary import WHOLE_RUN, StepStatus

NEVER_NEWS: frozenset[type[Payload]] = frozenset(
    {
        events.RunStarted,
        events.RunRenewed,
        events.RunPaused,
        events.RunResumed,
        events.RunCompleted,
        events.AttemptStarted,
        events.SavepointSet,
        events.CommandIssued,
        events.CommandClaimed,
        events.UndoReported,
        events.Confirmation,
    }
)
_VERDICTS_THAT_CAN_BE_WITHDRAWN = (StepStatus.REVERSED, StepStatus.UNCHANGED)


def tell_of(changes: Iterable[Change]) -> None:
    """Once they are committed. It never raises, since its callers have receipts to give."""
    if not logger.isEnabledFor(logging.WARNING):
        return
    for change in changes:
        run, event = change.after, change.event
        if (type(event.data) in NEVER_NEWS and not run.holes) or not is_troubled(run):
            continue
        try:
            for line in lines_in(change):
                lines.tell(line, (run.agent.started_at, run.agent.owner, event.source, event.id))
        except Exception:
            logger.exception("Could not log what happened in run %r.", run.id)


def is_troubled(run: RunState) -> bool:
    return bool(run.failed or run.parts.rewinds or run.holes)


def lines_in(change: Change) -> Iterator[Line]:
    before, run = change.before, change.after
    if run.importing or before.importing:
        return
    if run.failed and not before.failed:
        yield lines.rollback_started(_subject(run))
    if len(run.parts.rewinds) > len(before.parts.rewinds):
        yield lines.rollback_started(_subject(run, run.parts.rewinds[len(run.parts.rewinds)]))
    yield from _about_steps(change)
    for rewind in _rewinds_moved_by(change):
        status = status_of_part(run, rewind)
        was = status_of_part(before, rewind) if status.settled and rewind.number in before.parts.rewinds else None
        if status.settled and status is not was:
            leaves_unplaced = any(unplaced_children(run, rewind))
            yield lines.rollback_ended(_subject(run, rewind), status, leaves_unplaced=leaves_unplaced)
    if run.failed and run.status and run.status.settled and (run.status is not before.status or not before.failed):
        yield lines.rollback_ended(_subject(run), run.status)


def _about_steps(change: Change) -> Iterator[Line]:
    run = change.after
    for before, step in change.steps():
        if before and before.status in _VERDICTS_THAT_CAN_BE_WITHDRAWN and step.status is not before.status:
            yield lines.verdict_withdrawn(*_naming(run, step), step.status)
    for what, step in change.changed_cases():
        if (case := step.case) is None:
            continue
        if what == "opened":
            yield lines.case_opened(*_naming(run, step), case.reason)
        elif what == "overdue":
            yield lines.case_overdue(*_naming(run, step), case.reason)
        elif what == "closed":
            yield lines.case_closed(*_naming(run, step), str(case.outcome), case.closed_by)


def _rewinds_moved_by(change: Change) -> Iterator[Rewind]:
    """A run can have thousands, so this passes over those that began before what has changed was there."""
    run, rewinds = change.after, change.after.parts.rewinds
    if not rewinds:
        return
    numbers = set(range(len(change.before.parts.rewinds) + 1, len(rewinds) + 1))
    moved = [
        (len(rewinds) if step.number == WHOLE_RUN else step.rewind, step.place)
        for before, step in change.steps()
        if before is None or (before.status, before.in_flight) != (step.status, step.in_flight)
    ]
    if child := run.family.children.get(getattr(change.event.data, "child", "")):
        moved.append((child.rewind, child.place))
    for number, place in moved:
        while number:
            numbers.add(number)
            number = number - 1 if number > 1 and rewinds[number - 1].until > place else None
    yield from (rewinds[number] for number in sorted(numbers))


def _naming(run: RunState, step: StepState) -> tuple[Subject, str, str]:
    rewind = None if step.rewind is None else run.parts.rewinds[step.rewind]
    return _subject(run, rewind), step_id(run.id, step.number), step.intent.action


def _subject(run: RunState, rewind: Rewind | None = None) -> Subject:
    cause, part = (run.failure or "", None) if rewind is None else (rewind.cause, rewind.part)
    parent = run.family.parent and run.family.parent.run_id
    return Subject(run.id, run.agent.app, cause, part, parent, run.agent.traceparent)
