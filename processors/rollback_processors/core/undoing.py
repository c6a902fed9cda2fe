"""What comes next for the step whose turn it is to be undone (rules 5, 6 and 7)."""

from rollback_processors.core import timing
from rollback_processors.core.state import NEVER, StepState
from rollback_schemas.base import Payload
from rollback_schemas.events import CommandIssued, Verdict
from rollback_schemas.limits import clip
from rollback_schemas.vocabulary import CaseReason, CommandKind, Method, Reversibility, Seen, StepStatus

Next = Payload | float
"""A decision that is due now, or the time to ask again."""

_FEWEST_LOST_WORKERS = 3


def hand_over(step: StepState, reason: CaseReason, detail: str) -> Verdict:
    return Verdict(step=step.number, status=StepStatus.NEEDS_HUMAN, reason=reason, detail=clip(detail))


def verdict_from_prior_state(step: StepState) -> Verdict | None:
    """Some steps must not be undone at all, because of how things stood before the action."""
    intent = step.intent
    if step.overtaken:
        detail = "Its result came after others had used the resource, so an undo might bring back what they removed."
        return hand_over(step, CaseReason.CONFLICT, detail)
    if not step.can_probe or intent.prior in (None, Seen.REVERSED):
        after = step.finish.expected if step.finish else ()
        if step.reversibility is Reversibility.FILE_STATE and step.can_probe and after == (intent.before,):
            return Verdict(step=step.number, status=StepStatus.UNCHANGED, detail="The action changed nothing.")
        return None
    if intent.prior == Seen.APPLIED:
        return Verdict(step=step.number, status=StepStatus.UNCHANGED, detail="It was already so before the action.")
    if intent.prior == Seen.CHANGED:
        detail = "The action replaced someone else's state, which reversing it would not bring back."
        return hand_over(step, CaseReason.CONFLICT, detail)
    detail = "The state before the action could not be read, so an undo might remove what was already there."
    return hand_over(step, CaseReason.UNCONFIRMED, f"{detail} {intent.prior_error or ''}".strip())


def next_for_undo(step: StepState, now: float) -> Next:
    progress = step.progress
    if progress.conflict is not None:
        return hand_over(step, CaseReason.CONFLICT, progress.conflict)
    if progress.unanswered == CommandKind.UNDO:
        return _no_handler(step)
    if progress.postponed is not None and progress.final:
        return hand_over(step, CaseReason.CONFLICT, progress.postponed)
    if step.reversibility is Reversibility.FILE_STATE:
        return _next_for_file(step, now)
    return _next_for_external(step, now)


def _next_for_file(step: StepState, now: float) -> Next:
    progress = step.progress
    if progress.undone:
        detail = "The undo returned." if step.method is Method.UNDO else "A re-read equals the snapshot."
        return Verdict(step=step.number, status=StepStatus.REVERSED, detail=detail)
    if _out_of_attempts(step) or progress.not_before > max(now, _deadline(step)):
        return _undo_failed(step)
    due = progress.not_before
    if progress.postponed is not None:
        due = max(due, _next_poll(step))
    elif progress.called_at is not None:
        due = max(due, progress.called_at + timing.backoff(step))
    return _command(step, CommandKind.UNDO, now) if now >= due else due


def _next_for_external(step: StepState, now: float) -> Next:
    progress, terms = step.progress, step.terms
    confirming = progress.seen is Seen.REVERSED and _reads_can_confirm(step)
    if confirming and progress.lasted:
        series = f"Every read for {terms.settle:g} s" if terms.settle else "A read"
        detail = f"{series} after the reverse call showed the change gone."
        return Verdict(step=step.number, status=StepStatus.REVERSED, detail=detail)
    if progress.seen is Seen.CHANGED and progress.lasted:
        return hand_over(step, CaseReason.CONFLICT, "Someone else has changed it since, so it was left alone.")

    wants_call = _wants_call(step)
    if wants_call and _out_of_attempts(step):
        if progress.error is not None:
            return _undo_failed(step)
        wants_call = False  # The last call was accepted, and may yet take effect.
    deadline = _deadline(step)
    # Past the deadline, a series that is under way may finish, and a first call is still made.
    owed = wants_call and (progress.called_at is None or progress.seen is Seen.REVERSED)
    if progress.final and not confirming and not owed:
        return _unconfirmed(step)
    if progress.not_before > max(now, deadline):
        return _unconfirmed(step) if now >= deadline else deadline

    if wants_call:
        kind, due = CommandKind.UNDO, now if progress.postponed is None else _next_poll(step)
    elif progress.postponed is not None and not progress.writes_stopped and step.method is not Method.EXTERNAL:
        kind, due = CommandKind.UNDO, _next_poll(step)
    else:
        kind, due = CommandKind.PROBE, _next_read(step, confirming)
    due = max(due, progress.not_before)
    return _command(step, kind, now) if now >= due else due


def _reads_can_confirm(step: StepState) -> bool:
    """Not before a call, since the change itself may not be visible yet, nor before a worker has looked for rivals."""
    return step.calls > 0 and (step.progress.unrivalled or step.intent.resource is None)


def _wants_call(step: StepState) -> bool:
    progress = step.progress
    if progress.answered_at is None:
        # A worker that has the probe reads first by itself.
        return step.method is not Method.EXTERNAL
    if progress.writes_stopped:
        return False
    if progress.seen is Seen.REVERSED:
        return not _reads_can_confirm(step)
    return progress.seen is Seen.APPLIED and (progress.called_at is None or progress.ripe)


def _next_read(step: StepState, confirming: bool) -> float:
    progress = step.progress
    if progress.answered_at is None or (progress.answers == 0 and progress.error is None):
        return 0.0
    moments = [_next_poll(step, steady=confirming)]
    if progress.seen is not None and not progress.lasted and (confirming or progress.writes_stopped):
        moments.append(progress.seen_since + step.terms.settle)
    if not progress.ripe and not confirming:
        moments.append(_ripe_at(step))
    if not progress.final:
        moments.append(_deadline(step))
    return min(moments)


def _next_poll(step: StepState, steady: bool = False) -> float:
    progress, terms = step.progress, step.terms
    fruitless = 0 if steady else max(0, progress.answers - 1)
    return (progress.answered_at or 0.0) + timing.poll_interval(terms, fruitless, terms.confirm_within)


def _ripe_at(step: StepState) -> float:
    """From when a read of APPLIED means that the last call did not work."""
    called_at = step.progress.called_at
    return NEVER if called_at is None else called_at + max(step.terms.settle, timing.backoff(step))


def _deadline(step: StepState) -> float:
    began_at = step.progress.began_at
    return NEVER if began_at is None else began_at + step.terms.confirm_within


def _command(step: StepState, kind: CommandKind, now: float) -> CommandIssued:
    progress, terms = step.progress, step.terms
    return CommandIssued(
        step=step.number,
        kind=kind,
        within=timing.pickup_deadline(terms) if kind is CommandKind.UNDO else timing.probe_deadline(terms),
        closing=progress.seen is not None and now >= progress.seen_since + terms.settle,
        ripe=now >= _ripe_at(step),
        final=now >= _deadline(step),
    )


def _out_of_attempts(step: StepState) -> bool:
    # A worker's death does not use up an attempt, but an undo that kills every worker must end too.
    progress, attempts = step.progress, step.terms.attempts
    return progress.attempts >= attempts or progress.lost_workers >= max(attempts, _FEWEST_LOST_WORKERS)


def _undo_failed(step: StepState) -> Verdict:
    progress = step.progress
    cause = progress.error or "A re-read does not equal the snapshot."
    tries = progress.attempts + progress.lost_workers
    return hand_over(step, CaseReason.UNDO_FAILED, f"The undo failed (attempts: {tries}). Last: {cause}")


def _no_handler(step: StepState) -> Verdict:
    where = f" at site {step.intent.site}" if step.intent.site else ""
    detail = (
        f"No worker{where} with the action {step.intent.action} took the {step.progress.unanswered} command. "
        "Start one with `rollback-ledger worker MODULE:CATALOG`, and this case is retried by itself."
    )
    return hand_over(step, CaseReason.NO_HANDLER, detail)


def _unconfirmed(step: StepState) -> Verdict:
    progress = step.progress
    if progress.unanswered is not None and step.method is not Method.EXTERNAL:
        return _no_handler(step)
    if progress.unanswered is not None:
        last = "No outside poller answered the last probe command."
    else:
        last = f"The last read showed {progress.seen}." if progress.seen else "The real state could not be read."
    if progress.error is not None:
        last += f" The last reverse call failed: {progress.error}"
    called = "The reversal was not confirmed" if step.calls else "No reverse call could safely be made"
    return hand_over(step, CaseReason.UNCONFIRMED, f"{called} within {step.terms.confirm_within:g} s. {last}")
