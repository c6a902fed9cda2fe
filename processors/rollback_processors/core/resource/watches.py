"""Whether a read of the resource speaks of a given step, or of what others have done there since (rule 9)."""

from collections.abc import Sequence
from typing import Literal

from rollback_processors.core.resource.uses import ROLLING_BACK, Stage, Use, fingerprint
from rollback_schemas.commands import Command
from rollback_schemas.vocabulary import UNKNOWN, Method, Obstacle, Seen


def obstacle_to_reading(ours: Use, uses: Sequence[Use]) -> tuple[Obstacle, str] | None:
    """A step that was refused, or found nothing to change, is no obstacle. Nor is one that has been reversed."""
    busy = None
    for use in uses:
        if use[:2] == ours[:2]:
            continue
        wrote_since = use.wrote_at is not None and _is_newer(use, ours)
        if wrote_since and use.stage in (Stage.STANDING, Stage.COMPENSATED):
            return Obstacle.COVERED, f"Step {use.id} has since changed the same resource."
        is_being_undone = use.stage == Stage.UNDOING and ours.stage not in ROLLING_BACK
        if use.stage == Stage.HOLDING or is_being_undone or (wrote_since and use.stage in ROLLING_BACK):
            busy = use
    return None if busy is None else (Obstacle.BUSY, f"Step {busy.id} is at work on the same resource.")


def newer_step_undone(ours: Use, uses: Sequence[Use]) -> Use | None:
    return next((use for use in uses if use.turn > ours.turn and use.undone_after_turn is not None), None)


def history_of_others(ours: Use, uses: Sequence[Use]) -> str:
    """Differs from a later one if another step that has written has moved on in between."""
    writers = (use for use in uses if use[:2] != ours[:2] and use.wrote_at is not None)
    return fingerprint((use.run_id, use.number, str(use.stage), use.writes, use.undone_after_turn) for use in writers)


def older_steps_to_check(oldest_reads: str | None) -> tuple[Literal["oldest", "newest"], ...]:
    """A step's undo, landing late, would bring back the change of an older one that is not watched itself.

    The choice is among the older steps that have been reversed since. Each check leads to the next, if it must.
    With no read for the oldest, the change may be that of any of them.
    """
    if oldest_reads is None:
        return "oldest", "newest"
    if oldest_reads in (Seen.REVERSED, UNKNOWN):
        return ()
    return ("newest",) if oldest_reads == Seen.CHANGED else ("oldest",)


def shows_another_state(ours: Command, oldest: Command, oldest_reads: str | None) -> bool:
    """Then what the oldest step's undo left does not explain our read. A call in doubt may have written anything."""
    may_be_ours = ours.action == oldest.action or ours.in_doubt
    return ours.method == Method.SNAPSHOT and may_be_ours and oldest_reads == Seen.CHANGED


def _is_newer(use: Use, ours: Use) -> bool:
    if use.turn == ours.turn:
        return use.run_id != ours.run_id or use.number > ours.number
    return use.turn > ours.turn
