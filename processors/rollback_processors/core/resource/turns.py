"""Undos on a resource go by turn, newest first. Within one rollback, whole or partial, its own order is that order."""

from collections.abc import Container, Sequence
from typing import NamedTuple

from rollback_processors.core.resource.uses import ROLLING_BACK, Stage, Use
from rollback_processors.core.run.state import StepState
from rollback_processors.core.run.undoing import LATE_RESULT
from rollback_schemas.snapshots import alike
from rollback_schemas.vocabulary import CommandKind, Method, UndoOutcome


class Obstruction(NamedTuple):
    """Why an undo must wait, or must not be made at all."""

    outcome: UndoOutcome
    reason: str
    by: Use


def obstruction(
    ours: Use, step: StepState, uses: Sequence[Use], undone_since: Sequence[StepState], apart: Container[Use] = ()
) -> Obstruction | None:
    """`undone_since` has the older steps that were undone after ours had acted.

    `apart` has the steps of our own run that are not undone together with ours. They count as another run's would.
    """
    waits = []
    for use in uses:
        found = None if use.stage == Stage.GONE or use[:2] == ours[:2] else _between(ours, step, use, use in apart)
        if found is not None and found.outcome is UndoOutcome.CONFLICT:
            return found
        waits += [found] if found else []
    if step.result_came_late and undone_since:
        return Obstruction(UndoOutcome.CONFLICT, LATE_RESULT, ours)
    # A reopened step's undo may put back any state, and nothing else kept the older steps from going first.
    if any(step.was_reopened or step.method is Method.SNAPSHOT or may_be_opposites(old, step) for old in undone_since):
        reason = "An older step on the same resource has been undone since, and this undo might bring its change back."
        return Obstruction(UndoOutcome.CONFLICT, reason, ours)
    return max(waits, key=lambda wait: wait.by.turn, default=None)


def as_a_rival(use: Use, its_step: StepState) -> Use:
    """An undo with no open command asks for its turn again before it writes, so a late result need not wait for it.

    It must not, either: that undo may be held up, within its run, by one that waits for the late step.
    """
    may_write = its_step.command is not None and its_step.command.kind == CommandKind.UNDO
    return use._replace(stage=Stage.QUEUED) if use.stage == Stage.UNDOING and not may_write else use


def last_turn(ours: Use, uses: Sequence[Use]) -> int:
    return max([ours.turn, *(use.turn for use in uses if use.stage not in (Stage.HOLDING, Stage.GONE))])


def may_be_opposites(older: StepState, newer: StepState) -> bool:
    """Whether the state before `older` can look like the change of `newer`, as that before a grant does to a revoke."""
    one, other = older.intent, newer.intent
    if older.method is Method.SNAPSHOT and newer.method is Method.SNAPSHOT:
        return not newer.after or any(alike(one.before, after, other.ignore) for after in newer.after)
    if one.action != other.action:
        return True
    return any(isinstance(value, bool) and value != one.args.get(name) for name, value in other.args.items())


def _between(ours: Use, step: StepState, other: Use, is_apart: bool) -> Obstruction | None:
    def conflict(reason: str) -> Obstruction:
        return Obstruction(UndoOutcome.CONFLICT, reason, other)

    def wait(reason: str) -> Obstruction:
        return Obstruction(UndoOutcome.POSTPONED, reason, other)

    same_run = other.run_id == ours.run_id and not is_apart
    if is_apart and other.turn == ours.turn == 0:
        other = other._replace(turn=other.number - ours.number)  # With no turns given, the numbers have to do.
    # An older holder is one in whose action our run is nested, and may be waiting for this very rollback.
    if other.stage == Stage.HOLDING and not same_run and other.turn >= ours.turn:
        return wait(f"Step {other.id} is using the same resource.")
    if other.turn < ours.turn:
        # It may have looked before our result, or a person, reopened us.
        is_racing = (step.result_came_late or step.was_reopened) and other.stage == Stage.UNDOING and not same_run
        return wait(f"Step {other.id} is being undone on the same resource.") if is_racing else None
    is_unfinished = other.stage == Stage.STANDING or other.stage in ROLLING_BACK
    if other.turn == ours.turn:
        # Agents that give no turns leave them all at 0, and the steps of one such run go by their order in it.
        if is_unfinished and not (same_run and ours.turn == 0):
            return conflict(f"Step {other.id} took the same turn on the resource, so it is not known which came last.")
        return None
    if step.result_came_late:
        return conflict(LATE_RESULT)
    if same_run or not is_unfinished:
        return None
    if other.stage == Stage.STANDING:
        return conflict(f"Step {other.id} has since used the same resource.")
    return wait(f"Step {other.id} is newer, and is not undone yet.")
