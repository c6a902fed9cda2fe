"""Pages of runs and of probe commands. Each starts from a key, so the last is as cheap as the first."""

from typing import NamedTuple

from rollback_processors.storage.conditions import Apps, where
from rollback_processors.storage.queries import Queries
from rollback_schemas.vocabulary import RunStatus, StepStatus

_INDEXES_BY_START = (
    "CREATE INDEX IF NOT EXISTS runs_by_start ON runs (started_at, run_id)",
    "CREATE INDEX IF NOT EXISTS runs_by_status_and_start ON runs (status, started_at, run_id)",
)


class ListedRun(NamedTuple):
    run_id: str
    app: str
    status: RunStatus
    started_at: float


class RunPages:
    """Runs, newest first, in an order that every store of one log agrees on."""

    def __init__(self, queries: Queries, *, is_copy: bool) -> None:
        """Each copy interleaves the partitions in its own way, so there the runs' own start times give the order."""
        self._queries = queries
        self._order = ("started_at", "run_id") if is_copy else ("position",)
        if is_copy:
            # Not in the schema, where every writer of every store would pay for them.
            with queries.database.writing() as connection:
                for statement in _INDEXES_BY_START:
                    connection.execute(statement)

    def page(
        self, apps: Apps, *, status: str | None, app: str | None, search: str | None, after: str | None, limit: int
    ) -> list[ListedRun]:
        """`after` is the id of the previous page's last run, and `search` is text that the ids contain."""
        key = ", ".join(self._order)
        filters = {
            "status = ?": status,
            "app = ?": app,
            "instr(lower(run_id), lower(?))": search,
            f"({key}) < (SELECT {key} FROM runs WHERE run_id = ?)": after,
        }
        condition, values = where(apps, filters)
        query = f"""SELECT run_id, app, status, started_at FROM runs WHERE {condition}
            ORDER BY {" DESC, ".join(self._order)} DESC LIMIT ?"""
        return list(map(ListedRun._make, self._queries.select(query, *values, limit)))


def steps_by_status(queries: Queries, run_id: str) -> dict[StepStatus, int]:
    return dict(queries.select("SELECT status, count(*) FROM steps WHERE run_id = ? GROUP BY status", run_id))


def steps_with_external_probes(
    queries: Queries, apps: Apps, *, app: str | None, action: str | None, after: tuple[str, int] | None, limit: int
) -> list[tuple[str, int]]:
    """The run id and number of each step whose open command is left to an outside poller."""
    condition, values = where(apps, {"app = ?": app, "action = ?": action, "(run_id, number) > (?, ?)": after})
    query = f"""SELECT run_id, number FROM commands WHERE kind = 'external' AND {condition}
        ORDER BY run_id, number LIMIT ?"""
    return [(run_id, number) for run_id, number in queries.select(query, *values, limit)]
