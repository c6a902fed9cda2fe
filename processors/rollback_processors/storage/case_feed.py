"""Reads of `case_feed`, the compensation queue of a ledger file. It has one partition."""

from collections.abc import Collection

from rollback_processors.storage.queries import Queries
from rollback_schemas.limits import MAX_STEPS
from rollback_schemas.subscriptions import Page, QueuedChange

PARTITION = 0

_ROWS_PER_PAGE = 100
_OFFSETS_PER_EVENT = MAX_STEPS + 1
"""One event can change the cases of many steps, so an offset holds its position and a step number."""


class CaseFeed:
    def __init__(self, queries: Queries) -> None:
        self._queries = queries

    def end(self) -> int:
        """Just past the newest change."""
        query = "SELECT position, number FROM case_feed ORDER BY position DESC, number DESC LIMIT 1"
        with self._queries.database.reading() as connection:
            row = connection.execute(query).fetchone()
        return 0 if row is None else _offset(*row) + 1

    def page_from(self, start: int, apps: Collection[str] | None = None) -> Page:
        query = """SELECT position, number, run_id, (SELECT app FROM runs WHERE runs.run_id = case_feed.run_id)
            FROM case_feed WHERE (position, number) >= (?, ?) ORDER BY position, number LIMIT ?"""
        with self._queries.database.reading() as connection:
            rows = connection.execute(query, (*divmod(start, _OFFSETS_PER_EVENT), _ROWS_PER_PAGE)).fetchall()
        wanted = {(position, number): run_id for position, number, run_id, app in rows if apps is None or app in apps}
        positions = {position for position, _ in wanted}
        found = {
            (change.position, update.case.step): (change.event.time, update)
            for run_id in set(wanted.values())
            for change in self._queries.timeline(run_id)
            if change.position in positions
            for update in change.case_updates()
        }
        changes = [QueuedChange(PARTITION, _offset(*key), *found[key]) for key in wanted if key in found]
        return Page(changes, {PARTITION: _offset(*rows[-1][:2]) + 1 if rows else start})


def _offset(position: int, number: int) -> int:
    return position * _OFFSETS_PER_EVENT + number
