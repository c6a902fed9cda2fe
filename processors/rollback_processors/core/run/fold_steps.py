"""How a step starts, ends and gets its verdict (rules 1, 2 and 9)."""

from rollback_processors.core.run import evidence, fold_cases, timing
from rollback_processors.core.run.fold_parts import require_open_attempt
from rollback_processors.core.run.fold_runs import require_in_time, require_owner, require_running
from rollback_processors.core.run.phases import Round, Watch
from rollback_processors.core.run.state import ANSWERED, AWAITING_VERDICT, Refused, RunState, StepState, replace
from rollback_schemas import events
from rollback_schemas.envelope import Event
from rollback_schemas.vocabulary import (
    DIFFERENCE,
    CaseOutcome,
    CaseReason,
    Method,
    Reversibility,
    StepStatus,
    known,
)

# The first method of each class is its default.
_METHODS = {
    Reversibility.FILE_STATE: (Method.UNDO, Method.SNAPSHOT),
    Reversibility.STATEFUL_EXTERNAL: (Method.PROBE, Method.SNAPSHOT, Method.EXTERNAL),
    Reversibility.TRUE_SIDE_EFFECT: (Method.NONE,),
}
RANKS_BETWEEN_NUMBERS = 2**32
_CERTAIN = (StepStatus.APPLIED, StepStatus.NOT_APPLIED)


def deferred(run: RunState, data: events.StepDeferred, event: Event, at: float) -> RunState:
    require_running(run, data.owner)
    require_open_attempt(run, data.attempt)
    if data.step in run.steps:
        raise Refused(f"step {data.step} already exists")
    return replace(run, heard_at=at).with_step(new_step(data, event, StepStatus.DEFERRED, 0))


def started(run: RunState, data: events.StepStarted, event: Event, at: float) -> RunState:
    if data.conditional:
        require_running(run, data.owner)
        require_in_time(run, event)
        require_open_attempt(run, data.attempt)
    else:
        # Its author acts without asking, so it is recorded in any phase, and joins a rollback.
        require_owner(run, data.owner)
    earlier = run.steps.get(data.step)
    if earlier is not None and earlier.status not in (StepStatus.DEFERRED, StepStatus.NOT_APPLIED):
        raise Refused(f"step {data.step} has already started")
    if earlier is not None and earlier.rewind is not None and data.conditional:
        raise Refused(f"step {data.step} lies in a part that has been rolled back")
    rank, last_rank = data.step * RANKS_BETWEEN_NUMBERS, run.last_rank_on_a_resource
    if data.resource is not None:
        # These keep the order in which they began, as turns do. Otherwise two runs could wait for each other.
        rank = last_rank = max(rank, last_rank + 1)
    step = new_step(data, event, StepStatus.STARTED, rank)
    if earlier is not None:
        step = replace(step, case=earlier.case, rewind=earlier.rewind)
    if data.attempt is not None and step.rewind is None:
        step = replace(step, rewind=run.parts.rewind_of(data.attempt))
    has_secrets = run.has_secrets or (bool(data.withheld) if data.secrets is None else data.secrets)
    return replace(run, heard_at=at, last_rank_on_a_resource=last_rank, has_secrets=has_secrets).with_step(step)


def finished(run: RunState, data: events.StepFinished, event: Event, at: float) -> RunState:
    step = run.step(data.step)
    if data.owner != step.intent.owner:
        require_owner(run, data.owner)
    if step.finish is not None:
        raise Refused(f"step {data.step} already has a result")
    outcome = StepStatus(data.outcome) if data.outcome in _CERTAIN else StepStatus.IN_DOUBT
    late = step.status is not StepStatus.STARTED and step.status is not StepStatus.DEFERRED
    time = event.time.timestamp()
    step = replace(step, finish=data, in_flight=False, finished_at=at, finish_time=time, result_came_late=late)
    if outcome is not StepStatus.NOT_APPLIED:
        step = evidence.after_result(step, data, at)
    if not late:
        step = replace(step, status=outcome)
    elif outcome is StepStatus.NOT_APPLIED:
        step = _after_late_refusal(step, event, at)
    else:
        step = _after_late_result(step, outcome, event)
    return replace(run, heard_at=at, has_secrets=run.has_secrets or data.result_masked).with_step(step)


def _after_late_refusal(step: StepState, event: Event, at: float) -> StepState:
    command = step.command
    if command is not None and command.worker is not None and command.format > 1:
        # Its undo is running, and keeps its turn: it would overwrite the work of an older step's undo.
        return replace(step, command=replace(command, outdated=True))
    return withdrawn(fold_cases.close(step, CaseOutcome.WITHDRAWN, event), at, watched=event.schemaversion > 1)


def withdrawn(step: StepState, at: float, *, watched: bool = True) -> StepState:
    """Its action turned out not to have happened. An undo that can still land is watched for the older steps' sake."""
    may_land = watched and step.undo_may_be_running and step.intent.resource is not None
    window = timing.watch_window(step) if may_land else 0
    return replace(
        fold_cases.no_longer_retried(step),
        status=StepStatus.NOT_APPLIED,
        command=None,
        round=Round(),
        watch=Watch(at + window, at) if window else None,
        check_wanted=False,
        look_wanted=False,
        drift=None,
    )


def _after_late_result(step: StepState, outcome: StepStatus, event: Event) -> StepState:
    """The rollback went ahead without this result, so what it found may have come before the effect."""
    if step.method is Method.NONE and step.status is StepStatus.NEEDS_HUMAN:
        return fold_cases.revise(step)
    retracted = step.status is StepStatus.REVERSED
    person_was_at_resource = step.status in ANSWERED and step.intent.resource is not None
    return replace(
        fold_cases.close(step, CaseOutcome.RETRIED, event),
        status=outcome,
        command=replace(step.command, outdated=True) if step.command and step.command.worker else None,
        round=Round(),
        calls=0,
        prior_is_outdated=step.watch_was_ended_by_notice or person_was_at_resource,
        watch=None,
        watch_was_ended_by_notice=False,
        look_wanted=False,
        drift=None,
        retractions=step.retractions + retracted,
        confirm_seconds=None,
        trail=(*step.trail, event) if retracted else step.trail,
    )


def abandoned(run: RunState, data: events.StepAbandoned, event: Event, at: float) -> RunState:
    step = run.step(data.step)
    status = StepStatus.IN_DOUBT if step.status is StepStatus.STARTED else step.status
    step = step.having_written(at)
    return run.with_step(replace(step, status=status, in_flight=False, agent_went_silent=data.silent))


def judged(run: RunState, data: events.Verdict, event: Event, at: float) -> RunState:
    step = run.step(data.step)
    time = event.time.timestamp()
    step = replace(
        fold_cases.no_longer_retried(step),
        command=None,
        watch=None,
        look_wanted=False,
        drift=None,
        snapshot_due_at=None,
        trail=(*step.trail, event),
        retractions=step.retractions + (step.status is StepStatus.REVERSED),
        confirm_seconds=None,
    )
    if data.status == StepStatus.UNCHANGED:
        return run.with_step(replace(step, status=StepStatus.UNCHANGED))
    if data.status == StepStatus.REVERSED and (step.method is not Method.NONE or step.intent_is_lost):
        window = timing.watch_window(step)
        return run.with_step(
            replace(
                step,
                status=StepStatus.REVERSED,
                watch=Watch(at + window, at) if window else None,
                watch_was_ended_by_notice=False,
                round=Round(),
                confirm_seconds=max(0.0, time - (step.round.first_command_time or time)),
            )
        )
    # A status that a newer version wrote is never taken for success.
    reason = known(CaseReason, data.reason, CaseReason.UNCONFIRMED)
    # The verdict must say so: in older logs a retry ended the claim, and what others did next has to count still.
    return fold_cases.opened(run, step, reason, data.detail, time, continues=bool(data.continues_case))


def resource_reused(run: RunState, data: events.ResourceReused, event: Event, at: float) -> RunState:
    step = run.step(data.step)
    if step.status is not StepStatus.REVERSED or step.watch_was_ended_by_notice:
        raise Refused("the step is not being watched")
    return run.with_step(replace(step, watch_was_ended_by_notice=True, watch=None, look_wanted=False))


def check_requested(run: RunState, data: events.CheckRequested, event: Event, at: float) -> RunState:
    step = run.step(data.step)
    if not step.can_probe:
        raise Refused(f"{step.intent.action} has no probe or snapshot to read its real state with")
    if (run.failed or run.undoes(step)) and step.status in AWAITING_VERDICT:
        raise Refused("the step is being rolled back, and is probed as part of that")
    if step.in_flight or step.status is StepStatus.DEFERRED:
        raise Refused("the step has not finished")
    return run.with_step(replace(step, check_wanted=True))


def new_step(intent: events.Intent, event: Event, status: StepStatus, rank: int) -> StepState:
    # Whatever this version cannot undo goes to a person.
    reversibility = known(Reversibility, intent.reversibility, Reversibility.TRUE_SIDE_EFFECT)
    methods = _METHODS[reversibility]
    word = Method.SNAPSHOT if intent.method == DIFFERENCE else intent.method
    method = methods[0] if word is None else known(Method, word, Method.NONE)
    return StepState(
        intent,
        reversibility,
        method if method in methods else Method.NONE,
        status,
        in_flight=status is StepStatus.STARTED,
        trail=(event,),
        rank=rank,
        after=intent.expected,
        # Only an outside system lags, and nothing of the ledger's comes before the first turn.
        prior_checked=intent.prior_checked
        or intent.resource is None
        or intent.turn == 1
        or reversibility is not Reversibility.STATEFUL_EXTERNAL,
    )
