"""How a step starts, ends and gets its verdict (rules 1, 2 and 9)."""

from rollback_processors.core import fold_cases, timing
from rollback_processors.core.fold_runs import require_in_time, require_owner, require_running
from rollback_processors.core.state import ANSWERED, AWAITING_VERDICT, Progress, Refused, RunState, StepState, replace
from rollback_schemas import events
from rollback_schemas.envelope import Event
from rollback_schemas.vocabulary import CaseOutcome, CaseReason, Method, Reversibility, RunStatus, StepStatus, known

# The first method of each class is its default.
_METHODS = {
    Reversibility.FILE_STATE: (Method.UNDO, Method.SNAPSHOT),
    Reversibility.STATEFUL_EXTERNAL: (Method.PROBE, Method.SNAPSHOT, Method.EXTERNAL),
    Reversibility.TRUE_SIDE_EFFECT: (Method.NONE,),
}
_CERTAIN = (StepStatus.APPLIED, StepStatus.NOT_APPLIED)


def deferred(run: RunState, data: events.StepDeferred, event: Event, at: float) -> RunState:
    require_running(run, data.owner)
    if data.step in run.steps:
        raise Refused(f"step {data.step} already exists")
    return replace(run, heard_at=at).with_step(_new_step(data, event, StepStatus.DEFERRED))


def started(run: RunState, data: events.StepStarted, event: Event, at: float) -> RunState:
    if data.conditional:
        require_running(run, data.owner)
        require_in_time(run, event)
    else:
        # Its author acts without asking, so it is recorded in any phase, and joins a rollback.
        require_owner(run, data.owner)
    earlier = run.steps.get(data.step)
    if earlier is not None and earlier.status not in (StepStatus.DEFERRED, StepStatus.NOT_APPLIED):
        raise Refused(f"step {data.step} has already started")
    step = replace(_new_step(data, event, StepStatus.STARTED), case=earlier.case if earlier else None)
    return replace(run, heard_at=at).with_step(step)


def finished(run: RunState, data: events.StepFinished, event: Event, at: float) -> RunState:
    step = run.step(data.step)
    if data.owner != step.intent.owner:
        require_owner(run, data.owner)
    if step.finish is not None:
        raise Refused(f"step {data.step} already has a result")
    outcome = StepStatus(data.outcome) if data.outcome in _CERTAIN else StepStatus.IN_DOUBT
    if step.agent_went_silent:
        # What it found on waking may be anyone's work, and an undo would take that for the action's.
        data = data.model_copy(update={"expected": ()})
    was = step.status
    step = replace(step, finish=data, in_flight=False)
    if was is StepStatus.STARTED or was is StepStatus.DEFERRED:
        step = replace(step, status=outcome)
    else:
        step = _after_late_result(step, outcome, event)
    return replace(run, heard_at=at).with_step(step)


def _after_late_result(step: StepState, outcome: StepStatus, event: Event) -> StepState:
    """The rollback went ahead without this result, so what it found may have come before the effect."""
    if outcome is StepStatus.NOT_APPLIED:
        step = fold_cases.close(step, CaseOutcome.WITHDRAWN, event)
        return replace(step, status=outcome, command=None, watch_until=None, check_wanted=False, drifted=False)
    if step.method is Method.NONE and step.status is StepStatus.NEEDS_HUMAN:
        return fold_cases.revise(step)
    retracted = step.status is StepStatus.REVERSED
    return replace(
        fold_cases.close(step, CaseOutcome.RETRIED, event),
        status=outcome,
        command=replace(step.command, outdated=True) if step.command and step.command.worker else None,
        progress=Progress(),
        calls=0,
        watch_until=None,
        overtaken=step.reused or (step.status in ANSWERED and step.intent.resource is not None),
        reused=False,
        drifted=False,
        retractions=step.retractions + retracted,
        confirm_seconds=None,
        trail=(*step.trail, event) if retracted else step.trail,
    )


def abandoned(run: RunState, data: events.StepAbandoned, event: Event, at: float) -> RunState:
    step = run.step(data.step)
    status = StepStatus.IN_DOUBT if step.status is StepStatus.STARTED else step.status
    return run.with_step(replace(step, status=status, in_flight=False, agent_went_silent=data.silent))


def judged(run: RunState, data: events.Verdict, event: Event, at: float) -> RunState:
    step = run.step(data.step)
    time = event.time.timestamp()
    step = replace(
        step,
        command=None,
        watch_until=None,
        drifted=False,
        trail=(*step.trail, event),
        retractions=step.retractions + (step.status is StepStatus.REVERSED),
        confirm_seconds=None,
    )
    if data.status == StepStatus.UNCHANGED:
        return run.with_step(replace(step, status=StepStatus.UNCHANGED))
    if data.status == StepStatus.REVERSED and step.method is not Method.NONE:
        window = timing.watch_window(step)
        return run.with_step(
            replace(
                step,
                status=StepStatus.REVERSED,
                watch_until=time + window if window else None,
                progress=Progress(answered_at=at),
                confirm_seconds=max(0.0, time - (step.progress.first_command_time or time)),
            )
        )
    # A status that a newer version wrote is never taken for success.
    return fold_cases.opened(run, step, known(CaseReason, data.reason, CaseReason.UNCONFIRMED), data.detail, time)


def resource_reused(run: RunState, data: events.ResourceReused, event: Event, at: float) -> RunState:
    step = run.step(data.step)
    if step.status is not StepStatus.REVERSED or step.reused:
        raise Refused("the step is not being watched")
    return run.with_step(replace(step, reused=True, watch_until=None))


def check_requested(run: RunState, data: events.CheckRequested, event: Event, at: float) -> RunState:
    step = run.step(data.step)
    if not step.can_probe:
        raise Refused(f"{step.intent.action} has no probe or snapshot to read its real state with")
    if run.phase is RunStatus.ROLLING_BACK and step.status in AWAITING_VERDICT:
        raise Refused("the step is being rolled back, and is probed as part of that")
    if step.in_flight or step.status is StepStatus.DEFERRED:
        raise Refused("the step has not finished")
    return run.with_step(replace(step, check_wanted=True))


def _new_step(intent: events.Intent, event: Event, status: StepStatus) -> StepState:
    # Whatever this version cannot undo goes to a person.
    reversibility = known(Reversibility, intent.reversibility, Reversibility.TRUE_SIDE_EFFECT)
    methods = _METHODS[reversibility]
    method = methods[0] if intent.method is None else known(Method, intent.method, Method.NONE)
    in_flight = status is StepStatus.STARTED
    return StepState(intent, reversibility, method if method in methods else Method.NONE, status, in_flight, (event,))
