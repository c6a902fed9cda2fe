"""Finds cases by what a person would filter them on."""

from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple

from rollback_schemas.cases import Case

if TYPE_CHECKING:
    from rollback_processors.store import Queries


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


CaseKey = tuple[float, str, int]
"""A case's place in a listing: its due or closing time, its run id and its step number."""


class _Section(NamedTuple):
    index_name: str
    condition: str
    sorted_by: str
    descending: bool = False


_OPEN = _Section("open_cases", "status = 'needs_human'", "due_at")
_CLOSED = _Section("closed_cases", "closed_at IS NOT NULL", "closed_at", descending=True)
_SECTIONS = {
    Showing.OPEN: [_OPEN],
    Showing.UNCLAIMED: [_OPEN._replace(condition=f"{_OPEN.condition} AND claimed_by IS NULL")],
    Showing.CLAIMED: [_OPEN._replace(condition=f"{_OPEN.condition} AND claimed_by IS NOT NULL")],
    Showing.CLOSED: [_CLOSED],
    Showing.ALL: [_OPEN, _CLOSED],
}


def find_cases(queries: "Queries", wanted: CaseFilter, limit: int | None = None) -> list[Case]:
    """Open cases come most urgent first, and then closed ones, latest first."""
    return queries.cases(list(dict.fromkeys(key[1:] for key in case_keys(queries, wanted, limit))))


def case_keys(
    queries: "Queries", wanted: CaseFilter, limit: int | None = None, after: CaseKey | None = None
) -> list[CaseKey]:
    """`after` is the previous page's last key. It cannot page through `Showing.ALL`, which has two orders."""
    filters = {
        "app = ?": wanted.app,
        "action = ?": wanted.action,
        "reversibility = ?": wanted.reversibility,
        "reason = ?": wanted.reason,
        "run_id = ?": wanted.run_id,
        "claimed_by = ?": wanted.claimed_by,
        "closed_at IS NULL AND due_at <= ?": wanted.due_before,
    }
    used = {clause: value for clause, value in filters.items() if value is not None}
    keys: list[CaseKey] = []
    for index, condition, column, descending in _SECTIONS[wanted.status]:
        source = f"steps INDEXED BY {index}" if wanted.run_id is None else "steps"
        direction, past = ("DESC", "<") if descending else ("ASC", ">")
        paging = [] if after is None else [f"({column}, run_id, number) {past} (?, ?, ?)"]
        keys += queries.select(
            f"""SELECT {column}, run_id, number FROM {source} WHERE {" AND ".join([condition, *used, *paging])}
            ORDER BY {column} {direction}, run_id {direction}, number {direction} LIMIT ?""",
            *used.values(),
            *(after or ()),
            -1 if limit is None else limit - len(keys),
        )
    return keys
