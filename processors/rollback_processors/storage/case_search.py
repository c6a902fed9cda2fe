"""Finds cases by what a person would filter them on."""

import json
from typing import NamedTuple

from rollback_processors.storage.conditions import where
from rollback_processors.storage.queries import Queries
from rollback_schemas.listings import CaseFilter, CaseKey, Showing
from rollback_schemas.searches import RunSearch


class _Section(NamedTuple):
    index_name: str
    condition: str
    sorted_by: str
    descending: bool = False


_ANY_RUN = RunSearch()
_OPEN = _Section("open_cases", "status = 'needs_human'", "due_at")
_CLOSED = _Section("closed_cases", "closed_at IS NOT NULL", "closed_at", descending=True)
_SECTIONS = {
    Showing.OPEN: [_OPEN],
    Showing.UNCLAIMED: [_OPEN._replace(condition=f"{_OPEN.condition} AND claimed_by IS NULL")],
    Showing.CLAIMED: [_OPEN._replace(condition=f"{_OPEN.condition} AND claimed_by IS NOT NULL")],
    Showing.CLOSED: [_CLOSED],
    Showing.ALL: [_OPEN, _CLOSED],
}


def case_keys(
    queries: Queries,
    wanted: CaseFilter,
    limit: int | None = None,
    after: CaseKey | None = None,
    narrowed: RunSearch = _ANY_RUN,
    among: list[str] | None = None,
) -> list[CaseKey]:
    """`after` is the previous page's last key. It cannot page through `Showing.ALL`, which has two orders.

    The labels and the text of `narrowed` are left to the caller. `among` has run ids.
    """
    filters = {
        "app = ?": wanted.app,
        "action = ?": wanted.action,
        "reversibility = ?": wanted.reversibility,
        "reason = ?": wanted.reason,
        "run_id = ?": wanted.run_id,
        "claimed_by = ?": wanted.claimed_by,
        "closed_at IS NULL AND due_at <= ?": wanted.due_before,
        "opened_at >= ?": narrowed.since,
        "opened_at < ?": narrowed.until,
        "steps.app = ?": narrowed.app,
        "(SELECT status FROM runs WHERE run_id = steps.run_id) = ?": narrowed.status,
        "run_id IN (SELECT value FROM json_each(?))": None if among is None else json.dumps(among),
    }
    fits, values = where(wanted.apps, filters)
    keys: list[CaseKey] = []
    for index, condition, column, descending in _SECTIONS[wanted.status]:
        source = f"steps INDEXED BY {index}" if wanted.run_id is None and among is None else "steps"
        direction, past = ("DESC", "<") if descending else ("ASC", ">")
        paging = [] if after is None else [f"({column}, run_id, number) {past} (?, ?, ?)"]
        keys += queries.select(
            f"""SELECT {column}, run_id, number FROM {source} WHERE {" AND ".join([condition, fits, *paging])}
            ORDER BY {column} {direction}, run_id {direction}, number {direction} LIMIT ?""",
            *values,
            *(after or ()),
            -1 if limit is None else limit - len(keys),
        )
    return keys
