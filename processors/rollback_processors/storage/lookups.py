"""Single facts from a store."""

import json

from rollback_processors.storage import event_rows
from rollback_processors.storage.queries import Queries
from rollback_schemas.questions import RUNS_PER_CONVERSATION, ConversationRun
from rollback_schemas.vocabulary import RunStatus

_NOTHING_UNDONE = (RunStatus.RUNNING, RunStatus.PAUSED, RunStatus.COMPLETED)


def last_position(queries: Queries) -> int:
    with queries.database.reading() as connection:
        return event_rows.last_position(connection)


def bodies_of(queries: Queries, run_id: str, limit: int | None = None) -> list[bytes]:
    """Of the run's first events."""
    query = "SELECT CAST(body AS BLOB) FROM events WHERE run_id = ? ORDER BY position LIMIT ?"
    return [body for (body,) in queries.select(query, run_id, -1 if limit is None else limit)]


def has_runs(queries: Queries) -> bool:
    return bool(queries.select("SELECT 1 FROM runs LIMIT 1"))


def runs_of_conversations(queries: Queries, app: str, conversations: list[str]) -> list[ConversationRun]:
    """By their start, on which every copy of the log agrees."""
    query = """SELECT run_id, status, is_divided FROM runs WHERE run_id IN (
            SELECT run_id FROM conversations WHERE app = ? AND conversation IN (SELECT value FROM json_each(?))
        ) ORDER BY started_at DESC, position DESC LIMIT ?"""
    return [
        ConversationRun(run_id, RunStatus(status), bool(is_divided) or status not in _NOTHING_UNDONE)
        for run_id, status, is_divided in reversed(
            queries.select(query, app, json.dumps(conversations), RUNS_PER_CONVERSATION)
        )
    ]
