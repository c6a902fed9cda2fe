"""What `undo` says of the turns that it rewinds, beforehand and afterwards."""

from collections.abc import Sequence
from typing import Literal, Self

from pydantic import BaseModel

from rollback_schemas.reports import StepReport
from rollback_schemas.vocabulary import GONE, Reversibility, StepStatus

NEVER_REPORTED = "The agent never reported its end. If it was refused, there is nothing to do."

_PATHS_NAMED = 8

Status = Literal["nothing_to_undo", "preview", "rolled_back", "needs_human", "rolling_back"]


class StepOutcome(BaseModel):
    id: str
    what: str
    reversibility: str
    status: str
    restored: list[str] = []
    """In a preview, those that would be."""
    not_undone: list[str] = []
    """A sentence for each thing that stands, or would."""

    @classmethod
    def of(cls, step: StepReport) -> Self:
        what = step.args.get("what", step.action)
        return cls(id=step.id, what=what, reversibility=step.reversibility.value, status=step.status.value)


class TurnOutcome(BaseModel):
    run_id: str
    savepoint: str
    prompt: str
    began_at: str
    steps: list[StepOutcome]
    """Newest first, without those that changed nothing."""
    is_unfinished: bool = False
    """One of its calls has not reported its end."""


class Outcome(BaseModel):
    project: str
    url: str
    status: Status
    turns: list[TurnOutcome]
    """Newest first."""
    left_from_before: list[StepOutcome] = []
    """Later steps that an earlier `undo` could not undo either, and whose cases are still open."""

    @property
    def step_ids(self) -> list[str]:
        return [step.id for turn in self.turns for step in turn.steps]


def outcome_of(step: StepReport) -> StepOutcome:
    """Of a step that has been rewound."""
    outcome = StepOutcome.of(step)
    if step.status is StepStatus.REVERSED:
        outcome.restored = paths_of(step)
    elif step.reversibility is Reversibility.TRUE_SIDE_EFFECT and step.status not in GONE:
        outcome.not_undone = reasons_of(step)
    elif step.status not in GONE:
        outcome.not_undone = [step.detail or "Its undo has not finished."]
    return outcome


def paths_of(step: StepReport) -> list[str]:
    return list(step.result.get("paths", ())) if isinstance(step.result, dict) else []


def reasons_of(side_effect: StepReport) -> list[str]:
    return [side_effect.args["why"], *[NEVER_REPORTED] * side_effect.in_doubt]


def some_of(paths: Sequence[str]) -> str:
    """With no count, since a step's result names only the first of many."""
    return ", ".join(paths[:_PATHS_NAMED]) + " and more" * (len(paths) > _PATHS_NAMED)
