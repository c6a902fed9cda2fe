"""How children join a run, and what passes between them and their parent (rule 13)."""

from rollback_processors.core.run import fold_holes, timing
from rollback_processors.core.run.family import Child, Nested
from rollback_processors.core.run.fold_runs import fail, released, require_owner
from rollback_processors.core.run.fold_steps import RANKS_BETWEEN_NUMBERS
from rollback_processors.core.run.state import Refused, RunState, replace
from rollback_schemas import events
from rollback_schemas.envelope import Event
from rollback_schemas.handles import NOT_GIVEN_OUT, TOO_DEEP, TOO_MANY, Handle, read_handle
from rollback_schemas.limits import MAX_ANCESTORS, MAX_CHILDREN
from rollback_schemas.vocabulary import RunStatus, known

_NEXT_STEPS = (
    "Look at the child with `rollback-ledger show`. Roll it back by itself or by hand, and close this case.",
)


def objection_to_child(run: RunState, handle: Handle) -> str | None:
    """It tells the handle's holder nothing of the run but why the child may not start."""
    if not _is_genuine(run, handle):
        return NOT_GIVEN_OUT
    if run.failed:
        return "its parent has failed"
    if _rewind_over(run, handle) is not None:
        return "the part of its parent that gave out the handle has been rolled back"
    if handle.depth >= MAX_ANCESTORS:
        return TOO_DEEP
    if len(run.family.children) >= MAX_CHILDREN:
        return TOO_MANY
    return None


def child_joined(run: RunState, data: events.ChildJoined, event: Event, at: float) -> RunState:
    handle = read_handle(data.handle)
    if data.child == run.id:
        raise Refused("a run cannot be its own child")
    if objection := objection_to_child(run, handle):
        raise Refused(objection)
    if (child := run.family.children.get(data.child)) is None:
        return _with_new_child(run, handle, data.child, data.app, placed=data.placed)
    if child.rewind is not None:
        raise Refused("the part of its parent that it joined has been rolled back")
    return run


def child_reported(run: RunState, data: events.ChildReported, event: Event, at: float) -> RunState:
    if data.child not in run.family.children:
        # Its agent acted without joining first, or that event is lost. It joins even a rollback.
        handle = read_handle(data.handle)
        if not (data.has_acted and _is_genuine(run, handle)) or data.child == run.id:
            raise Refused("the run has no such child")
        run = _with_new_child(run, handle, data.child, data.app, placed=False)
    child = run.family.children[data.child]
    if data.revision < child.revision:
        raise Refused("a later report has come")
    # A status that a newer version wrote is never taken for success.
    status = known(RunStatus, data.status, RunStatus.NEEDS_HUMAN)
    given_up = child.given_up and not data.failed
    return _with(run, replace(child, status=status, failed=data.failed, revision=data.revision, given_up=given_up))


def child_recalled(run: RunState, data: events.ChildRecalled, event: Event, at: float) -> RunState:
    child = _child(run, data.child)
    recalled_at = at if child.recalled_at is None else child.recalled_at
    return _with(run, replace(child, recalled_at=recalled_at, has_its_turn=child.has_its_turn or data.undo))


def child_given_up(run: RunState, data: events.ChildGivenUp, event: Event, at: float) -> RunState:
    child = _child(run, data.child)
    why = "part of this run's record cannot be read" if run.holes else "it has not answered"
    run = _with(run, replace(child, given_up=True))
    detail = f"The child run {child.id} is not known to be rolled back: {why}."
    return fold_holes.with_own_case(run, detail, event, _NEXT_STEPS, adds=True)


def parent_notified(run: RunState, data: events.ParentNotified, event: Event, at: float) -> RunState:
    return replace(run, family=replace(run.family, notice=data))


def run_recalled(run: RunState, data: events.RunRecalled, event: Event, at: float) -> RunState:
    parent = run.family.parent
    if parent is None or parent.run_id != data.parent:
        raise Refused("that run is not its parent")
    if run.failed:
        return released(run) if data.undo else run
    run = fail(run, f"Its parent, run {data.parent}, rolled it back.", at)
    return run if data.undo else replace(run, family=replace(run.family, held_until=at + timing.LONGEST_WAIT_FOR_TURN))


def run_nested(run: RunState, data: events.RunNested, event: Event, at: float) -> RunState:
    require_owner(run, data.owner)
    run, mark = run.marked()
    nested = run.family.nested
    nested = nested.set(len(nested), Nested(data.run_id, mark.place, data.attempt))
    return replace(run, family=replace(run.family, nested=nested))


def _is_genuine(run: RunState, handle: Handle) -> bool:
    is_signed = any(owner and handle.is_signed_by(owner) for owner in (run.agent.owner, *run.agent.former_owners))
    return is_signed and (handle.run_id, handle.depth) == (run.id, run.family.depth)


def _rewind_over(run: RunState, handle: Handle) -> int | None:
    """The rewind that has undone the place where the handle was taken."""
    parts, attempt = run.parts, handle.attempt or None
    for number in range(handle.rewinds + 1, len(parts.rewinds) + 1):
        rewind = parts.rewinds[number]
        is_after = rewind.savepoint is not None and rewind.savepoint.number <= handle.savepoints
        if is_after and parts.is_within(attempt, rewind.attempt):
            return number
    return parts.rewind_of(attempt)


def _with_new_child(run: RunState, handle: Handle, child_id: str, app: str, *, placed: bool) -> RunState:
    run, mark = run.marked()
    rank = max(run.last_number * RANKS_BETWEEN_NUMBERS, run.last_rank_on_a_resource) + 1
    child = Child(child_id, app, mark, rank, handle.attempt or None, placed, _rewind_over(run, handle))
    return _with(replace(run, last_rank_on_a_resource=rank), child)


def _child(run: RunState, child_id: str) -> Child:
    if (child := run.family.children.get(child_id)) is None:
        raise Refused("the run has no such child")
    return child


def _with(run: RunState, child: Child) -> RunState:
    return replace(run, family=run.family.with_child(child))
