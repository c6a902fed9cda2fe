"""What a step means for the others on its resource."""

from collections.abc import Iterable
from enum import StrEnum
from hashlib import blake2b
from typing import NamedTuple

from rollback_processors.core.run.phases import WaitingForTurn
from rollback_processors.core.run.state import AWAITING_VERDICT, RunState, StepState
from rollback_schemas.limits import step_id
from rollback_schemas.vocabulary import StepStatus


class Stage(StrEnum):
    HOLDING = "holding"
    STANDING = "standing"
    """It is not being rolled back, or its change is with a person or was waived."""
    QUEUED = "queued"
    WAITING = "waiting"
    """For its turn here, having had its turn in its run."""
    UNDOING = "undoing"
    REVERSED = "reversed"
    COMPENSATED = "compensated"
    GONE = "gone"
    """It never acted, or changed nothing."""


ROLLING_BACK = (Stage.QUEUED, Stage.WAITING, Stage.UNDOING)

_STAGES = {
    StepStatus.NEEDS_HUMAN: Stage.STANDING,
    StepStatus.WAIVED: Stage.STANDING,
    StepStatus.REVERSED: Stage.REVERSED,
    StepStatus.COMPENSATED: Stage.COMPENSATED,
}


class Use(NamedTuple):
    run_id: str
    number: int
    turn: int
    stage: str
    settle: float
    wrote_at: float | None
    undone_after_turn: int | None
    """Set once an undo may have written. Steps up to that turn have had an older state restored beneath them."""
    writes: int = 0

    @property
    def id(self) -> str:
        return step_id(self.run_id, self.number)


def use_of(run: RunState, step: StepState) -> Use:
    undone_after_turn = (step.undone_after_turn or step.intent.turn) if step.calls else None
    stage = stage_of(run, step)
    timing = step.terms.settle, step.wrote_at, undone_after_turn, step.writes
    return Use(run.id, step.intent.step, step.intent.turn, stage, *timing)


def fingerprint(facts: Iterable[tuple[object, ...]]) -> str:
    """The same from every copy of the log, as long as no fact is a time of arrival. It gives none of them away."""
    return blake2b("".join(sorted(set(map(repr, facts)))).encode(), digest_size=12).hexdigest()


def stage_of(run: RunState, step: StepState) -> Stage:
    if step.in_flight:
        return Stage.HOLDING
    if step.status not in AWAITING_VERDICT:
        return _STAGES.get(step.status, Stage.GONE)
    if not run.undoes(step):
        return Stage.STANDING
    if isinstance(step.round.phase, WaitingForTurn):
        return Stage.WAITING
    return Stage.UNDOING if step.status is StepStatus.REVERSING or step.command is not None else Stage.QUEUED
