"""What the search index reads from a store."""

import json
from collections.abc import Collection
from hashlib import blake2b
from typing import NamedTuple

from rollback_processors.storage.queries import Queries


class RunFacts(NamedTuple):
    run_id: str
    app: str
    status: str
    started_at: float
    step_numbers: str | None
    """With commas between them."""


def runs_changed_between(queries: Queries, after: int, up_to: int) -> dict[str, int]:
    """Each with the position of its last event there."""
    query = "SELECT run_id, position FROM events WHERE position > ? AND position <= ? ORDER BY position"
    return dict(queries.select(query, after, up_to))


def facts_of(queries: Queries, run_ids: Collection[str]) -> list[RunFacts]:
    """In the order in which the store met them. The record of a bulk rollback is no run, and is left out."""
    query = """SELECT run_id, app, status, started_at, (SELECT group_concat(number) FROM steps WHERE run_id = runs.run_id)
        FROM runs WHERE run_id IN (SELECT value FROM json_each(?)) ORDER BY position"""
    return list(map(RunFacts._make, queries.select(query, json.dumps(list(run_ids)))))


def count_holes(queries: Queries) -> int:
    return int(queries.select("SELECT count(*) FROM holes")[0][0])


def fingerprint_at(queries: Queries, position: int) -> str:
    """Empty if there is no event there."""
    rows = queries.select("SELECT arrived_at, CAST(body AS BLOB) FROM events WHERE position = ?", position)
    return blake2b(repr(rows[0][0]).encode() + rows[0][1], digest_size=16).hexdigest() if rows else ""
