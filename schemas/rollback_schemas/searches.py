"""How runs are looked for, and what is told of each."""

from datetime import datetime
from math import isfinite
from typing import Annotated, NamedTuple

from msgspec import Meta
from pydantic import Field

from rollback_schemas.base import Model
from rollback_schemas.errors import InvalidInput, LimitExceeded
from rollback_schemas.labels import MAX_LABELS
from rollback_schemas.listings import CaseFilter, CaseKey
from rollback_schemas.questions import Count, Question
from rollback_schemas.vocabulary import RunStatus, StepStatus

RUNS_PER_PAGE = 1_000
LONGEST_SEARCH = 1_000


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

    @property
    def needs_the_index(self) -> bool:
        return bool(self.labels) or self.text is not None


def check_search(wanted: RunSearch) -> None:
    if len(wanted.labels) > MAX_LABELS:
        raise LimitExceeded(f"label: there are {len(wanted.labels):,}, and the limit is {MAX_LABELS}.")
    if not all(time is None or isfinite(time) for time in (wanted.since, wanted.until)):
        raise InvalidInput("`since` and `until` must be times.")
    if (text := wanted.text) is None:
        return
    if not isinstance(text, str):
        raise InvalidInput(f"search: it must be text, not {type(text).__name__}.")
    if not text.strip():
        raise InvalidInput("search: it is empty. Give some text, or leave it out.")
    if len(text) > LONGEST_SEARCH:
        raise LimitExceeded(f"search: it has {len(text):,} characters, and the limit is {LONGEST_SEARCH:,}.")
    if any("\ud800" <= character <= "\udfff" for character in text):
        raise InvalidInput("search: it holds bytes that are not text. Search for a part that is.")


class RunSummary(Model):
    run_id: str
    app: str
    status: RunStatus
    started_at: datetime
    steps: dict[StepStatus, int] = Field(description="How many steps have each status.")
    step_count: int = Field(description="How many steps it has. A case of the whole run counts only in `steps`.")
    labels: dict[str, str] = Field(description="Its own, and those that it inherits.")
    parent: str | None = Field(default=None, description="Left out if the reader may not see its app.")


class FindRuns(Question[list[RunSummary]], frozen=True):
    """Newest first. A page that is shorter than `limit` is the last."""

    wanted: RunSearch
    after: str | None = None
    """The id of the previous page's last run."""
    limit: Annotated[int, Meta(ge=1, le=RUNS_PER_PAGE)] = RUNS_PER_PAGE


class FindCaseKeys(Question[list[CaseKey]], frozen=True):
    """As `CaseKeys`. `narrowed` tells of a case's run, but for its times, which are those at which the case opened."""

    wanted: CaseFilter
    narrowed: RunSearch
    limit: Count | None = None


class BuildSearchIndex(Question[float], frozen=True):
    """Work on the index for about this long. The answer is the share that is done: 1 once a search need not wait."""

    for_seconds: Annotated[float, Meta(ge=0, le=3)]
