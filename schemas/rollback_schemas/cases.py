"""Cases, and the message on the human-compensation topic."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import Field

from rollback_schemas.base import Model, one_of
from rollback_schemas.records import Payload
from rollback_schemas.reports import Evidence, Values
from rollback_schemas.vocabulary import CaseOutcome, CaseReason, CaseStatus, Reversibility, Seen, StepStatus

COMMENTS_KEPT = 20
CASE_CHANGES = ("opened", "updated", "claimed", "released", "commented", "overdue", "closed")


class Comment(Model):
    by: str
    time: datetime
    note: str


def _is_still_applied(case: dict[str, Any]) -> bool:
    read = case.get("observed")
    return case.get("outcome") == CaseOutcome.COMPENSATED and read is not None and read.outcome == Seen.APPLIED


class Case(Model):
    """A step handed to a person: what happened, why it could not be undone, and what to do."""

    id: str
    run_id: str
    step: int
    app: str
    action: str
    reversibility: Reversibility
    status: CaseStatus | str = Field(union_mode="left_to_right")
    reason: CaseReason | str = Field(union_mode="left_to_right")
    detail: str = Field(description="Why the step could not be undone.")
    failure: str = Field(description="Why the run was rolled back.")
    next_steps: list[str]
    args: dict[str, Any]
    result: Any = None
    in_doubt: bool = Field(description="The action may or may not have happened.")
    opened_at: datetime
    due_at: datetime
    overdue: bool
    claimed_by: str | None = None
    comments: list[Comment] = Field(default_factory=list, description="The latest 20. The run's timeline has all.")
    outcome: CaseOutcome | str | None = Field(default=None, union_mode="left_to_right")
    closed_at: datetime | None = None
    closed_by: str | None = None
    note: str | None = None
    observed: Evidence | None = Field(default=None, description="The latest read of the real state.")
    values: Values | None = Field(default=None, description="For a conflict, or an unconfirmed or drifted step.")
    revision: int = Field(description="Grows with each change, so that a consumer can drop stale copies.")
    still_applied: bool = Field(
        default_factory=_is_still_applied,
        description="It was closed as compensated, but `observed` shows the change.",
    )
    step_status: StepStatus | str | None = Field(
        default=None, union_mode="left_to_right", description="It tells how a retry has ended."
    )
    resource: str | None = None
    turn: int | None = Field(default=None, description="The step's place among all the steps on its resource.")


class CaseUpdate(Payload):
    """A case as it stands after a change. Its key is the case id."""

    TYPE = "rollback.case"
    change: Annotated[str, one_of(CASE_CHANGES)]
    case: Case
