"""Single facts from a store."""

from rollback_processors.core import StepState
from rollback_processors.storage import event_rows
from rollback_processors.storage.queries import Queries


def last_position(queries: Queries) -> int:
    with queries.database.reading() as connection:
        return event_rows.last_position(connection)


def has_runs(queries: Queries) -> bool:
    return bool(queries.select("SELECT 1 FROM runs LIMIT 1"))


def is_superseded(queries: Queries, run_id: str, step: StepState) -> bool:
    """Whether a later step has used its resource. One that was itself undone has left it as it found it."""
    query = """SELECT 1 FROM steps WHERE resource = ? AND turn >= ? AND (turn > ?2 OR run_id != ? OR number > ?)
        AND status NOT IN ('deferred', 'not_applied', 'reversed') LIMIT 1"""
    return bool(queries.select(query, step.intent.resource, step.intent.turn, run_id, step.number))
