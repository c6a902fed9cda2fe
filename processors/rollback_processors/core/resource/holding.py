"""One step holds a resource from its prior read to its result.

A step finds the resource free, reads it, and records its intent with the next turn. It acts only if nothing else came
in between. Otherwise it withdraws, and begins again with a new read.
"""

from collections.abc import Iterator, Sequence

from rollback_processors.core.resource.uses import ROLLING_BACK, Stage, Use, fingerprint
from rollback_schemas.resources import Admission, Approach, Blocker, Entrant


def approach(entrant: Entrant, uses: Sequence[Use], *, is_rewinding: bool = False) -> Approach:
    """`is_rewinding` says that the entrant's run goes on, though steps of it are being rolled back."""
    others = _others(entrant, uses)
    first = min(
        _in_the_way(entrant, others, is_rewinding), key=lambda use: (use.turn, use.run_id, use.number), default=None
    )
    blocker = None if first is None else Blocker(first.run_id, first.number, first.stage == Stage.HOLDING)
    return Approach(blocker, next_turn(uses), _history(others))


def next_turn(uses: Sequence[Use]) -> int:
    return max((use.turn for use in uses), default=0) + 1


def admit(entrant: Entrant, turn: int, history: str, uses: Sequence[Use], *, is_rewinding: bool = False) -> Admission:
    """`turn` and `history` are those of its approach."""
    others = _others(entrant, uses)
    if _history(others) != history:
        return Admission.WITHDRAW
    rivals = list(_in_the_way(entrant, others, is_rewinding))
    place = (turn, entrant.run_id, entrant.number)
    if any(use.stage != Stage.HOLDING or (use.turn, use.run_id, use.number) < place for use in rivals):
        return Admission.WITHDRAW
    # A rival behind us withdraws if it has seen our intent. If it has not, it is acting.
    return Admission.WAIT if rivals else Admission.ACT


def recent_writers(entrant: Entrant, uses: Sequence[Use], now: float) -> list[Use]:
    """The steps whose writes a read made now may miss, oldest first."""
    recent = [use for use in _others(entrant, uses) if may_not_show_yet(use, entrant.settle, use.wrote_at, now)]
    return sorted(recent, key=lambda use: use.turn)


def may_not_show_yet(use: Use, settle: float, wrote_at: float | None, now: float) -> bool:
    if wrote_at is None or use.stage in (Stage.HOLDING, Stage.GONE):
        return False
    if use.stage == Stage.REVERSED and use.settle >= settle:
        return False  # Reads have confirmed it for at least that long.
    return bool(settle) and now < shows_at(use, settle, wrote_at)


def shows_at(use: Use, settle: float, wrote_at: float) -> float:
    return wrote_at + max(settle, use.settle)


def _others(entrant: Entrant, uses: Sequence[Use]) -> list[Use]:
    return [use for use in uses if use.number != entrant.number or use.run_id != entrant.run_id]


def _in_the_way(entrant: Entrant, others: Sequence[Use], is_rewinding: bool) -> Iterator[Use]:
    holders = [use for use in others if use.stage == Stage.HOLDING]
    if not any(holder.id in entrant.enclosing for holder in holders):
        yield from holders
        # Its own run's whole rollback is no reason to wait: the step will be refused.
        yield from (
            use for use in others if use.stage in ROLLING_BACK and (is_rewinding or use.run_id != entrant.run_id)
        )


def _history(others: Sequence[Use]) -> str:
    acted = (use for use in others if use.stage not in (Stage.HOLDING, Stage.GONE))
    return fingerprint((use.run_id, use.number, use.writes, use.wrote_at is None) for use in acted)
