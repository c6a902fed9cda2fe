"""Pages of runs, cases and commands. Each page starts from a key, so the last is as cheap as the first."""

import base64
import time
from datetime import datetime
from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter
from pydantic_core import to_json

from rollback_ledger.server.histories import Histories
from rollback_processors import case_search
from rollback_processors.store import Queries
from rollback_processors.store.tables import Row
from rollback_processors.views import case_of
from rollback_schemas.base import Name, StepNumber, utc
from rollback_schemas.cases import Case
from rollback_schemas.commands import Command
from rollback_schemas.errors import InvalidInput
from rollback_schemas.vocabulary import CaseReason, CommandKind, Reversibility, RunStatus, StepStatus

_Key = TypeVar("_Key")

_RUN_KEY = TypeAdapter(tuple[Annotated[int, Field(ge=0, lt=2**63)]])
_CASE_KEY = TypeAdapter(tuple[float, Name, StepNumber])
_COMMAND_KEY = TypeAdapter(tuple[Name, StepNumber])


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
    def __init__(self, queries: Queries, histories: Histories) -> None:
        self._queries = queries
        self._histories = histories

    def runs(self, wanted: RunFilter) -> RunPage:
        """Newest first."""
        rows, cursor = self._page(
            "SELECT position, run_id, app, status, started_at FROM runs WHERE {} ORDER BY position DESC",
            {
                "status = ?": (wanted.status,),
                "app = ?": (wanted.app,),
                "instr(lower(run_id), lower(?))": (wanted.search,),
                "position < ?": _key(wanted, _RUN_KEY),
            },
            wanted.limit,
            key_columns=1,
        )
        tally = "SELECT status, count(*) FROM steps WHERE run_id = ? GROUP BY status"
        items = [
            RunSummary(
                run_id=run_id,
                app=app,
                status=status,
                started_at=utc(started_at),
                steps=dict(self._queries.select(tally, run_id)),
            )
            for _, run_id, app, status, started_at in rows
        ]
        return RunPage(items=items, next=cursor)

    def cases(self, wanted: CaseFilter) -> CasePage:
        """Open ones most urgent first, closed ones latest first."""
        closed, overdue = wanted.status == "closed", wanted.status == "overdue"
        search = case_search.CaseFilter(
            status=case_search.Showing("open" if overdue else wanted.status),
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
        rows, cursor = self._page(
            "SELECT run_id, number FROM commands WHERE kind = 'external' AND {} ORDER BY run_id, number",
            {
                "app = ?": (wanted.app,),
                "action = ?": (wanted.action,),
                "(run_id, number) > (?, ?)": _key(wanted, _COMMAND_KEY),
            },
            wanted.limit,
            key_columns=2,
        )
        # The step may have moved on to its undo since its row was read.
        commands = (self._queries.open_command(run_id, number) for run_id, number in rows)
        return CommandPage(items=[c for c in commands if c is not None and c.kind == CommandKind.PROBE], next=cursor)

    def _page(
        self, query: str, filters: dict[str, tuple[object, ...] | None], limit: int, key_columns: int
    ) -> tuple[list[Row], str | None]:
        """Filters with no value are left out."""
        used = {clause: values for clause, values in filters.items() if values and None not in values}
        parameters = [value for values in used.values() for value in values]
        rows = self._queries.select(f"{query.format(' AND '.join(used) or '1')} LIMIT ?", *parameters, limit + 1)
        return _cut(rows, limit, key_columns)


def _cut(rows: list[Row], limit: int, key_columns: int) -> tuple[list[Row], str | None]:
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
        raise InvalidInput("cursor: it is not the `next` of an earlier page of this list.") from None
