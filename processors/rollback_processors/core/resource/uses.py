"""What a step means for the others on its resource."""

from enum import StrEnum
from typing import NamedTuple

from rollback_processors.core.run.phases import WaitingForTurn
from rollback_processors.core.run.state import AWAITING_VERDICT, RunState, StepState
from rollback_schemas.limits import step_id
from rollback_schemas.vocabulary import StepStatus


class Stage(StrEnum):
    HOLDING = "holding"
    STANDING = "standing"
    """Its run has not failed, or its change is with a person or was waived."""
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

    @property
    def id(self) -> str:
        return step_id(self.run_id, self.number)


def use_of(run: RunState, step: StepState) -> Use:
    undone_after_turn = (step.undone_after_turn or step.intent.turn) if step.calls else None
    stage = stage_of(run, step)
    return Use(run.id, step.intent.step, step.intent.turn, stage, step.terms.settle, step.wrote_at, undone_after_turn)


def stage_of(run: RunState, step: StepState) -> Stage:
    if step.in_flight:
        return Stage.HOLDING
    if step.status not in AWAITING_VERDICT:
        return _STAGES.get(step.status, Stage.GONE)
    if not run.failed:
        return Stage.STANDING
    if isinstance(step.round.phase, WaitingForTurn):
        return Stage.WAITING
    return Stage.UNDOING if step.status is StepStatus.REVERSING or step.command is not None else Stage.QUEUED
