"""Pages of runs, cases and commands. A cursor holds nothing of one server's, so every server can go on from it."""

import base64
import math
import re
import time
from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, SerializerFunctionWrapHandler, TypeAdapter, model_serializer
from pydantic_core import to_json

from rollback_ledger.searching.asking import Asked, read_search
from rollback_ledger.server.histories import Histories
from rollback_processors.search.finder import Finder
from rollback_processors.storage import Queries
from rollback_processors.storage.conditions import Apps
from rollback_processors.storage.pages import steps_that_may_mismatch, steps_with_external_probes
from rollback_processors.views import case_of
from rollback_schemas import listings, searches
from rollback_schemas.base import Name, StepNumber
from rollback_schemas.cases import Case
from rollback_schemas.commands import Command
from rollback_schemas.errors import InvalidInput
from rollback_schemas.searches import LONGEST_SEARCH
from rollback_schemas.vocabulary import CaseReason, CommandKind, Reversibility, RunStatus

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


class Narrowing(BaseModel):
    """The filters that runs, cases and bulk rollbacks share."""

    label: list[str] = Field(default=[], description="`name=value`, matched exactly. Repeat it to ask for several.")
    search: Annotated[str, Field(min_length=1, max_length=LONGEST_SEARCH)] | None = Field(
        default=None, description="Text in an id, action, resource, argument, result or label, in any case."
    )
    since: str | None = Field(default=None, description="Such as `2h`, `yesterday` or `2026-12-25 14:00`.")
    until: str | None = Field(default=None, description="Likewise. That time itself is left out.")
    zone: Name | None = Field(default=None, description="For times that name none, as `Europe/Berlin`. Default: UTC.")

    def asked(self, status: str | None = None, app: str | None = None, now: float | None = None) -> Asked:
        has_times = self.since is not None or self.until is not None
        return read_search(
            labels=self.label,
            search=self.search,
            since=self.since,
            until=self.until,
            status=status,
            app=app,
            zone=self.zone if has_times and self.zone else "UTC",
            now=now,
        )


class NarrowedPaging(Paging, Narrowing):
    def began_at(self) -> float | None:
        """When the first page was asked for, if that matters. The cursor has it, so that `2h` does not slide."""
        if self.since is None and self.until is None:
            return None
        _, dot, milliseconds = (self.cursor or "").partition(".")
        if not dot:
            return math.ceil(time.time() * 1_000) / 1_000
        if not re.fullmatch(r"[0-9]{1,14}", milliseconds):
            raise InvalidInput(_NOT_A_CURSOR)
        return int(milliseconds) / 1_000


class RunFilter(NarrowedPaging):
    status: RunStatus | None = None
    app: Name | None = None


class CaseFilter(NarrowedPaging):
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


class NarrowedPage(Page):
    reading: str = Field(default="", description="How `since` and `until` were read. Absent without them.")

    # A return type would take the place of the model's own schema.
    @model_serializer(mode="wrap")
    def _without_an_empty_reading(self, serialize: SerializerFunctionWrapHandler):  # type: ignore[no-untyped-def]
        return {name: value for name, value in serialize(self).items() if name != "reading" or value}


class RunSummary(searches.RunSummary):
    mismatches: list[int] = Field(description="The steps whose latest read contradicts what was reported.")


class RunPage(NarrowedPage):
    items: list[RunSummary]


class CasePage(NarrowedPage):
    items: list[Case]


class CommandPage(Page):
    items: list[Command]


class Listings:
    def __init__(self, queries: Queries, histories: Histories, finder: Finder, apps: Apps) -> None:
        self._queries = queries
        self._histories = histories
        self._finder = finder
        self._apps = apps

    def runs(self, wanted: RunFilter) -> RunPage:
        """Newest first."""
        (after,) = _key(wanted, _RUN_KEY) or (None,)
        if after is not None and not self._finder.shows(after, self._apps):
            raise InvalidInput(_NOT_A_CURSOR)
        asked = wanted.asked(wanted.status, wanted.app, now := wanted.began_at())
        found = self._finder.runs(asked.wanted, self._apps, after, wanted.limit + 1)
        _, cursor = _cut([(run.run_id,) for run in found], wanted.limit, now)
        items = [RunSummary(**dict(run), mismatches=self._mismatches(run.run_id)) for run in found[: wanted.limit]]
        return RunPage(items=items, next=cursor, reading=asked.reading)

    def cases(self, wanted: CaseFilter) -> CasePage:
        """Open ones most urgent first, closed ones latest first."""
        closed, overdue = wanted.status == "closed", wanted.status == "overdue"
        search = listings.CaseFilter(
            status=listings.Showing("open" if overdue else wanted.status),
            apps=self._apps,
            due_before=time.time() if overdue else None,
            **wanted.model_dump(exclude={"status", *NarrowedPaging.model_fields}),
        )
        asked = wanted.asked(now=(now := wanted.began_at()))
        keys = self._finder.case_keys(search, asked.wanted, wanted.limit + 1, _key(wanted, _CASE_KEY))
        rows, cursor = _cut(keys, wanted.limit, now)
        items = []
        for _, run_id, number in rows:
            run = self._histories.of(run_id).run
            step = run.steps[number]
            if step.case is not None and (step.case.outcome is not None) == closed:
                items.append(case_of(run, step, step.case))
        return CasePage(items=items, next=cursor, reading=asked.reading)

    def external_probes(self, wanted: CommandFilter) -> CommandPage:
        after = _key(wanted, _COMMAND_KEY)
        steps = steps_with_external_probes(
            self._queries, self._apps, app=wanted.app, action=wanted.action, after=after, limit=wanted.limit + 1
        )
        rows, cursor = _cut(steps, wanted.limit)
        # The step may have moved on to its undo since its row was read.
        commands = (self._queries.open_command(run_id, number) for run_id, number in rows)
        return CommandPage(items=[c for c in commands if c is not None and c.kind == CommandKind.PROBE], next=cursor)

    def _mismatches(self, run_id: str) -> list[int]:
        if not (numbers := steps_that_may_mismatch(self._queries, run_id)):
            return []
        history = self._histories.of(run_id)
        return [number for number in numbers if self._histories.mismatch(history, history.run.steps[number])]


def _cut(rows: list[_Row], limit: int, began_at: float | None = None) -> tuple[list[_Row], str | None]:
    """A row past the limit shows that there is another page, which starts after this one's last key."""
    if len(rows) <= limit:
        return rows, None
    key = base64.urlsafe_b64encode(to_json(rows[limit - 1])).decode().rstrip("=")
    return rows[:limit], key if began_at is None else f"{key}.{round(began_at * 1_000)}"


def _key(paging: Paging, shape: TypeAdapter[_Key]) -> _Key | None:
    if paging.cursor is None:
        return None
    try:
        return shape.validate_json(base64.urlsafe_b64decode(paging.cursor.partition(".")[0] + "=="))
    except ValueError:
        raise InvalidInput(_NOT_A_CURSOR) from None
