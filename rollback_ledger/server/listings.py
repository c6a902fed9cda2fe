"""Pages of runs, cases and commands. A cursor holds only what is in the log, so every server can go on from it."""

import base64
import time
from datetime import datetime
from typing import Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter
from pydantic_core import to_json

from rollback_ledger.server.histories import Histories
from rollback_processors.storage import Queries, case_search
from rollback_processors.storage.conditions import Apps
from rollback_processors.storage.pages import RunPages, steps_by_status, steps_with_external_probes
from rollback_processors.views import case_of
from rollback_schemas import listings
from rollback_schemas.base import Name, StepNumber, utc
from rollback_schemas.cases import Case
from rollback_schemas.commands import Command
from rollback_schemas.errors import InvalidInput
from rollback_schemas.vocabulary import CaseReason, CommandKind, Reversibility, RunStatus, StepStatus

_Key = TypeVar("_Key")
_Row = TypeVar("_Row", bound=tuple[object, ...])

_RUN_KEY = TypeAdapter(tuple[Name])
_CASE_KEY = TypeAdapter(tuple[float, Name, StepNumber])
_COMMAND_KEY = TypeAdapter(tuple[Name, StepNumber])
_NOT_A_CURSOR = "cursor: it is not the `next` of an earlier page of this list."


class Page(BaseModel):
    next: str | None = Field(description="Pass this as `cursor` for the next page. It is null on the last.")


class Paging(BaseModel):
    model_config = ConfigDict(extra="forbid")

    limit: int = Field(default=50, ge=1, le=200)
    cursor: str | None = Field(default=None, max_length=2000, description="`next` from the page before.")


class RunFilter(Paging):
    status: RunStatus | None = None
    app: Name | None = None
    search: Name | None = Field(default=None, description="Text that the run id contains.")


class CaseFilter(Paging):
    status: Literal["open", "unclaimed", "claimed", "overdue", "closed"] = Field(
        default="open", description="`open` is every case that is not closed."
    )
    claimed_by: Name | None = None
    app: Name | None = None
    action: Name | None = None
    reason: CaseReason | None = None
    reversibility: Reversibility | None = None


class CommandFilter(Paging):
    app: Name | None = None
    action: Name | None = None


class RunSummary(BaseModel):
    run_id: str
    app: str
    status: RunStatus
    started_at: datetime
    steps: dict[StepStatus, int] = Field(description="How many steps have each status.")


class RunPage(Page):
    items: list[RunSummary]


class CasePage(Page):
    items: list[Case]


class CommandPage(Page):
    items: list[Command]


class Listings:
    def __init__(self, queries: Queries, histories: Histories, run_pages: RunPages, apps: Apps) -> None:
        self._queries = queries
        self._histories = histories
        self._run_pages = run_pages
        self._apps = apps

    def runs(self, wanted: RunFilter) -> RunPage:
        """Newest first."""
        (after,) = _key(wanted, _RUN_KEY) or (None,)
        if after is not None:
            app = self._queries.app_of(after)
            if app is None or (self._apps is not None and app not in self._apps):
                raise InvalidInput(_NOT_A_CURSOR)
        found = self._run_pages.page(
            self._apps, status=wanted.status, app=wanted.app, search=wanted.search, after=after, limit=wanted.limit + 1
        )
        rows, cursor = _cut(found, wanted.limit, key_columns=1)
        items = [
            RunSummary(
                run_id=run_id,
                app=app,
                status=status,
                started_at=utc(started_at),
                steps=steps_by_status(self._queries, run_id),
            )
            for run_id, app, status, started_at in rows
        ]
        return RunPage(items=items, next=cursor)

    def cases(self, wanted: CaseFilter) -> CasePage:
        """Open ones most urgent first, closed ones latest first."""
        closed, overdue = wanted.status == "closed", wanted.status == "overdue"
        search = listings.CaseFilter(
            status=listings.Showing("open" if overdue else wanted.status),
            apps=self._apps,
            due_before=time.time() if overdue else None,
            **wanted.model_dump(exclude={"status", "limit", "cursor"}),
        )
        keys = case_search.case_keys(self._queries, search, wanted.limit + 1, _key(wanted, _CASE_KEY))
        rows, cursor = _cut(keys, wanted.limit, key_columns=3)
        items = []
        for _, run_id, number in rows:
            run = self._histories.of(run_id).run
            step = run.steps[number]
            if step.case is not None and (step.case.outcome is not None) == closed:
                items.append(case_of(run, step, step.case))
        return CasePage(items=items, next=cursor)

    def external_probes(self, wanted: CommandFilter) -> CommandPage:
        after = _key(wanted, _COMMAND_KEY)
        steps = steps_with_external_probes(
            self._queries, self._apps, app=wanted.app, action=wanted.action, after=after, limit=wanted.limit + 1
        )
        rows, cursor = _cut(steps, wanted.limit, key_columns=2)
        # The step may have moved on to its undo since its row was read.
        commands = (self._queries.open_command(run_id, number) for run_id, number in rows)
        return CommandPage(items=[c for c in commands if c is not None and c.kind == CommandKind.PROBE], next=cursor)


def _cut(rows: list[_Row], limit: int, key_columns: int) -> tuple[list[_Row], str | None]:
    """A row past the limit shows that there is another page, which starts after this one's last key."""
    if len(rows) <= limit:
        return rows, None
    return rows[:limit], base64.urlsafe_b64encode(to_json(rows[limit - 1][:key_columns])).decode().rstrip("=")


def _key(paging: Paging, shape: TypeAdapter[_Key]) -> _Key | None:
    if paging.cursor is None:
        return None
    try:
        return shape.validate_json(base64.urlsafe_b64decode(paging.cursor + "=="))
    except ValueError:
        raise InvalidInput(_NOT_A_CURSOR) from None
