"""A run's state as its readers see it: reports, cases and commands."""

from collections.abc import Iterator, Mapping

from rollback_processors.core import RunState, StepState
from rollback_processors.core.run.phases import Held, NoWorker, WaitingForTurn
from rollback_processors.core.run.state import CaseState, OpenCommand
from rollback_processors.differences import values_of
from rollback_processors.outlines import outline_of
from rollback_schemas import events
from rollback_schemas.base import utc
from rollback_schemas.cases import Case, Comment
from rollback_schemas.commands import Command
from rollback_schemas.envelope import Event
from rollback_schemas.limits import step_id
from rollback_schemas.questions import Need
from rollback_schemas.reports import Evidence, Report, StepReport
from rollback_schemas.traces import valid_traceparent
from rollback_schemas.vocabulary import (
    WHOLE_RUN,
    CaseReason,
    CaseStatus,
    CommandKind,
    Reversibility,
    RunStatus,
    StepStatus,
)

_GENERAL_ADVICE = {
    CaseReason.IRREVERSIBLE: "Find out what {action} did, and make up for it by hand.",
    CaseReason.UNCONFIRMED: (
        "Look at the real system. If the change from {action} is not there, waive the case. "
        "If it is, undo it by hand or retry."
    ),
    CaseReason.UNDO_FAILED: "Fix what made the undo fail and retry, or undo {action} by hand.",
    CaseReason.CONFLICT: "Find out who else changed it, and agree on the state that it should have.",
    CaseReason.NO_HANDLER: "Start a worker that has {action}, or undo it by hand.",
    CaseReason.BLOCKED: "Deal with the later step's case first, then retry this one.",
    CaseReason.DRIFTED: "Find out what brought the effect of {action} back, then retry or undo it by hand.",
    CaseReason.UNREADABLE: "Close the run's own case, at step 0. Then retry, or undo {action} by hand.",
}


def report_of(run: RunState, of_children: Mapping[str, Report] | None = None) -> Report:
    """Readers that have the children's states use `families.Tree.report`."""
    return Report(
        run_id=run.id,
        app=run.agent.app,
        status=run.status or RunStatus.RUNNING,
        started_at=utc(run.agent.started_at),
        failure=run.failure,
        steps=[step_report(run, run.steps[number]) for number in in_call_order(run)],
        unreadable=[hole.data.account for hole in run.holes],
        **outline_of(run, of_children or {}),
        traceparent=run.agent.traceparent,
    )


def in_call_order(run: RunState) -> list[int]:
    """The case of the run's record, if it has one, comes last."""
    return sorted(run.steps, key=lambda number: (number == WHOLE_RUN, number))


def case_of(run: RunState, step: StepState, case: CaseState) -> Case:
    if case.outcome is not None:
        status = CaseStatus.CLOSED
    else:
        status = CaseStatus.OPEN if case.claimed_by is None else CaseStatus.CLAIMED
    return Case(
        id=step_id(run.id, step.number),
        run_id=run.id,
        step=step.number,
        app=run.agent.app,
        action=step.intent.action,
        reversibility=step.reversibility,
        status=status,
        reason=case.reason,
        detail=case.detail,
        failure=(run.failure or "") if step.rewind is None else run.parts.rewinds[step.rewind].cause,
        next_steps=_next_steps(step, case),
        args=step.intent.args,
        result=step.finish.result if step.finish else None,
        in_doubt=step.in_doubt,
        opened_at=utc(case.opened_at),
        due_at=utc(case.due_at),
        overdue=case.overdue,
        claimed_by=case.claimed_by,
        comments=[
            Comment(by=event.data.by, time=event.time, note=event.data.note)
            for event in case.comments
            if isinstance(event.data, events.CaseCommented)
        ],
        outcome=case.outcome,
        closed_at=None if case.closed_at is None else utc(case.closed_at),
        closed_by=case.closed_by,
        note=case.note,
        observed=last_read(step),
        values=values_of(step, case),
        revision=case.revision,
        step_status=step.status,
        resource=step.intent.resource,
        turn=None if step.intent.resource is None else step.intent.turn,
    )


def command_of(run: RunState, step: StepState, command: OpenCommand) -> Command:
    intent, finish = step.intent, step.finish
    return Command(
        id=command.id,
        kind=command.kind,
        reads=command.passed_on_by is not None or None,
        purpose=command.order.purpose,
        app=run.agent.app,
        run_id=run.id,
        step=step.number,
        action=intent.action,
        reversibility=step.reversibility,
        method=step.method,
        site=step.site,
        folder=intent.folder,
        relative_paths=intent.relative_paths,
        left_folder=finish.left_folder if finish else None,
        resource=intent.resource,
        turn=intent.turn,
        args=intent.args,
        withheld=intent.withheld,
        types=intent.types,
        result=finish.result if finish and not step.in_doubt else None,
        result_types=finish and finish.result_types,
        result_masked=finish.result_masked if finish else False,
        result_omitted=(finish and finish.result_omitted) or None,
        before=intent.before,
        expected=step.after,
        ignore=intent.ignore,
        in_doubt=step.in_doubt,
        idempotency_key=intent.idempotency_key or step.trail[0].id,
        first_call=_first_call_is_due(step, command),
        needs_witness=not step.witnessed,
        final=command.order.final,
        secrets=run.has_secrets,
        timeout=step.terms.timeout,
        traceparent=valid_traceparent(step.trail[0].traceparent) or run.agent.traceparent,
    )


def awaited_by(run: RunState, step: StepState) -> Need | None:
    """The worker or poller that would end the step's case, if it is an unclaimed `no_handler` one."""
    case, phase = step.case, step.round.phase
    if case is None or case.reason is not CaseReason.NO_HANDLER or case.outcome or case.claimed_by or run.importing:
        return None
    kind = phase.command_kind if isinstance(phase, NoWorker) else CommandKind.PROBE
    return Need(run.id, step.number, str(kind), step.intent.action, step.reversibility, step.method, step.site)


def _first_call_is_due(step: StepState, command: OpenCommand) -> bool:
    if step.reversibility is Reversibility.FILE_STATE:
        return step.calls == 0 and step.needs_witness
    # The change may not be visible yet. A witness is waited for, but only for `settle`.
    return step.calls == 0 and (command.order.ripe or not step.needs_witness)


def last_read(step: StepState) -> Evidence | None:
    """The latest read of the real state since the action."""
    for event in reversed(step.trail):
        reads = [evidence for evidence in _evidence(event) if evidence.kind == "read"]
        if reads:
            return reads[-1]
    return None


def evidence_of(step: StepState) -> list[Evidence]:
    found: list[Evidence] = []
    reversed_stands = False
    for event in step.trail:
        if reversed_stands and isinstance(event.data, events.Verdict | events.StepFinished):
            cause = "The action's result came after the verdict."
            detail = event.data.detail if isinstance(event.data, events.Verdict) else cause
            found.append(Evidence(time=event.time, kind="retraction", outcome=StepStatus.REVERSED, detail=detail))
            reversed_stands = False
        if isinstance(event.data, events.Verdict):
            reversed_stands = event.data.status == StepStatus.REVERSED
        found.extend(_evidence(event))
    return found


def _evidence(event: Event) -> Iterator[Evidence]:
    time, data = event.time, event.data
    match data:
        case events.Intent():
            if data.prior is not None:
                yield Evidence(time=time, kind="prior", outcome=data.prior, detail=data.prior_error or "")
        case events.UndoReported():
            if data.before is not None:
                yield Evidence(time=time, kind="read", outcome=data.before.seen, detail=data.before.detail or "")
            yield Evidence(time=time, kind="undo", outcome=data.outcome, detail=data.error or "")
            if data.after is not None:
                yield Evidence(time=time, kind="read", outcome=data.after.seen, detail=data.after.detail or "")
        case events.Verdict():
            yield Evidence(time=time, kind="verdict", outcome=data.status, detail=data.detail)
        case events.Confirmation():
            yield Evidence(time=time, kind="read", outcome=data.seen, detail=data.detail or "")
        case events.CommandExpired():
            outcome = "excused" if data.excused else "unanswered"
            yield Evidence(time=time, kind="expired", outcome=outcome, detail="A command's deadline passed.")


def step_report(run: RunState, step: StepState) -> StepReport:
    finish = step.finish
    with_person = step.status in (StepStatus.NEEDS_HUMAN, StepStatus.COMPENSATED, StepStatus.WAIVED)
    case = step.case if with_person else None
    return StepReport(
        id=step_id(run.id, step.number),
        number=step.number,
        action=step.intent.action,
        reversibility=step.reversibility,
        status=step.status,
        reason=case.reason if case else None,
        detail=case.detail if case else "",
        next_steps=_next_steps(step, case) if case else [],
        evidence=evidence_of(step),
        args=step.intent.args,
        result=finish.result if finish else None,
        error=finish.error if finish else None,
        in_doubt=step.in_doubt and not step.in_flight,
        untagged=step.intent.untagged,
        values=values_of(step, case) if case else None,
        waiting=waiting_reason(step),
        attempt=step.attempt,
        rewound=step.rewind is not None,
    )


def waiting_reason(step: StepState) -> str | None:
    phase = step.round.phase
    return phase.reason if step.status is StepStatus.REVERSING and isinstance(phase, WaitingForTurn | Held) else None


def _next_steps(step: StepState, case: CaseState) -> list[str]:
    declared = (step.finish and step.finish.next_steps) or step.intent.next_steps
    if step.intent_is_lost and not declared:
        return [_GENERAL_ADVICE[CaseReason.IRREVERSIBLE].format(action=f"step {step.number}")]
    return list(declared) or [_GENERAL_ADVICE[case.reason].format(action=step.intent.action)]
