"""What the metrics read from a store, and the checkpoint that they keep there."""

from typing import NamedTuple

from rollback_processors.storage.database import Database
from rollback_processors.storage.queries import Queries

_CHECKPOINTS = """CREATE TABLE IF NOT EXISTS metrics_checkpoint (
    version TEXT PRIMARY KEY,
    position INTEGER NOT NULL,
    arrived_at REAL NOT NULL,  -- of the event at that position, which tells this log from one that replaced it
    totals TEXT NOT NULL
)"""


class OpenCases(NamedTuple):
    reason: str
    cases: int
    overdue: int
    first_opened_at: float


class Checkpoint(NamedTuple):
    position: int
    arrived_at: float
    totals: str


def open_cases_by_reason(queries: Queries, now: float) -> list[OpenCases]:
    query = """SELECT reason, count(*), sum(due_at <= ?), min(opened_at)
        FROM steps INDEXED BY open_cases WHERE status = 'needs_human' GROUP BY reason"""
    return [OpenCases(*row) for row in queries.select(query, now)]


def pending_confirmations(queries: Queries) -> int:
    query = """SELECT count(*) FROM runs CROSS JOIN steps USING (run_id)
        WHERE runs.status IN ('rolling_back', 'running', 'paused') AND (runs.status = 'rolling_back' OR is_divided)
        AND steps.status = 'reversing' AND reversibility = 'stateful_external'"""
    return int(queries.select(query)[0][0])


def due_timers(queries: Queries, now: float) -> tuple[int, float | None]:
    """How many runs are due, and since when the first has been."""
    query = """SELECT count(*), min(max(wake_at, (
        SELECT arrived_at FROM events WHERE events.run_id = runs.run_id ORDER BY position DESC LIMIT 1
    ))) FROM runs WHERE wake_at <= ?"""
    [(due, since)] = queries.select(query, now)
    return due, since


def has_event_at(database: Database, position: int, arrived_at: float) -> bool:
    query = "SELECT 1 FROM events WHERE position = ? AND arrived_at = ?"
    return bool(Queries(database).select(query, position, arrived_at))


def read_checkpoint(database: Database, version: str) -> Checkpoint | None:
    select = Queries(database).select
    if not select("SELECT 1 FROM sqlite_master WHERE name = 'metrics_checkpoint'"):
        return None
    rows = select("SELECT position, arrived_at, totals FROM metrics_checkpoint WHERE version = ?", version)
    return Checkpoint(*rows[0]) if rows else None


def save_checkpoint(database: Database, version: str, checkpoint: Checkpoint) -> None:
    with database.writing() as connection:
        connection.execute(_CHECKPOINTS)
        connection.execute("INSERT OR REPLACE INTO metrics_checkpoint VALUES (?, ?, ?, ?)", (version, *checkpoint))
