"""How what workers and pollers report moves an undo from phase to phase (rules 5, 6 and 7)."""

from rollback_processors.core.run import evidence, timing
from rollback_processors.core.run.phases import (
    Concluded,
    Confirming,
    Held,
    NoWorker,
    Phase,
    Reading,
    Retrying,
    Series,
    WaitingForTurn,
)
from rollback_processors.core.run.state import NEVER, OpenCommand, StepState, replace
from rollback_processors.core.run.undoing import UNSURE_PRIOR, undo_failed
from rollback_schemas import events
from rollback_schemas.vocabulary import (
    UNKNOWN,
    CaseReason,
    CommandKind,
    Method,
    Obstacle,
    Reversibility,
    Seen,
    UndoOutcome,
    known,
)

_CALLED = (UndoOutcome.RETURNED, UndoOutcome.RAISED, UndoOutcome.TIMED_OUT)
_NO_READING = events.Reading(seen=UNKNOWN)


def after_report(
    step: StepState, command: OpenCommand, report: events.UndoReported, outcome: UndoOutcome, at: float
) -> StepState:
    match outcome:
        case UndoOutcome.HELD:
            return _held(step, CommandKind.UNDO, report.error, at)
        case UndoOutcome.POSTPONED:
            return _postponed(step, command, report, at)
        case UndoOutcome.CONFLICT:
            step = _with_witness(step, report.before)
            return _in(step, Concluded(CaseReason.CONFLICT, report.error or "Someone else has changed it."))
        case UndoOutcome.PRIOR_DOUBTED:
            return _in(step, Concluded(CaseReason.UNCONFIRMED, f"{UNSURE_PRIOR} {report.error}"))
    called = outcome in _CALLED
    if called or report.before is not None or report.last_turn is not None:
        step = _with_turn(step, report.last_turn)
    if command.order.kind == CommandKind.LOOK:
        return _postponed(step, command, report, at) if report.last_turn is None else step
    step = _with_witness(_with_witness(step, report.before), report.after)
    if step.reversibility is Reversibility.FILE_STATE:
        return _after_file_report(step, command.order, report, outcome, at)
    if not called:
        return _after_read(step, report.before or _NO_READING, command.order, at)
    step = _after_call(step, _error_of(report, outcome), at, attempted=not _was_refused(report))
    step = _not_before(step, report.retry_after, at)
    return step if report.after is None else _after_read(step, report.after, None, at)


def after_confirmation(
    step: StepState, order: events.CommandIssued, answer: events.Confirmation | None, at: float
) -> StepState:
    if answer is None:
        if order.kind != CommandKind.PROBE:
            return _in(step, NoWorker(order.kind))
        return _after_read(step, _NO_READING, order, at, went_unanswered=True)
    if answer.obstacle == Obstacle.OUTAGE:
        return _held(step, CommandKind.PROBE, answer.detail, at)
    return _after_read(_with_witness(step, answer), answer, order, at)


def after_lost_worker(step: StepState, at: float) -> StepState:
    step = _after_call(step, "The worker stopped before it reported.", at, attempted=False)
    return replace(step, round=replace(step.round, lost_workers=step.round.lost_workers + 1))


def _after_file_report(
    step: StepState, order: events.CommandIssued, report: events.UndoReported, outcome: UndoOutcome, at: float
) -> StepState:
    """No probes follow a file's undo, so a snapshot that cannot be read uses up an attempt too."""
    called, refused = outcome in _CALLED, _was_refused(report)
    read = report.after if called else report.before
    step = _after_call(step, _error_of(report, outcome), at, attempted=not refused, called=called)
    if step.method is Method.UNDO and outcome is UndoOutcome.RETURNED:
        return _in(step, _file_conclusion(step, bool(report.needs_result), "The undo returned."))
    if step.method is not Method.UNDO and read is not None and read.seen == Seen.REVERSED:
        return _in(step, _file_conclusion(step, evidence.needs_result(step, read), "A re-read equals the snapshot."))
    if refused and order.final:
        return _in(step, Concluded(CaseReason.UNDO_FAILED, undo_failed(step).detail))
    return _not_before(step, report.retry_after or (read.retry_after if read else None), at)


def _file_conclusion(step: StepState, needs_result: bool, proof: str) -> Concluded:
    doubt = evidence.doubt_about_absence(step, needs_result)
    return Concluded(None, proof) if doubt is None else Concluded(CaseReason.UNCONFIRMED, doubt)


def _was_refused(report: events.UndoReported) -> bool:
    """The system is unwell, which says nothing about this step."""
    asked_to_wait = report.retry_after is not None or (report.before and report.before.retry_after is not None)
    return report.in_outage or bool(asked_to_wait)


def _error_of(report: events.UndoReported, outcome: UndoOutcome) -> str | None:
    return None if outcome is UndoOutcome.RETURNED else report.error or f"The call {outcome}."


def _in(step: StepState, phase: Phase) -> StepState:
    return replace(step, round=replace(step.round, phase=phase))


def _postponed(step: StepState, command: OpenCommand, report: events.UndoReported, at: float) -> StepState:
    """`confirm_within` starts again when its turn has come."""
    due = at + timing.pause_in_line((report.last_turn or 0) - step.intent.turn)
    waiting = WaitingForTurn(report.error or "Another run is in the way.", command.id, due)
    since = min(step.round.waiting_since, at)
    return replace(step, round=replace(step.round, phase=waiting, has_turn=False, deadline=NEVER, waiting_since=since))


def _held(step: StepState, kind: CommandKind, reason: str | None, at: float) -> StepState:
    return _in(step, Held(step.round.phase, kind, reason or "The action has an outage.", at + timing.ASK_AGAIN_SECONDS))


def _not_before(step: StepState, seconds: float | None, at: float) -> StepState:
    if not seconds:
        return step
    return replace(step, round=replace(step.round, not_before=max(step.round.not_before, at + seconds)))


def _with_witness(step: StepState, reading: events.Reading | None) -> StepState:
    is_news = not step.witnessed and reading is not None and reading.seen == Seen.APPLIED
    return replace(step, witnessed=True) if is_news else step


def _with_turn(step: StepState, last_turn: int | None) -> StepState:
    """A worker has looked at the resource and found nothing in the way. Earlier reads may have shown others' work."""
    round = step.round
    if round.has_turn and step.prior_checked:
        return step
    phase = round.phase
    if isinstance(phase, Reading | Confirming):
        phase = replace(phase, series=replace(phase.series, seen=None, spans_settle=False, past_deadline=False))
    round = replace(round, phase=phase, has_turn=True)
    return replace(step, round=round, prior_checked=True, undone_after_turn=last_turn or step.intent.turn)


def _after_call(step: StepState, error: str | None, at: float, *, attempted: bool, called: bool = True) -> StepState:
    """A call ends any series: only reads that begin after it can confirm it."""
    round = step.round
    is_file = step.reversibility is Reversibility.FILE_STATE
    round = replace(
        round,
        phase=Retrying(at) if is_file else Confirming(Series(at), at),
        deadline=at + step.terms.confirm_within if attempted and not round.attempts else round.deadline,
        attempts=round.attempts + attempted,
        last_error=error,
    )
    return replace(step.having_written(at) if called else step, round=round, calls=step.calls + called)


def _after_read(
    step: StepState,
    reading: events.Reading,
    order: events.CommandIssued | None,
    at: float,
    *,
    went_unanswered: bool = False,
) -> StepState:
    phase = step.round.phase
    if not isinstance(phase, Reading | Confirming):
        phase = Reading(Series(at))
    earlier, seen = phase.series, known(Seen, reading.seen, None)
    continues = seen is not None and seen is earlier.seen
    closing = order is not None and order.closing
    spans_settle = seen is not None and (step.terms.settle == 0 or (continues and (earlier.spans_settle or closing)))
    series = Series(
        answered_at=at,
        reads=earlier.reads + 1,
        seen=seen,
        began_at=earlier.began_at if continues else at,
        spans_settle=spans_settle,
        needs_result=evidence.needs_result(step, reading) or (continues and earlier.needs_result),
        last_call_had_time_to_show=order is not None and order.ripe,
        past_deadline=order is not None and order.final,
        # After someone else's write, a stale replica may still show ours. Only a full series lifts the stop.
        writes_stopped=seen is Seen.CHANGED or (earlier.writes_stopped and not spans_settle),
        went_unanswered=went_unanswered,
        read_error=reading.detail if seen is None else None,
    )
    return _not_before(_in(step, replace(phase, series=series)), reading.retry_after, at)
