"""Which of a run's steps and children are undone now (rule 4).

A whole rollback has one order. Each rewind has its own, its *lane*, so that concurrent attempts do not wait for each
other. Lanes meet only at resources, as runs do. But where a part overlaps an unfinished one, their lanes merge.
"""

from collections.abc import Iterable
from heapq import nlargest

from rollback_processors.core.maps import EMPTY, Map
from rollback_processors.core.run.state import RunState, StepState
from rollback_schemas.vocabulary import CommandKind, Seen

_MOST_SIDE_BY_SIDE = 256

_Lane = int | None
"""A rewind's number, or `None` for the whole rollback."""


def newest_first(run: RunState, numbers: Iterable[int]) -> list[StepState]:
    return sorted((run.steps[number] for number in numbers), key=lambda step: step.rank, reverse=True)


def yet_to_undo(run: RunState) -> list[int]:
    if run.failed:
        return list(run.sets.awaiting_verdict.values())
    return [number for lane in run.parts.lanes.values() for number in lane.values()]


def ready_to_undo(run: RunState) -> list[StepState]:
    """Those whose turn it is within the run, and that have no open command."""
    if run.undoes_all:
        return _ready_in(run, None)
    return [step for lane in sorted(run.parts.lanes) for step in _ready_in(run, lane)]


def children_in_turn(run: RunState) -> set[int]:
    """By rank."""
    return {
        rank
        for lane, rank in _newest_children(run).items()
        if rank > _newest_rank(_awaiting(run, lane)) and not _steps_of(run, lane, run.sets.in_flight)
    }


def blocker_of(run: RunState, step: StepState) -> StepState | None:
    """The next newer step on the resource that is with a person. It holds up only an undo that has not begun."""
    resource = step.intent.resource
    if resource is None or not run.sets.cases_on_resources or step.round.has_turn or step.intent.prior == Seen.APPLIED:
        return None
    cases = [run.steps[number] for number in run.sets.cases_on_resources]
    blockers = [case for case in cases if case.rank > step.rank and case.intent.resource == resource]
    return min(blockers, key=lambda case: case.rank, default=None)


def _ready_in(run: RunState, lane: _Lane) -> list[StepState]:
    sets = run.sets
    if not _awaiting(run, lane) or (sets.in_flight and _steps_of(run, lane, sets.in_flight)):
        return []
    steps = [step for step in _newest_steps(run, lane) if step.command is None]
    if not (steps and sets.busy):
        return steps
    # An older step's undo can be under way when a newer step is retried.
    busy = _steps_of(run, lane, sets.busy)
    running = [other for other in busy if other.command is not None and other.command.order.kind == CommandKind.UNDO]
    if not running:
        return steps
    if not all(other.intent.independent for other in running):
        return []
    taken = {other.intent.resource for other in running} - {None}
    return [step for step in steps if step.intent.independent and step.intent.resource not in taken]


def _newest_steps(run: RunState, lane: _Lane) -> list[StepState]:
    """The newest alone, or else its independent neighbours too, one for each resource. A child is not independent."""
    awaiting = _awaiting(run, lane)
    child_rank = _newest_children(run).get(lane, -1) if run.family.children else -1
    newest = run.steps[awaiting[awaiting.greatest()]]
    if not newest.intent.independent:
        return [newest] if newest.rank > child_rank else []
    steps: dict[str | int, StepState] = {}
    for rank in nlargest(_MOST_SIDE_BY_SIDE, awaiting):
        step = run.steps[awaiting[rank]]
        if not step.intent.independent or rank < child_rank:
            break
        steps.setdefault(rank if step.intent.resource is None else step.intent.resource, step)
    return list(steps.values())


def _newest_children(run: RunState) -> dict[_Lane, int]:
    """The rank of each lane's newest child that is yet to be undone."""
    family = run.family
    if run.undoes_all:
        return {None: family.standing.greatest()} if family.standing else {}
    children = (family.children[family.rewinding[rank]] for rank in sorted(family.rewinding))
    return {run.parts.lane_of(child.rewind): child.rank for child in children}


def _newest_rank(awaiting: Map[int, int]) -> int:
    return awaiting.greatest() if awaiting else 0


def _awaiting(run: RunState, lane: _Lane) -> Map[int, int]:
    return run.sets.awaiting_verdict if lane is None else run.parts.lanes.get(lane, EMPTY)


def _steps_of(run: RunState, lane: _Lane, numbers: Iterable[int]) -> list[StepState]:
    steps = (run.steps[number] for number in numbers)
    return [step for step in steps if lane is None or run.parts.lane_of(step.rewind) == lane]
