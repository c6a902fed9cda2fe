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


_OPEN = "status = 'needs_human'"
_MOST_URGENT, _LATEST = "due_at", "closed_at DESC"
_SECTIONS = {
    Showing.OPEN: [(_OPEN, _MOST_URGENT)],
    Showing.UNCLAIMED: [(f"{_OPEN} AND claimed_by IS NULL", _MOST_URGENT)],
    Showing.CLAIMED: [(f"{_OPEN} AND claimed_by IS NOT NULL", _MOST_URGENT)],
    Showing.CLOSED: [("closed_at IS NOT NULL", _LATEST)],
    Showing.ALL: [(_OPEN, _MOST_URGENT), ("closed_at IS NOT NULL", _LATEST)],
}


def find_cases(queries: "Queries", wanted: CaseFilter, limit: int | None = None) -> list[Case]:
    """Open cases come most urgent first, and then closed ones, latest first."""
    filters = {
        "app = ?": wanted.app,
        "action = ?": wanted.action,
        "reason = ?": wanted.reason,
        "run_id = ?": wanted.run_id,
        "claimed_by = ?": wanted.claimed_by,
        "closed_at IS NULL AND due_at <= ?": wanted.due_before,
    }
    used = {clause: value for clause, value in filters.items() if value is not None}
    keys: list[tuple[object, ...]] = []
    for section, order in _SECTIONS[wanted.status]:
        keys += queries.select(
            f"""SELECT run_id, number FROM steps WHERE {" AND ".join([section, *used])}
            ORDER BY {order}, run_id, number LIMIT ?""",
            *used.values(),
            -1 if limit is None else limit - len(keys),
        )
    return queries.cases(list(dict.fromkeys(keys)))
