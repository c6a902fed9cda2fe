"""How a run starts, pauses, completes and fails (rule 3)."""

from rollback_processors.core.run.state import NEVER, Agent, Refused, RunState, replace
from rollback_schemas import events
from rollback_schemas.envelope import Event
from rollback_schemas.handles import read_handle
from rollback_schemas.traces import valid_traceparent
from rollback_schemas.vocabulary import RunStatus, StepStatus

_EXPIRIES = {
    "lease": "The agent's lease lapsed: it died, froze or lost its connection.",
    "timeout": "The run's timeout passed.",
    "pause": "The run was not resumed before its pause expired.",
}


def started(run: RunState, data: events.RunStarted, event: Event, at: float) -> RunState:
    if run.agent.owner or run.bulk is not None:
        raise Refused("the run id is already used")
    terms = data.lease, event.time.timestamp(), data.timeout or NEVER
    traceparent, open_ended = valid_traceparent(event.traceparent), bool(data.open_ended)
    agent = Agent(data.app, data.owner, *terms, labels=data.labels, traceparent=traceparent, is_open_ended=open_ended)
    if data.parent is not None:
        run = replace(run, family=replace(run.family, parent=read_handle(data.parent)))
    return replace(run, phase=run.phase or RunStatus.RUNNING, agent=agent, heard_at=at)


def renewed(run: RunState, data: events.RunRenewed, event: Event, at: float) -> RunState:
    require_owner(run, data.owner)
    return replace(run, heard_at=at)


def paused(run: RunState, data: events.RunPaused, event: Event, at: float) -> RunState:
    require_running(run, data.owner)
    until = NEVER if run.agent.is_open_ended else data.until.timestamp()
    agent = replace(run.agent, paused_until=until, pause_key=data.key)
    return replace(run, phase=RunStatus.PAUSED, agent=agent)


def resumed(run: RunState, data: events.RunResumed, event: Event, at: float) -> RunState:
    if run.phase is not RunStatus.PAUSED and not (run.phase is RunStatus.RUNNING and run.agent.is_open_ended):
        raise Refused(run.failure or f"the run is {run.status}, not paused")
    if event.time.timestamp() > run.agent.paused_until:
        raise Refused(_EXPIRIES["pause"])
    former = (*run.agent.former_owners, run.agent.owner)
    agent = replace(run.agent, owner=data.owner, former_owners=former, lease=data.lease, paused_until=NEVER)
    return replace(run, phase=RunStatus.RUNNING, agent=agent, heard_at=at)


def completed(run: RunState, data: events.RunCompleted, event: Event, at: float) -> RunState:
    require_running(run, data.owner)
    require_in_time(run, event)
    return replace(_drop_deferred(run), phase=RunStatus.COMPLETED, heard_at=at)


def failed(run: RunState, data: events.RunFailed, event: Event, at: float) -> RunState:
    require_owner(run, data.owner)
    return fail(replace(run, heard_at=at), data.error or "The agent reported a failure.", at)


def expired(run: RunState, data: events.RunExpired, event: Event, at: float) -> RunState:
    if run.family.held_until is not None:
        return released(run)
    return fail(run, _EXPIRIES.get(data.deadline, f"The run's {data.deadline} deadline passed."), at)


def rollback_requested(run: RunState, data: events.RollbackRequested, event: Event, at: float) -> RunState:
    if run.family.held_until is not None:
        return released(run)
    what = "a rollback" if data.bulk is None else f"the bulk rollback {data.bulk}"
    return fail(run, f"{data.by} asked for {what}" + (f": {data.reason}" if data.reason else "."), at)


def require_owner(run: RunState, owner: str) -> None:
    if owner != run.agent.owner:
        raise Refused("another agent owns the run")


def require_running(run: RunState, owner: str) -> None:
    require_owner(run, owner)
    if run.phase is not RunStatus.RUNNING:
        raise Refused(run.failure or f"the run is {run.status}")


def require_in_time(run: RunState, event: Event) -> None:
    """Hold an agent to its timeout even while no processor is running."""
    if event.time.timestamp() - run.agent.started_at > run.agent.timeout:
        raise Refused(_EXPIRIES["timeout"])


def fail(run: RunState, failure: str, at: float) -> RunState:
    if run.failed:
        raise Refused("the run has already failed")
    run = _drop_deferred(run)
    return replace(run, phase=RunStatus.ROLLING_BACK, failure=failure, failed_at=at, touched=tuple(sorted(run.steps)))


def released(run: RunState) -> RunState:
    """A child that its parent had stopped is now undone."""
    if run.family.held_until is None:
        return run
    return replace(run, family=replace(run.family, held_until=None), touched=tuple(sorted(run.steps)))


def _drop_deferred(run: RunState) -> RunState:
    for step in run.steps.values():
        if step.status is StepStatus.DEFERRED:
            run = run.with_step(replace(step, status=StepStatus.NOT_APPLIED))
    return run
