"""What the search index reads from a store.

Each row that sqlite3 fetches gives up the interpreter lock, which in a busy server takes milliseconds to come back. So
these queries pack many events into a row.
"""

import json
from collections.abc import Collection, Iterator
from hashlib import blake2b
from typing import NamedTuple

from rollback_processors.storage.lookups import bodies_of
from rollback_processors.storage.queries import Queries

_RUNS_AT_ONCE = 100
_MOST_EVENTS_IN_A_ROW = 100
_SEPARATOR = 0x1E
"""JSON never holds it."""


class RunFacts(NamedTuple):
    run_id: str
    app: str
    status: str
    started_at: float
    step_numbers: list[str]
    bodies: list[bytes]


def runs_changed_between(queries: Queries, after: int, up_to: int) -> dict[str, int]:
    """Each with the position of its last event there."""
    query = """SELECT json_group_object(run_id, last) FROM (SELECT run_id, max(position) AS last
        FROM events NOT INDEXED WHERE position > ? AND position <= ? GROUP BY run_id)"""
    changed: dict[str, int] = json.loads(queries.select(query, after, up_to)[0][0])
    return changed


def facts_of(queries: Queries, run_ids: Collection[str]) -> Iterator[RunFacts]:
    """In the order in which the store met them. The record of a bulk rollback is no run, and is left out."""
    in_order = """SELECT json_group_array(position) FROM runs WHERE run_id IN (SELECT value FROM json_each(?))"""
    positions = sorted(json.loads(queries.select(in_order, json.dumps(list(run_ids)))[0][0]))
    query = f"""SELECT run_id, app, status, started_at,
            (SELECT group_concat(number) FROM steps WHERE run_id = runs.run_id),
            (SELECT CAST(group_concat(body, char({_SEPARATOR})) AS BLOB) FROM (
                SELECT body FROM events WHERE run_id = runs.run_id ORDER BY position LIMIT {_MOST_EVENTS_IN_A_ROW}
            ))
        FROM runs WHERE position IN (SELECT value FROM json_each(?)) ORDER BY position"""
    for start in range(0, len(positions), _RUNS_AT_ONCE):
        rows = queries.select(query, json.dumps(positions[start : start + _RUNS_AT_ONCE]))
        for run_id, app, status, started_at, numbers, packed in rows:
            bodies = (packed or b"").split(bytes([_SEPARATOR]))
            if len(bodies) >= _MOST_EVENTS_IN_A_ROW:
                bodies = bodies_of(queries, run_id)
            yield RunFacts(run_id, app, status, started_at, numbers.split(",") if numbers else [], bodies)


def count_holes(queries: Queries) -> int:
    return int(queries.select("SELECT count(*) FROM holes")[0][0])


def fingerprint_at(queries: Queries, position: int) -> str:
    """Empty if there is no event there."""
    rows = queries.select("SELECT arrived_at, CAST(body AS BLOB) FROM events WHERE position = ?", position)
    return blake2b(repr(rows[0][0]).encode() + rows[0][1], digest_size=16).hexdigest() if rows else ""
