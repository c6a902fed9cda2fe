"""How a run is divided into parts, and how a rewind marks what the rules are then to undo (rule 12)."""

from rollback_processors.core.run.fold_runs import require_running
from rollback_processors.core.run.parts import Attempt, Rewind, Savepoint
from rollback_processors.core.run.state import AWAITING_VERDICT, Refused, RunState, replace
from rollback_schemas import events
from rollback_schemas.envelope import Event
from rollback_schemas.limits import MAX_ATTEMPT_DEPTH, MAX_MARKS
from rollback_schemas.vocabulary import GONE, WHOLE_RUN, RunStatus, StepStatus

_NAMES_LISTED = 10


def attempt_started(run: RunState, data: events.AttemptStarted, event: Event, at: float) -> RunState:
    require_running(run, data.owner)
    require_open_attempt(run, data.within)
    parts = run.parts
    if data.attempt in parts.attempts:
        raise Refused(f"attempt {data.attempt} has already started")
    if data.within is not None and data.within not in parts.attempts:
        raise Refused(f"the run has no attempt {data.within}")
    if len(list(parts.around(data.within))) >= MAX_ATTEMPT_DEPTH:
        raise Refused(f"attempts nest at most {MAX_ATTEMPT_DEPTH} deep")
    run, mark = run.marked()
    attempts = parts.attempts.set(data.attempt, Attempt(data.attempt, data.within, mark))
    return replace(run, heard_at=at, parts=replace(parts, attempts=attempts))


def savepoint_set(run: RunState, data: events.SavepointSet, event: Event, at: float) -> RunState:
    require_running(run, data.owner)
    require_open_attempt(run, data.attempt)
    parts = run.parts
    if data.name in parts.savepoints:
        raise Refused(f"the run already has a savepoint {data.name!r}")
    if len(parts.savepoints) >= MAX_MARKS:
        raise Refused(f"a run is limited to {MAX_MARKS:,} savepoints")
    run, mark = run.marked()
    savepoints = parts.savepoints.set(data.name, Savepoint(data.name, len(parts.savepoints) + 1, data.attempt, mark))
    return replace(run, heard_at=at, parts=replace(parts, savepoints=savepoints, usable=(*parts.usable, data.name)))


def rewind_started(run: RunState, data: events.RewindStarted, event: Event, at: float) -> RunState:
    require_running(run, data.owner)
    if data.attempt is not None and data.attempt not in run.parts.attempts:
        raise Refused(f"the run has no attempt {data.attempt}")
    savepoint = None if data.to is None else usable_savepoint(run, data.to, by_its_agent=True)
    cause = data.error or "The agent asked for it."
    return _rewound(replace(run, heard_at=at), savepoint, data.attempt, cause, event, at)


def rewind_requested(run: RunState, data: events.RewindRequested, event: Event, at: float) -> RunState:
    cause = f"{data.by} asked for it" + (f": {data.reason}" if data.reason else ".")
    return _rewound(run, usable_savepoint(run, data.to, by_its_agent=False), None, cause, event, at)


def require_open_attempt(run: RunState, attempt: int | None) -> None:
    if attempt is None:
        return
    if attempt not in run.parts.attempts and not run.holes:
        raise Refused(f"the run has no attempt {attempt}")
    if run.parts.rewind_of(attempt) is not None:
        raise Refused(f"attempt {attempt} has been rolled back")


def usable_savepoint(run: RunState, name: str, *, by_its_agent: bool) -> Savepoint:
    if run.failed:
        raise Refused("the whole run has failed, and is rolled back")
    if run.phase is not RunStatus.COMPLETED and not by_its_agent:
        raise Refused(f"the run is {run.phase}, and only its own agent can rewind it before it has completed")
    parts = run.parts
    if (savepoint := parts.savepoints.get(name)) is None:
        names = ", ".join(map(repr, parts.usable[-_NAMES_LISTED:]))
        known = (
            f"Its {'latest ' * (len(parts.usable) > _NAMES_LISTED)}savepoints are: {names}" if names else "It has none"
        )
        raise Refused(f"the run has no savepoint {name!r}. {known}")
    if savepoint.passed_by is not None:
        part = parts.rewinds[savepoint.passed_by].part
        raise Refused(f"the savepoint {name!r} is gone, since it lay in the {part}, which was rolled back")
    if len(parts.rewinds) >= MAX_MARKS:
        raise Refused(f"a run is limited to {MAX_MARKS:,} rewinds")
    return savepoint


def _rewound(
    run: RunState, savepoint: Savepoint | None, attempt: int | None, cause: str, event: Event, at: float
) -> RunState:
    parts = run.parts
    number = len(parts.rewinds) + 1
    if savepoint is not None:
        since = savepoint.mark
    else:
        ended = parts.attempts[attempt or 0]
        if ended.rewind is not None:
            raise Refused(f"attempt {attempt} has been rolled back")
        since, parts = (
            ended.mark,
            replace(parts, attempts=parts.attempts.set(ended.number, replace(ended, rewind=number))),
        )
    run, mark = run.marked()
    rewind = Rewind(number, savepoint, attempt, since, mark.place, cause, at)
    parts = replace(parts, rewinds=parts.rewinds.set(number, rewind), by_event=parts.by_event.set(event.id, number))
    run = _past_savepoints(replace(run, parts=parts), rewind)
    steps = [step for step in run.steps_after(since) if step.number != WHOLE_RUN and parts.covers(rewind, step)]
    children = [child for child in run.family.children_after(since.place) if parts.covers(rewind, child)]
    # All that an overlapping rewind has not finished joins this one's lane, so that the order holds across both.
    unfinished = [step.rewind for step in steps if step.status in AWAITING_VERDICT or step.in_flight]
    unfinished += [child.rewind for child in children if child.stands]
    if lanes := sorted({lane for lane in map(parts.lane_of, unfinished) if lane is not None}):
        run = replace(run, parts=run.parts.with_lanes_merged(lanes, number))
    for step in steps:
        if step.rewind is None or step.status not in GONE:
            status = StepStatus.NOT_APPLIED if step.status is StepStatus.DEFERRED else step.status
            run = run.with_step(replace(step, rewind=number, status=status))
    for child in children:
        run = replace(run, family=run.family.with_child(replace(child, rewind=number)))
    return run


def _past_savepoints(run: RunState, rewind: Rewind) -> RunState:
    parts = run.parts
    savepoints, first = parts.savepoints, len(parts.usable)
    while first and savepoints[parts.usable[first - 1]].mark.place > rewind.since.place:
        first -= 1
    kept = []
    for savepoint in (parts.savepoints[name] for name in parts.usable[first:]):
        if parts.covers(rewind, savepoint):
            savepoints = savepoints.set(savepoint.name, replace(savepoint, passed_by=rewind.number))
        else:
            kept.append(savepoint.name)
    return replace(run, parts=replace(parts, savepoints=savepoints, usable=(*parts.usable[:first], *kept)))
