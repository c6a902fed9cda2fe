"""What is asked and told about bulk rollbacks."""

from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta
from pydantic import Field

from rollback_schemas.base import Model
from rollback_schemas.questions import Question
from rollback_schemas.searches import RunSearch
from rollback_schemas.vocabulary import RunStatus

SUBJECT_PREFIX = "rollback-ledger/bulk/"


class Outlook(Model):
    """Steps, counted by what a rollback would make of them."""

    undo: int = Field(default=0, description="Will be undone, unless a read then shows someone else's change.")
    person: int = Field(default=0, description="Need a person, as true side effects do.")
    conflict: int = Field(default=0, description="Lie beneath a newer step that will stay, and so become cases.")
    nothing: int = Field(default=0, description="Changed nothing, or are undone or answered already.")


class ActionOutlook(Outlook):
    app: str
    action: str


class KnownConflict(Model):
    step: str
    action: str
    resource: str | None
    detail: str


class BulkPreview(Model):
    run_ids: list[str] = Field(description="The runs that would be rolled back, newest first.")
    newest_start: datetime | None = Field(description="When the newest of them started, if there is any.")
    steps: Outlook
    actions: list[ActionOutlook]
    conflicts: list[KnownConflict] = Field(description="The first 20.")
    running: int = Field(description="Runs among them that are running or paused, and would be stopped.")
    already_failed: int = Field(description="Runs among them whose rollback has begun already.")
    children: int = Field(description="Child runs that go with them, and are counted in `steps`.")
    hidden_children: int = Field(description="Child runs that go with them, and whose steps cannot be shown.")
    left_out: int = Field(description="Runs that fit, but are `rolled_back` or `resolved` already.")
    not_covered: int = Field(description="Independent runs that began inside them, do not fit, and are left alone.")


class BulkRollback(Model):
    id: str
    by: str
    reason: str
    filter: str
    requested_at: datetime
    apps: list[str]
    status: RunStatus = Field(description="`rolling_back`, `rolled_back`, `needs_human` or `resolved`, as for a run.")
    runs: int
    waiting: int = Field(description="Runs that the request has not reached yet.")
    rolling_back: int
    rolled_back: int
    needs_human: int
    resolved: int


class PreviewOfBulk(Question[BulkPreview], frozen=True):
    wanted: RunSearch


class BulkOf(Question[BulkRollback], frozen=True):
    id: str


class Bulks(Question[list[BulkRollback]], frozen=True):
    """Newest first."""

    limit: Annotated[int, Meta(ge=1, le=200)] = 20


QUESTIONS: tuple[type[Question[Any]], ...] = (PreviewOfBulk, BulkOf, Bulks)
