"""What comes next for a step whose turn it is to be undone (rules 5, 6 and 7)."""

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
    Starting,
    WaitingForTurn,
)
from rollback_processors.core.run.state import AWAITING_VERDICT, NEVER, RunState, StepState
from rollback_schemas.events import CommandIssued, Verdict
from rollback_schemas.limits import clip
from rollback_schemas.records import Payload
from rollback_schemas.vocabulary import CaseReason, CommandKind, Method, Purpose, Seen, StepStatus

Next = Payload | float
"""A decision that is due now, or the time to ask again."""

LATE_RESULT = "Its result came after others had used the resource, so an undo might bring back what they removed."
UNSURE_PRIOR = "The state before the action could not be read for sure, so an undo might remove what was already there."

_FEWEST_LOST_WORKERS = 3


def hand_over(step: StepState, reason: CaseReason, detail: str) -> Verdict:
    warning = evidence.warning_of_unfinished_work(step)
    if warning not in (None, detail) and step.method is not Method.NONE:
        # Whoever retries must know of it, since a retry can be taken as their word that it has ended.
        detail = f"{warning} {detail}"
    continues = (step.case is not None and step.case.is_being_retried) or None
    return Verdict(
        step=step.number, status=StepStatus.NEEDS_HUMAN, reason=reason, detail=clip(detail), continues_case=continues
    )


def read_command(
    step: StepState, purpose: Purpose, kind: CommandKind = CommandKind.PROBE, *, final: bool = False
) -> CommandIssued:
    within = timing.probe_deadline(step.terms)
    return CommandIssued(step=step.number, kind=kind, purpose=purpose, within=within, final=final)


def verdict_from_record(step: StepState) -> Verdict | None:
    """Some steps must not be undone at all, because of how things stood around the action."""
    intent = step.intent
    if step.prior_is_outdated:
        return hand_over(step, CaseReason.CONFLICT, LATE_RESULT)
    if not step.can_probe or intent.prior in (None, Seen.REVERSED):
        if step.changed_nothing:
            return Verdict(step=step.number, status=StepStatus.UNCHANGED, detail="The action changed nothing.")
        return None
    if intent.prior == Seen.APPLIED:
        detail = "It was already so before the action."
        return Verdict(step=step.number, status=StepStatus.UNCHANGED, detail=detail) if step.prior_checked else None
    if intent.prior == Seen.CHANGED:
        detail = "The action replaced someone else's state, which reversing it would not bring back."
        return hand_over(step, CaseReason.CONFLICT, detail)
    return hand_over(step, CaseReason.UNCONFIRMED, f"{UNSURE_PRIOR} {intent.prior_error or ''}".strip())


def verdict_from_part(run: RunState, step: StepState) -> Verdict | None:
    """A prior read that is in doubt will do only where the undos of earlier steps follow, and confirm what is left."""
    if step.calls:
        return None
    for number in step.intent.prior_relies_on or ():
        if not undo_follows(run, step, number):
            detail = (
                f"{UNSURE_PRIOR} Step {number} had written to the same resource less than `settle` before, and is not "
                "undone with it. A retry can work once that step is being rolled back too."
            )
            return hand_over(step, CaseReason.UNCONFIRMED, detail)
    return None


def undo_follows(run: RunState, step: StepState, number: int) -> bool:
    """Whether that earlier step is undone after `step`. A rewind may have left it with a person already."""
    earlier = run.steps.get(number)
    if earlier is not None and earlier.rewind is not None:
        is_to_come = earlier.status in AWAITING_VERDICT or number in run.sets.blocked
        if earlier.calls or not is_to_come:
            return False
    return run.undoes_together(step, number)


def next_for_undo(step: StepState, now: float) -> Next:
    return _next_in(step.round.phase, step, now)


def _next_in(phase: Phase, step: StepState, now: float) -> Next:
    match phase:
        case Starting():
            return _command(step, _first_command(step), now)
        case Concluded(reason=None, detail=detail):
            return Verdict(step=step.number, status=StepStatus.REVERSED, detail=detail)
        case Concluded(reason=reason, detail=detail):
            return hand_over(step, reason or CaseReason.UNCONFIRMED, detail)
        case Reading(series=series):
            return _next_for_external(step, series, None, now)
        case Confirming(series=series, called_at=called_at):
            return _next_for_external(step, series, called_at, now)
        case Retrying(failed_at=failed_at):
            return _next_for_file(step, failed_at, now)
        case WaitingForTurn(reason=reason, ask_again_at=due):
            if due >= step.round.waiting_since + timing.LONGEST_WAIT_FOR_TURN:
                return hand_over(step, CaseReason.CONFLICT, f"Its turn did not come within a day. {reason}")
            return _command(step, CommandKind.LOOK, now) if now >= due else due
        case Held(interrupted=interrupted, ask_again_at=due):
            due = min(due, step.round.deadline)
            return _next_in(interrupted, step, now) if now >= due else due
        case NoWorker(command_kind=kind):
            return _no_handler(step, kind)


def _first_command(step: StepState) -> CommandKind:
    if step.can_probe and step.intent.prior == Seen.APPLIED:
        return CommandKind.LOOK  # That read has yet to be held against the ledger's own writes.
    # A worker that has the probe reads first by itself.
    return CommandKind.PROBE if step.method is Method.EXTERNAL else CommandKind.UNDO


def _next_for_file(step: StepState, failed_at: float, now: float) -> Next:
    round = step.round
    if _out_of_attempts(step) or round.not_before > max(now, round.deadline):
        return undo_failed(step)
    due = max(round.not_before, failed_at + timing.backoff(step))
    return _command(step, CommandKind.UNDO, now) if now >= due else due


def _next_for_external(step: StepState, series: Series, called_at: float | None, now: float) -> Next:
    round = step.round
    may_be_hidden = not round.has_turn and step.intent.resource is not None
    # Not before a call, since the change itself may not be visible yet.
    confirming = series.seen is Seen.REVERSED and step.calls > 0 and not may_be_hidden
    if confirming and series.spans_settle:
        return _confirmed(step, series)
    if series.seen is Seen.CHANGED and series.spans_settle and not may_be_hidden:
        if step.method is Method.SNAPSHOT and not step.after:
            detail = "It has changed, but what the action left was not recorded, so the change may be anyone's."
        else:
            detail = "Someone else has changed it since, so it was left alone."
        return hand_over(step, CaseReason.CONFLICT, detail)
    if may_be_hidden and (
        (series.seen is Seen.CHANGED and series.spans_settle) or (series.seen is Seen.REVERSED and step.calls > 0)
    ):
        return _command(step, CommandKind.LOOK, now)

    wants_call = _wants_call(step, series, called_at)
    if wants_call and _out_of_attempts(step):
        if round.last_error is not None:
            return undo_failed(step)
        wants_call = False  # The last call was accepted, and may yet take effect.
    # Past the deadline, a series that is under way may finish, and a first call is still made.
    if series.past_deadline and not confirming and not (wants_call and called_at is None):
        return _unconfirmed(step, series)
    if round.not_before > max(now, round.deadline):
        return _unconfirmed(step, series) if now >= round.deadline else round.deadline

    due = max(round.not_before, now if wants_call else _next_read(step, series, called_at, confirming))
    if now < due:
        return due
    return _command(step, CommandKind.UNDO if wants_call else CommandKind.PROBE, now, series, called_at)


def _wants_call(step: StepState, series: Series, called_at: float | None) -> bool:
    if series.writes_stopped:
        return False
    if series.seen is Seen.REVERSED:
        return step.calls == 0 and (series.last_call_had_time_to_show or not step.needs_witness)
    return series.seen is Seen.APPLIED and (called_at is None or series.last_call_had_time_to_show)


def _next_read(step: StepState, series: Series, called_at: float | None, confirming: bool) -> float:
    terms = step.terms
    if series.reads == 0 and step.round.last_error is None:
        return 0.0
    fruitless = 0 if confirming else max(0, series.reads - 1)
    moments = [series.answered_at + timing.poll_interval(terms, fruitless, terms.confirm_within)]
    if series.seen is not None and not series.spans_settle and (confirming or series.writes_stopped):
        moments.append(series.began_at + terms.settle)
    if not series.last_call_had_time_to_show and not confirming:
        moments.append(_shows_by(step, called_at))
    if not series.past_deadline:
        moments.append(step.round.deadline)
    return min(moments)


def _shows_by(step: StepState, called_at: float | None) -> float:
    """From when a read that does not show the last call's work means that it did not work, or cannot be seen."""
    if called_at is not None:
        return called_at + max(step.terms.settle, timing.backoff(step))
    return step.finished_at + step.terms.settle if step.needs_witness and step.calls == 0 else NEVER


def _command(
    step: StepState, kind: CommandKind, now: float, series: Series | None = None, called_at: float | None = None
) -> CommandIssued:
    terms = step.terms
    return CommandIssued(
        step=step.number,
        kind=kind,
        within=timing.probe_deadline(terms) if kind is CommandKind.PROBE else timing.pickup_deadline(terms),
        closing=series is not None and series.seen is not None and now >= series.began_at + terms.settle,
        ripe=now >= _shows_by(step, called_at),
        final=now >= step.round.deadline,
    )


def _out_of_attempts(step: StepState) -> bool:
    # A worker's death does not use up an attempt, but an undo that kills every worker must end too.
    round, attempts = step.round, step.terms.attempts
    return round.attempts >= attempts or round.lost_workers >= max(attempts, _FEWEST_LOST_WORKERS)


def _confirmed(step: StepState, series: Series) -> Verdict:
    if doubt := evidence.doubt_about_absence(step, series.needs_result):
        return hand_over(step, CaseReason.UNCONFIRMED, doubt)
    reads = f"Every read for {step.terms.settle:g} s" if step.terms.settle else "A read"
    detail = f"{reads} after the reverse call showed the change gone."
    return Verdict(step=step.number, status=StepStatus.REVERSED, detail=detail)


def undo_failed(step: StepState) -> Verdict:
    round = step.round
    cause = round.last_error or "A re-read does not equal the snapshot."
    if not _out_of_attempts(step):
        detail = f"The undo was refused for longer than {step.terms.confirm_within:g} s. Last: {cause}"
    else:
        detail = f"The undo failed (attempts: {round.attempts + round.lost_workers}). Last: {cause}"
    return hand_over(step, CaseReason.UNDO_FAILED, detail)


def _no_handler(step: StepState, command_kind: str) -> Verdict:
    where = f" at site {step.site}" if step.site else ""
    detail = (
        f"No worker{where} with the action {step.intent.action} took the {command_kind} command. "
        "Start one with `rollback-ledger worker MODULE:CATALOG`, and this case is retried by itself."
    )
    return hand_over(step, CaseReason.NO_HANDLER, detail)


def _unconfirmed(step: StepState, series: Series) -> Verdict:
    if series.went_unanswered and step.method is not Method.EXTERNAL:
        return _no_handler(step, CommandKind.PROBE)
    if series.went_unanswered:
        last = "No outside poller answered the last probe command."
    elif series.read_error:
        last = f"The real state could not be read: {series.read_error.rstrip('.')}."
    else:
        last = f"The last read showed {series.seen}." if series.seen else "The real state could not be read."
    if step.round.last_error is not None:
        last += f" The last reverse call failed: {step.round.last_error}"
    called = "The reversal was not confirmed" if step.calls else "No reverse call could safely be made"
    return hand_over(step, CaseReason.UNCONFIRMED, f"{called} within {step.terms.confirm_within:g} s. {last}")
