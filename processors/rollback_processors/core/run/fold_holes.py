"""What an event that cannot be read means for its run (rule 11).

The run gets a case of its own, at step 0, so it can never be `rolled_back`. What follows the hole was written by
someone who may have known the lost event, so it is given whatever that event would have set up, and counts as it did.
"""

from rollback_processors.core.run import fold_cases
from rollback_processors.core.run.fold_runs import fail
from rollback_processors.core.run.fold_steps import RANKS_BETWEEN_NUMBERS, new_step
from rollback_processors.core.run.state import NEVER, Agent, Hole, RunState, StepState, replace
from rollback_schemas import events
from rollback_schemas.envelope import Event
from rollback_schemas.events.agents import Owned
from rollback_schemas.events.unreadable import Legible
from rollback_schemas.limits import clip
from rollback_schemas.records import Payload
from rollback_schemas.vocabulary import WHOLE_RUN, CaseReason, Method, Purpose, Reversibility, RunStatus, StepStatus

_UNKNOWN = "(unknown)"
_LEASE = 30.0
_FAILURE_LOST = "The event that says why cannot be read."
_NEXT_STEPS = (
    "Find out what the run did. `rollback-ledger export` has the bytes that could not be read.",
    "Make up for anything that should not stand and that no step shows, and close this case.",
    "If the run has failed, then retry the cases of its steps, or undo those by hand.",
)


def met(run: RunState, hole: Hole, at: float) -> RunState:
    """A dead letter that is not known to be the run's own is only kept in mind."""
    run = replace(run, refusal=None, touched=())
    if hole.data.dead_letter and not _is_surely_lost(run, hole.data):
        suspects = (*run.suspects, hole) if _may_prove_lost(run, hole.data) else run.suspects
        return replace(run, suspects=suspects, refusal="nothing shows that the run depends on it")
    head_before_holes = run.head_before_holes if _is_at_a_hole(run) else run.head
    return _opened(replace(run, head=hole.event.id, head_before_holes=head_before_holes), hole, at)


def follows_a_hole(run: RunState, decision: Event) -> bool:
    """A decision may name the lost event itself as its cause. Processors of format 1 passed over dead letters."""
    if not _is_at_a_hole(run):
        return False
    hole = run.holes[-1].data
    skips_it = decision.causationid == run.head_before_holes
    if hole.dead_letter:
        return skips_it and decision.schemaversion == 1
    return not (skips_it and hole.is_a(*events.AGENT_EVENTS, *events.WORKER_EVENTS))


def bridged(run: RunState, event: Event, at: float) -> RunState:
    """The state that a readable event takes for granted."""
    data = event.data
    if lost := next((hole for hole in run.suspects if _proves_lost(run, data, hole.data)), None):
        run = _opened(replace(run, suspects=tuple(hole for hole in run.suspects if hole is not lost)), lost, at)
    if not run.holes:
        return run
    if isinstance(data, Owned) and not isinstance(data, events.RunStarted):
        run = _with_owner(run, data)
    if not isinstance(data, events.StepFinished | events.StepAbandoned | events.CommandIssued | events.Verdict):
        return run
    if data.step not in run.steps:
        run = run.with_step(_without_intent(run, data.step, Legible(), event))
    is_rollback = isinstance(data, events.CommandIssued) and data.purpose == Purpose.ROLLBACK
    if (is_rollback or isinstance(data, events.Verdict)) and not run.failed and run.steps[data.step].rewind is None:
        run = fail(run, _FAILURE_LOST, at)
    if is_rollback or (isinstance(data, events.Verdict) and data.status == StepStatus.UNCHANGED):
        # No step is undone while one of the same rollback is in flight.
        for number in run.sets.in_flight:
            if run.undoes_together(run.steps[data.step], number):
                run = _without_result(run, number, at)
    return run


def _is_at_a_hole(run: RunState) -> bool:
    return bool(run.holes) and run.holes[-1].event.id == run.head


def _is_surely_lost(run: RunState, letter: events.EventUnreadable) -> bool:
    """Whether it tells of work by the run's agent that the record would otherwise never show."""
    legible = letter.legible
    if run.phase is None:
        return False
    if legible.owner is None:
        return letter.cut_off and letter.is_a(events.StepStarted) and legible.subject == run.id
    if legible.owner != run.agent.owner:
        return False
    if letter.is_a(events.StepFinished):
        step = None if legible.step is None else run.steps.get(legible.step)
        return step is not None and step.finish is None and not step.in_flight
    # The author of a conditional intent has seen that it did not count, and did not act.
    return letter.may_be(events.StepStarted) and not legible.conditional


def _may_prove_lost(run: RunState, letter: events.EventUnreadable) -> bool:
    if letter.is_a(events.RunStarted, events.RunResumed):
        return letter.legible.owner is not None
    if letter.legible == Legible() and any(hole.data.legible == Legible() for hole in run.suspects):
        return False
    return letter.may_be(events.StepStarted, events.StepFinished) and letter.legible.owner in (None, run.agent.owner)


def _proves_lost(run: RunState, data: Payload, letter: events.EventUnreadable) -> bool:
    """Whether the run went on as if the dead letter had counted."""
    legible = letter.legible
    if isinstance(data, events.StepAbandoned):
        return letter.is_a(events.StepFinished) and legible.step == data.step and legible.owner is not None
    if not isinstance(data, Owned) or isinstance(data, events.RunStarted | events.RunResumed):
        return False
    if data.owner != run.agent.owner:
        if run.phase is None:
            return letter.may_be(events.RunStarted) and legible.owner in (None, data.owner)
        return run.phase is RunStatus.PAUSED and letter.is_a(events.RunResumed) and legible.owner == data.owner
    if not isinstance(data, events.StepFinished) or data.outcome == StepStatus.NOT_APPLIED:
        return False
    return data.step not in run.steps and letter.may_be(events.StepStarted) and legible.step in (None, data.step)


def _opened(run: RunState, hole: Hole, at: float) -> RunState:
    data, legible = hole.data, hole.data.legible
    run = replace(run, holes=(*run.holes, hole), heard_at=at)
    if run.phase is None:
        agent = Agent(legible.app or _UNKNOWN, "", _LEASE, hole.event.time.timestamp())
        run = replace(run, phase=RunStatus.RUNNING, agent=agent)
    if data.is_a(events.StepStarted) and legible.step is not None:
        earlier = run.steps.get(legible.step)
        if earlier is None or earlier.status in (StepStatus.DEFERRED, StepStatus.NOT_APPLIED):
            run = run.with_step(_without_intent(run, legible.step, legible, hole.event))
    if data.is_a(events.StepFinished) and legible.step is not None and legible.step in run.sets.in_flight:
        run = _without_result(run, legible.step, at)
    if data.is_a(events.RunFailed, events.RunExpired, events.RollbackRequested, events.RunRecalled) and not run.failed:
        run = fail(run, _FAILURE_LOST, at)
    if data.is_a(events.ImportFinished):
        run = replace(run, importing=False, touched=tuple(sorted(run.steps)))
    for step in run.steps.values():
        if _may_have_been_withdrawn(step, data):
            retractions = step.retractions + (step.status is StepStatus.REVERSED)
            step = replace(step, status=StepStatus.REVERSING, watch=None, drift=None, retractions=retractions)
            run = run.with_step(replace(step, confirm_seconds=None))
    return _with_case(run, hole)


def _may_have_been_withdrawn(step: StepState, hole: events.EventUnreadable) -> bool:
    """By a retraction, or by a result that came after the verdict."""
    if step.status not in (StepStatus.REVERSED, StepStatus.UNCHANGED) or hole.legible.step not in (None, step.number):
        return False
    if hole.may_be(events.Verdict) and (step.drift is not None or hole.legible.step is not None):
        return True
    return step.finish is None and not step.result_is_lost and hole.may_be(events.StepFinished)


def _with_case(run: RunState, hole: Hole) -> RunState:
    accounts = " ".join(each.data.account for each in run.holes)
    detail = f"Part of the run's record cannot be read, so nothing of it is undone without a person. {accounts}"
    return with_own_case(run, detail, hole.event, _NEXT_STEPS)


def with_own_case(
    run: RunState, detail: str, event: Event, next_steps: tuple[str, ...], *, adds: bool = False
) -> RunState:
    """Open the case about the run's record. If that is open, the detail replaces what it says, or is added to it."""
    step = run.steps.get(WHOLE_RUN)
    if step is not None and step.case is not None and step.status is StepStatus.NEEDS_HUMAN:
        return run.with_step(fold_cases.revise(step, detail=clip(f"{step.case.detail} {detail}" if adds else detail)))
    if step is None:
        step = _without_intent(run, WHOLE_RUN, Legible(action="(the run's record)"), event, next_steps)
        finish = events.StepFinished(owner="", step=WHOLE_RUN, outcome=StepStatus.APPLIED)
        step = replace(step, finish=finish)
    time = max(event.time.timestamp(), run.agent.started_at)
    return fold_cases.opened(run, step, CaseReason.UNREADABLE, clip(detail), time)


def _without_intent(
    run: RunState, number: int, legible: Legible, event: Event, next_steps: tuple[str, ...] = ()
) -> StepState:
    """No handler is ever called for such a step. It keeps its place on its resource, if that is legible."""
    intent = events.StepStarted(
        owner=run.agent.owner,
        step=number,
        action=legible.action or _UNKNOWN,
        reversibility=legible.reversibility or Reversibility.TRUE_SIDE_EFFECT,
        method=Method.NONE,
        resource=legible.resource,
        turn=legible.turn,
        next_steps=next_steps,
    )
    step = new_step(intent, event, StepStatus.STARTED, number * RANKS_BETWEEN_NUMBERS)
    return replace(step, in_flight=False, intent_is_lost=True)


def _without_result(run: RunState, number: int, at: float) -> RunState:
    step = run.steps[number]
    status = StepStatus.IN_DOUBT if step.status is StepStatus.STARTED else step.status
    return run.with_step(replace(step.having_written(at), status=status, in_flight=False, result_is_lost=True))


def _with_owner(run: RunState, data: Owned) -> RunState:
    """The lost event may have handed the run to this agent."""
    if run.agent.owner and not any(hole.data.may_be(events.RunPaused, events.RunResumed) for hole in run.holes):
        return run
    if run.phase is RunStatus.RUNNING and isinstance(data, events.RunResumed):
        return replace(run, phase=RunStatus.PAUSED, agent=replace(run.agent, paused_until=NEVER))
    is_at_work = run.phase is RunStatus.PAUSED and isinstance(data, events.Intent | events.RunCompleted)
    return replace(
        run, phase=RunStatus.RUNNING if is_at_work else run.phase, agent=replace(run.agent, owner=data.owner)
    )
