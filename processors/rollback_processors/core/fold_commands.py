"""How commands and their answers move a step's rollback along (rules 5 to 9)."""

from rollback_processors.core.fold_cases import revise
from rollback_processors.core.state import OpenCommand, Progress, Refused, RunState, StepState, replace
from rollback_schemas import events
from rollback_schemas.envelope import Event
from rollback_schemas.events.workers import Answer
from rollback_schemas.vocabulary import (
    UNKNOWN,
    CommandKind,
    Method,
    Purpose,
    Reversibility,
    Seen,
    StepStatus,
    UndoOutcome,
    known,
)

_CALLED = (UndoOutcome.RETURNED, UndoOutcome.RAISED, UndoOutcome.TIMED_OUT)
_NO_READING = events.Reading(seen=UNKNOWN)


def issued(run: RunState, data: events.CommandIssued, event: Event, at: float) -> RunState:
    step = run.step(data.step)
    command = OpenCommand(event.id, data, at + data.within)
    if data.purpose != Purpose.ROLLBACK:
        return run.with_step(replace(step, command=command, check_wanted=False))
    progress = step.progress
    if progress.began_at is None:
        time = event.time.timestamp()
        progress = replace(progress, first_command_time=time, began_at=time)
    return run.with_step(replace(step, command=command, status=StepStatus.REVERSING, progress=progress))


def claimed(run: RunState, data: events.CommandClaimed, event: Event, at: float) -> RunState:
    step, command = _answered(run, data, CommandKind.UNDO)
    if command.worker not in (None, data.worker):
        raise Refused("another worker holds the command")
    return run.with_step(replace(step, command=replace(command, worker=data.worker, deadline=at + data.lease)))


def undo_reported(run: RunState, data: events.UndoReported, event: Event, at: float) -> RunState:
    step, command = _answered(run, data, CommandKind.UNDO)
    outcome = known(UndoOutcome, data.outcome, UndoOutcome.TIMED_OUT)
    trail = (*step.trail, event)
    loose_call = step.loose_call or outcome is UndoOutcome.TIMED_OUT
    if command.outdated:
        return run.with_step(replace(step, command=None, trail=trail, loose_call=loose_call))

    settle = step.terms.settle if step.reversibility is Reversibility.STATEFUL_EXTERNAL else 0
    called = outcome in _CALLED
    progress = step.progress
    if outcome is UndoOutcome.POSTPONED:
        progress = replace(progress, unrivalled=False)
    elif not progress.unrivalled and (called or data.before is not None):
        # A worker looks for newer steps before it reads or calls. Earlier reads may have shown their work.
        progress = replace(progress, unrivalled=True, seen=None)
    if not called:
        progress = _after_read(progress, data.before or _NO_READING, command.order, settle, at)
    # A file's snapshot that cannot be read uses up an attempt too, since no probes follow it.
    if called or (outcome is UndoOutcome.SKIPPED and step.reversibility is Reversibility.FILE_STATE):
        error = None if outcome is UndoOutcome.RETURNED else data.error or f"The call {outcome}."
        progress = replace(_after_call(progress, error, event, at), attempts=progress.attempts + 1)
    if called and data.after is not None:
        progress = _after_read(progress, data.after, None, settle, at)

    last_read = data.after if called else data.before
    if step.method is Method.UNDO:
        undone = outcome is UndoOutcome.RETURNED
    else:
        undone = last_read is not None and last_read.seen == Seen.REVERSED
    progress = replace(
        progress,
        undone=undone and step.reversibility is Reversibility.FILE_STATE,
        conflict=(data.error or "Someone else has changed it.") if outcome is UndoOutcome.CONFLICT else None,
        postponed=(data.error or "Another run is in the way.") if outcome is UndoOutcome.POSTPONED else None,
        not_before=max(progress.not_before, at + (data.retry_after or 0)),
    )
    return run.with_step(
        replace(step, command=None, progress=progress, calls=step.calls + called, trail=trail, loose_call=loose_call)
    )


def confirmed(run: RunState, data: events.Confirmation, event: Event, at: float) -> RunState:
    step, command = _answered(run, data, CommandKind.PROBE)
    step = _after_probe(replace(step, command=None, trail=(*step.trail, event)), command, data, at)
    if command.order.purpose == Purpose.CHECK:
        step = revise(step)  # What was observed is part of the step's case.
    return run.with_step(step)


def expired(run: RunState, data: events.CommandExpired, event: Event, at: float) -> RunState:
    step = run.step(data.step)
    command = step.command
    if command is None:
        raise Refused("the step has no open command")
    step = replace(step, command=None, trail=(*step.trail, event))
    if command.worker is not None:
        # The worker went silent. Its call may have happened, or may yet.
        step = replace(step, loose_call=True)
        if not command.outdated:
            progress = _after_call(step.progress, "The worker stopped before it reported.", event, at)
            progress = replace(progress, lost_workers=progress.lost_workers + 1)
            step = replace(step, progress=progress, calls=step.calls + 1)
    elif data.excused:
        check_wanted = step.check_wanted or command.order.purpose == Purpose.CHECK
        step = replace(step, progress=replace(step.progress, excused=True), check_wanted=check_wanted)
    else:
        step = _after_probe(step, command, _NO_READING, at)
        if command.order.purpose == Purpose.ROLLBACK:
            step = replace(step, progress=replace(step.progress, unanswered=command.order.kind))
    return run.with_step(step)


def _answered(run: RunState, answer: Answer, kind: CommandKind) -> tuple[StepState, OpenCommand]:
    step = run.step(answer.step)
    if step.command is None or step.command.id != answer.command or step.command.order.kind != kind:
        raise Refused(f"it answers no open {kind} command: that was answered, has expired or was never issued")
    return step, step.command


def _after_probe(step: StepState, command: OpenCommand, reading: events.Reading, at: float) -> StepState:
    if command.order.purpose == Purpose.ROLLBACK:
        return replace(step, progress=_after_read(step.progress, reading, command.order, step.terms.settle, at))
    if step.status is not StepStatus.REVERSED or step.reused:
        return step
    watch_is_over = command.order.final or reading.seen == Seen.CHANGED
    return replace(
        step,
        progress=_after_read(step.progress, reading, None, step.terms.settle, at),
        drifted=reading.seen == Seen.APPLIED,
        watch_until=None if watch_is_over else step.watch_until,
    )


def _after_call(progress: Progress, error: str | None, event: Event, at: float) -> Progress:
    """A call ends any series: only reads that begin after it can confirm it."""
    began_at = progress.began_at
    if progress.called_at is None and began_at is not None:
        # Arrival alone would move the deadline at each rebuild, and the worker's clock alone cannot be trusted.
        began_at = max(began_at, min(event.time.timestamp(), at))
    return Progress(
        first_command_time=progress.first_command_time,
        began_at=began_at,
        attempts=progress.attempts,
        lost_workers=progress.lost_workers,
        called_at=at,
        error=error,
        answered_at=at,
        not_before=progress.not_before,
        unrivalled=progress.unrivalled,
    )


def _after_read(
    progress: Progress, reading: events.Reading, order: events.CommandIssued | None, settle: float, at: float
) -> Progress:
    seen = known(Seen, reading.seen, None)
    continues = seen is not None and seen is progress.seen
    closing = order is not None and order.closing
    lasted = seen is not None and (settle == 0 or (continues and (progress.lasted or closing)))
    return replace(
        progress,
        answered_at=at,
        answers=progress.answers + 1,
        seen=seen,
        seen_since=progress.seen_since if continues else at,
        lasted=lasted,
        ripe=order is not None and order.ripe,
        final=order is not None and order.final,
        # After someone else's write, a stale replica may still show ours. Only a full series lifts the stop.
        writes_stopped=seen is Seen.CHANGED or (progress.writes_stopped and not lasted),
        not_before=max(progress.not_before, at + (reading.retry_after or 0)),
        postponed=None,
        unanswered=None,
        excused=False,
    )
