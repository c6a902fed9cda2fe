"""How runs are looked for, and what is told of each."""

from datetime import datetime
from typing import Annotated, NamedTuple

from msgspec import Meta
from pydantic import Field

from rollback_schemas.base import Model
from rollback_schemas.questions import Question
from rollback_schemas.vocabulary import RunStatus, StepStatus

RUNS_PER_PAGE = 1_000


class RunSearch(NamedTuple):
    """A run must fit all that is given."""

    labels: tuple[tuple[str, str], ...] = ()
    text: str | None = None
    since: float | None = None
    """It started at this time or later."""
    until: float | None = None
    """It started before this time."""
    status: RunStatus | None = None
    app: str | None = None


class RunSummary(Model):
    run_id: str
    app: str
    status: RunStatus
    started_at: datetime
    steps: dict[StepStatus, int] = Field(description="How many steps have each status.")
    labels: dict[str, str] = Field(description="Its own, and those that it inherits.")
    parent: str | None = None


class FindRuns(Question[list[RunSummary]], frozen=True):
    """Newest first. A page that is shorter than `limit` is the last."""

    wanted: RunSearch
    after: str | None = None
    """The id of the previous page's last run."""
    limit: Annotated[int, Meta(ge=1, le=RUNS_PER_PAGE)] = RUNS_PER_PAGE
