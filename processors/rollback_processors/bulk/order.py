"""Lets an undo wait for a newer step that a bulk rollback has yet to reach, where it would otherwise conflict."""

from collections.abc import Iterator

from rollback_processors.core import RunState, StepState
from rollback_processors.core.resource.uses import Stage, Use
from rollback_processors.core.run.state import AWAITING_VERDICT
from rollback_processors.families import Load, tree_of
from rollback_processors.storage import Queries, bulk_rows
from rollback_schemas.vocabulary import CaseReason, StepStatus


def is_about_to_be_undone(use: Use, waiter: StepState, app: str, queries: Queries, load: Load) -> bool:
    """For a step that stood when `use` was read. `app` is the waiter's."""
    listed = bulk_rows.listed_ancestor(queries, use.run_id)
    if listed is None:
        return False
    is_in_line = listed == use.run_id or _cannot_wait_for(waiter, load(use.run_id), listed, load)
    # Read last: the step may have been reached, and even undone, since `use` was.
    its = bulk_rows.standing_of(queries, use.run_id, use.number)
    if its.stage != Stage.STANDING:
        return True
    return is_in_line and (its.status in AWAITING_VERDICT or _is_retried_by_itself(its, waiter, app))


def _is_retried_by_itself(its: bulk_rows.Standing, waiter: StepState, app: str) -> bool:
    """A worker that comes late finds cases, and retries them in no order. What blocks one is judged by itself."""
    if its.status != StepStatus.NEEDS_HUMAN or its.claimed_by is not None:
        return False
    is_for_the_same_worker = its.app == app and its.site in (None, waiter.site)
    return its.reason == CaseReason.BLOCKED or (its.reason == CaseReason.NO_HANDLER and is_for_the_same_worker)


def _cannot_wait_for(waiter: StepState, child: RunState, ancestor_id: str, load: Load) -> bool:
    """A child waits for all that its ancestors did after it joined, which is not all newer than its own steps.

    If that is all newer than the waiter, waits only ever lead to later steps, and so never round in a circle.
    """
    began = waiter.trail[0].time
    while child.id != ancestor_id:
        if (handle := child.family.parent) is None or (parent := load(handle.run_id)).family.depth != handle.depth:
            return False
        joined = parent.family.children.get(child.id)
        if joined is None or not joined.stands:
            return False
        if any(
            step.status in AWAITING_VERDICT and step.trail[0].time <= began
            for step in _after(joined.rank, parent, load)
        ):
            return False
        child = parent
    return True


def _after(rank: int, parent: RunState, load: Load) -> Iterator[StepState]:
    yield from (step for step in parent.steps.values() if step.rank > rank)
    later = [child for child in parent.family.children_after() if child.rank > rank]
    for tree in tree_of(parent, load, later).children.values():
        yield from (step for run in tree.runs() for step in run.steps.values())
