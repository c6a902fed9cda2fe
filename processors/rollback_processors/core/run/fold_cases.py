"""How cases open, change hands and close (rules 4, 8 and 10)."""

from typing import Any

from rollback_processors.core.run.phases import Round
from rollback_processors.core.run.state import ANSWERED, CaseState, Refused, RunState, StepState, replace
from rollback_schemas import events
from rollback_schemas.cases import COMMENTS_KEPT
from rollback_schemas.envelope import Event
from rollback_schemas.events.people import NotedRequest, StepRequest
from rollback_schemas.limits import step_id
from rollback_schemas.vocabulary import WHOLE_RUN, CaseOutcome, CaseReason, Method, StepStatus


def opened(
    run: RunState,
    step: StepState,
    reason: CaseReason,
    detail: str,
    time: float,
    *,
    continues: bool = False,
    by: str | None = None,
) -> RunState:
    """Open the step's one case, or open it again. One that `continues` stays as urgent, and in the same hands."""
    earlier = step.case
    case = CaseState(
        reason,
        detail,
        opened_at=time,
        due_at=time + step.terms.respond_within,
        revision=earlier.revision + 1 if earlier else 1,
        comments=earlier.comments if earlier else (),
        reopened_by=by,
    )
    if continues and earlier is not None:
        case = replace(
            case,
            due_at=earlier.due_at,
            overdue=earlier.overdue,
            claimed_by=earlier.claimed_by,
            failed_retries=earlier.failed_retries + 1,
        )
    if case.due_at < run.first_case_due:
        run = replace(run, first_case_due=case.due_at)
    return run.with_step(replace(step, status=StepStatus.NEEDS_HUMAN, case=case))


def revise(step: StepState, **changes: Any) -> StepState:
    if step.case is None:
        return step
    return replace(step, case=replace(step.case, revision=step.case.revision + 1, **changes))


def close(
    step: StepState, outcome: CaseOutcome, event: Event, by: str | None = None, note: str | None = None
) -> StepState:
    """Close the step's case, if it has an open one."""
    if step.status is not StepStatus.NEEDS_HUMAN:
        return step
    time, is_retry = event.time.timestamp(), outcome is CaseOutcome.RETRIED
    return revise(step, outcome=outcome, closed_at=time, closed_by=by, note=note, is_being_retried=is_retry)


def no_longer_retried(step: StepState) -> StepState:
    """A case that the step gets after this is a new matter."""
    return step if step.case is None else replace(step, case=replace(step.case, is_being_retried=False))


def claimed(run: RunState, data: events.CaseClaimed, event: Event, at: float) -> RunState:
    return run.with_step(revise(_noted(_free_for(run, data), data, event), claimed_by=data.by))


def released(run: RunState, data: events.CaseReleased, event: Event, at: float) -> RunState:
    step, case = _open_case(run, data.step)
    if case.claimed_by is None:
        raise Refused("the case is not claimed")
    step = step if data.force else _free_for(run, data)
    return run.with_step(revise(_noted(step, data, event), claimed_by=None))


def commented(run: RunState, data: events.CaseCommented, event: Event, at: float) -> RunState:
    step = run.step(data.step)
    if step.case is None:
        raise Refused("the step has no case")
    return run.with_step(revise(_noted(step, data, event)))


def resolved(run: RunState, data: events.CaseResolved, event: Event, at: float) -> RunState:
    step = _free_for(run, data)
    if data.outcome not in (CaseOutcome.COMPENSATED, CaseOutcome.WAIVED):
        raise Refused("a person can close a case only as compensated or waived")
    step = close(step, CaseOutcome(data.outcome), event, data.by, data.note)
    return run.with_step(replace(step, status=StepStatus(data.outcome), check_wanted=step.can_probe))


def retried(run: RunState, data: events.CaseRetried, event: Event, at: float) -> RunState:
    step = _free_for(run, data)
    if step.intent_is_lost:
        raise Refused("what an undo would need cannot be read")
    if step.method is Method.NONE:
        raise Refused("a true side effect has no undo to retry")
    if WHOLE_RUN not in run.sets.open_cases:
        step = replace(step, holes_accepted=len(run.holes))
    elif step.case is not None and step.case.reason is CaseReason.UNREADABLE:
        raise Refused(f"part of the run's record cannot be read, so close case {step_id(run.id, WHOLE_RUN)} first")
    if step.case is not None and step.case.reason is CaseReason.UNCONFIRMED:
        step = replace(step, was_retried_by_a_person=True)
    return _try_again(run, _noted(step, data, event), event, data.by)


def reopened(run: RunState, data: events.CaseReopened, event: Event, at: float) -> RunState:
    step = run.step(data.step)
    if (case := step.case) is None:
        raise Refused("the step has no case")
    if step.status is StepStatus.NEEDS_HUMAN:
        raise Refused("the case is open")
    if step.status not in ANSWERED:
        raise Refused(f"only a compensated or waived case can be reopened, and its step is {step.status}")
    step = replace(_noted(step, data, event), was_reopened=True)
    return opened(run, step, case.reason, case.detail, event.time.timestamp(), by=data.by)


def handler_appeared(run: RunState, data: events.HandlerAppeared, event: Event, at: float) -> RunState:
    step, case = _open_case(run, data.step)
    if case.reason is not CaseReason.NO_HANDLER or case.claimed_by is not None:
        raise Refused("the case is not waiting for a worker")
    return _try_again(run, step, event, None)


def unblocked(run: RunState, data: events.StepUnblocked, event: Event, at: float) -> RunState:
    return _try_again(run, _open_case(run, data.step)[0], event, None)


def overdue(run: RunState, data: events.CaseOverdue, event: Event, at: float) -> RunState:
    return run.with_step(revise(_open_case(run, data.step)[0], overdue=True))


def _noted(
    step: StepState, request: NotedRequest | events.CaseCommented | events.CaseReopened, event: Event
) -> StepState:
    """Whichever act a note came with, it is kept as a comment."""
    if step.case is None or request.note is None:
        return step
    comment = events.CaseCommented(step=request.step, by=request.by, note=request.note)
    comments = (*step.case.comments, replace(event, data=comment))
    return replace(step, case=replace(step.case, comments=comments[-COMMENTS_KEPT:]))


def _try_again(run: RunState, step: StepState, event: Event, by: str | None) -> RunState:
    step = close(step, CaseOutcome.RETRIED, event, by)
    return run.with_step(replace(step, status=StepStatus.REVERSING, command=None, round=Round()))


def _open_case(run: RunState, number: int) -> tuple[StepState, CaseState]:
    step = run.step(number)
    if step.case is None:
        raise Refused("the step has no case")
    if step.status is not StepStatus.NEEDS_HUMAN:
        by = f" by {step.case.closed_by}" if step.case.closed_by else ""
        raise Refused(f"the case is closed: it was {step.case.outcome}{by}")
    return step, step.case


def _free_for(run: RunState, request: StepRequest) -> StepState:
    step, case = _open_case(run, request.step)
    if case.claimed_by not in (None, request.by):
        raise Refused(f"{case.claimed_by} has claimed the case")
    return step
