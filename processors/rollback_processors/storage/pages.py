"""Pages of runs and of probe commands. Each starts from a key, so the last is as cheap as the first."""

from typing import NamedTuple

from rollback_processors.storage.conditions import Apps, where
from rollback_processors.storage.queries import Queries
from rollback_schemas.searches import RunSearch
from rollback_schemas.vocabulary import WHOLE_RUN, StepStatus

_INDEXES_BY_START = (
    "CREATE INDEX IF NOT EXISTS runs_by_start ON runs (started_at, run_id)",
    "CREATE INDEX IF NOT EXISTS runs_by_status_and_start ON runs (status, started_at, run_id)",
)


class ListedRun(NamedTuple):
    run_id: str
    app: str
    status: str
    started_at: float


class RunPages:
    """Runs, newest first, in an order that every store of one log agrees on."""

    def __init__(self, queries: Queries, *, is_copy: bool) -> None:
        """Each copy interleaves the partitions in its own way, so there the runs' own start times give the order."""
        self._queries = queries
        self._order = ("started_at", "run_id") if is_copy else ("position",)
        self._lacks_indexes = is_copy

    def page(self, wanted: RunSearch, apps: Apps, after: str | None, limit: int) -> list[ListedRun]:
        """`after` is the id of the previous page's last run. Labels and text are for the search index."""
        if self._lacks_indexes:
            # Not in the schema, where every writer of every store would pay for them.
            with self._queries.database.writing() as connection:
                for statement in _INDEXES_BY_START:
                    connection.execute(statement)
            self._lacks_indexes = False
        key = ", ".join(self._order)
        filters = {
            "status = ?": wanted.status,
            "app = ?": wanted.app,
            "started_at >= ?": wanted.since,
            "started_at < ?": wanted.until,
            f"({key}) < (SELECT {key} FROM runs WHERE run_id = ?)": after,
        }
        condition, values = where(apps, filters)
        query = f"""SELECT run_id, app, status, started_at FROM runs WHERE {condition}
            ORDER BY {" DESC, ".join(self._order)} DESC LIMIT ?"""
        return list(map(ListedRun._make, self._queries.select(query, *values, limit)))


def count_steps(queries: Queries, run_id: str) -> tuple[dict[StepStatus, int], int]:
    """How many have each status, and how many there are besides the case of the whole run."""
    query = f"SELECT status, count(*), sum(number != {WHOLE_RUN}) FROM steps WHERE run_id = ? GROUP BY status"
    rows = queries.select(query, run_id)
    return {status: count for status, count, _ in rows}, sum(row[2] for row in rows)


def steps_that_may_mismatch(queries: Queries, run_id: str) -> list[int]:
    query = "SELECT number FROM steps WHERE run_id = ? AND may_mismatch ORDER BY number"
    return [number for (number,) in queries.select(query, run_id)]


def steps_with_external_probes(
    queries: Queries, apps: Apps, *, app: str | None, action: str | None, after: tuple[str, int] | None, limit: int
) -> list[tuple[str, int]]:
    """The run id and number of each step whose open command is left to an outside poller."""
    condition, values = where(apps, {"app = ?": app, "action = ?": action, "(run_id, number) > (?, ?)": after})
    query = f"""SELECT run_id, number FROM commands WHERE kind = 'external' AND {condition}
        ORDER BY run_id, number LIMIT ?"""
    return [(run_id, number) for run_id, number in queries.select(query, *values, limit)]
