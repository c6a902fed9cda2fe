"""What a run must tell its children and its parent (rule 13)."""

from collections.abc import Iterator

from rollback_processors.core.run import order, timing
from rollback_processors.core.run.state import Moment, RunState
from rollback_processors.core.run.undoing import Next
from rollback_schemas import events
from rollback_schemas.vocabulary import RunStatus


def children_to_recall(run: RunState, moment: Moment) -> Iterator[Next]:
    """Each is stopped at once, so that it adds nothing and its true side effects get their cases."""
    family, in_turn = run.family, order.children_in_turn(run)
    owed = family.standing if run.failed else family.rewinding
    for rank in sorted(owed, reverse=True):
        child = family.children[owed[rank]]
        has_its_turn = rank in in_turn
        if run.holes and not child.has_its_turn:
            yield events.ChildGivenUp(child=child.id)
        elif child.recalled_at is None or (has_its_turn and not child.has_its_turn):
            yield events.ChildRecalled(child=child.id, undo=has_its_turn)
        elif not child.failed:
            # Once it has answered, its own deadlines see to it that it ends.
            deadline = max(child.recalled_at + timing.LONGEST_WAIT_FOR_A_CHILD, moment.deadlines_from)
            yield events.ChildGivenUp(child=child.id) if moment.now >= deadline else deadline


def end_of_hold(run: RunState, moment: Moment) -> Iterator[Next]:
    if (until := run.family.held_until) is not None and run.status is RunStatus.ROLLING_BACK:
        yield events.RunExpired(deadline="parent") if moment.now >= until else until


def notice_for_parent(run: RunState, moment: Moment) -> Iterator[Next]:
    if owes_a_notice(run):
        revision = 1 if run.family.notice is None else run.family.notice.revision + 1
        yield events.ParentNotified(status=str(run.status), failed=run.failed, revision=revision)


def owes_a_notice(run: RunState) -> bool:
    if run.family.parent is None:
        return False
    if (notice := run.family.notice) is None:
        return run.has_acted or run.phase is not RunStatus.RUNNING
    return (notice.status, notice.failed) != (run.status, run.failed)
