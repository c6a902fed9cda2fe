"""Which of a run's steps are undone now (rule 4)."""

from collections.abc import Iterable
from heapq import nlargest

from rollback_processors.core.run.state import RunState, StepState
from rollback_schemas.vocabulary import CommandKind, Seen

_MOST_SIDE_BY_SIDE = 256


def newest_first(run: RunState, numbers: Iterable[int]) -> list[StepState]:
    return sorted((run.steps[number] for number in numbers), key=lambda step: step.rank, reverse=True)


def ready_to_undo(run: RunState) -> list[StepState]:
    """Those whose turn it is within the run, and that have no open command."""
    if run.sets.in_flight:
        return []
    steps = [step for step in _newest_steps(run) if step.command is None]
    if not steps:
        return steps
    # An older step's undo can be under way when a newer step is retried.
    active = (run.steps[number] for number in run.sets.active)
    running = [other for other in active if other.command is not None and other.command.order.kind == CommandKind.UNDO]
    if not running:
        return steps
    if not all(other.intent.independent for other in running):
        return []
    taken = {other.intent.resource for other in running} - {None}
    return [step for step in steps if step.intent.independent and step.intent.resource not in taken]


def blocker_of(run: RunState, step: StepState) -> StepState | None:
    """The next newer step on the resource that is with a person. It holds up only an undo that has not begun."""
    resource = step.intent.resource
    if resource is None or step.round.has_turn or step.intent.prior == Seen.APPLIED:
        return None
    cases = newest_first(run, run.sets.open_cases)
    return next((case for case in reversed(cases) if case.rank > step.rank and case.intent.resource == resource), None)


def _newest_steps(run: RunState) -> list[StepState]:
    """The newest alone, or else its independent neighbours too, one for each resource."""
    awaiting = run.sets.awaiting_verdict
    newest = run.steps[awaiting[max(awaiting)]]
    if not newest.intent.independent:
        return [newest]
    steps: dict[str | int, StepState] = {}
    for rank in nlargest(_MOST_SIDE_BY_SIDE, awaiting):
        step = run.steps[awaiting[rank]]
        if not step.intent.independent:
            break
        steps.setdefault(rank if step.intent.resource is None else step.intent.resource, step)
    return list(steps.values())
