"""Counts over all the runs or steps of some apps. They read every row that they count."""

from collections.abc import Sequence
from typing import NamedTuple

from rollback_processors.storage.conditions import Apps, where
from rollback_processors.storage.queries import Queries


class StepTotal(NamedTuple):
    app: str
    action: str
    reversibility: str
    status: str
    confirm_bucket: int | None
    """How many of the bounds their time to confirm passed. `None` if they were never confirmed."""
    steps: int
    retractions: int
    confirm_seconds: float
    slowest: float


class QueueSize(NamedTuple):
    open: int
    overdue: int


def step_totals(queries: Queries, apps: Apps, confirm_bounds: Sequence[float]) -> list[StepTotal]:
    bucket = " + ".join("(confirm_seconds > ?)" for _ in confirm_bounds)
    condition, values = where(apps)
    query = f"""SELECT app, action, reversibility, status, {bucket},
        count(*), sum(retractions), total(confirm_seconds), max(confirm_seconds)
        FROM steps WHERE {condition} GROUP BY 1, 2, 3, 4, 5"""
    return list(map(StepTotal._make, queries.select(query, *confirm_bounds, *values)))


def runs_by_status(queries: Queries, apps: Apps) -> dict[str, int]:
    condition, values = where(apps)
    return dict(queries.select(f"SELECT status, count(*) FROM runs WHERE {condition} GROUP BY status", *values))


def queue_size(queries: Queries, apps: Apps, now: float) -> QueueSize:
    condition, values = where(apps)
    query = f"""SELECT count(*), count(CASE WHEN due_at <= ? THEN 1 END)
        FROM steps INDEXED BY open_cases WHERE status = 'needs_human' AND {condition}"""
    return QueueSize(*queries.select(query, now, *values)[0])
