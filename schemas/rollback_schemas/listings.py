"""What people search for and read, besides reports and cases."""

from datetime import datetime
from enum import StrEnum
from typing import Literal, NamedTuple

from rollback_schemas.base import Model
from rollback_schemas.cases import Case
from rollback_schemas.vocabulary import Reversibility, RunStatus

Plan = Literal["undo", "reverse", "case", "nothing"]

CaseKey = tuple[float, str, int]
"""A case's place in a listing: its due or closing time, its run id and its step number."""


class RunRow(NamedTuple):
    position: int
    """In the store that answered. Another copy of the same log has others."""
    run_id: str
    app: str
    status: RunStatus
    started_at: float
    steps: int


class Showing(StrEnum):
    OPEN = "open"
    """Claimed or not."""
    UNCLAIMED = "unclaimed"
    CLAIMED = "claimed"
    CLOSED = "closed"
    ALL = "all"


class CaseFilter(NamedTuple):
    status: Showing = Showing.OPEN
    app: str | None = None
    action: str | None = None
    reason: str | None = None
    run_id: str | None = None
    claimed_by: str | None = None
    due_before: float | None = None
    """Only open cases are due."""
    reversibility: str | None = None
    apps: frozenset[str] | None = None
    """All that the reader may see."""


class CaseInFull(NamedTuple):
    """A case, and what its values mean."""

    case: Case
    are_snapshots: bool
    was_witnessed: bool
    has_expectation: bool
    is_open_for_lack_of_a_witness: bool


class Entry(Model):
    time: datetime
    type: str
    step: int | None
    text: str
    counted: bool
    """False for an event that was refused, such as a stale confirmation."""


class PlannedStep(Model):
    number: int
    action: str
    reversibility: Reversibility
    plan: Plan
    detail: str
    child: str | None = None
    """The child run whose step it is. One whose steps cannot be shown has a single entry, with the number 0."""


class Suspicion(StrEnum):
    NEVER_CONFIRMED = "never_confirmed"
    RARELY_CONFIRMED = "rarely_confirmed"
    RETRACTED = "retracted"
    EFFECT_NEVER_SEEN = "effect_never_seen"
    NEAR_DEADLINE = "near_deadline"
    UNTAGGED = "untagged"


class Finding(Model):
    """`count` of the `out_of` steps that could have shown this suspicion did."""

    app: str
    action: str
    reversibility: Reversibility
    suspicion: Suspicion
    count: int
    out_of: int
    example_runs: list[str]
    summary: str
    suggestion: str


class Audit(Model):
    runs_read: int
    findings: list[Finding]
