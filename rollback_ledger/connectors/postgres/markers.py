"""One row for each step, written in the step's own transaction. It is there if and only if the step committed."""

from contextlib import suppress
from typing import Any, NamedTuple

import psycopg
from psycopg.types.json import Jsonb

from rollback_ledger.connectors.postgres.connections import Connection, one_row, set_locally
from rollback_ledger.connectors.postgres.errors import StatementRefused
from rollback_ledger.connectors.postgres.installation import GATE
from rollback_producers.step import Step

BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"
"""Each statement must see what others have committed while it waited for them."""

_WRITERS_LOCK = "hashtext(%(key)s), hashtext(reverse(%(key)s))"
_END_THE_WRITER = f"""
SELECT pg_terminate_backend(pid) FROM pg_locks, (VALUES ({_WRITERS_LOCK})) AS lock (high, low)
WHERE locktype = 'advisory' AND granted AND classid = high::oid AND objid = low::oid AND objsubid = 2
"""
_FENCE = "INSERT INTO rollback_ledger.steps (idempotency_key, step_id) VALUES (%(key)s, %(id)s) ON CONFLICT DO NOTHING"


_MARKERS = "SELECT idempotency_key, number, undone, pruned, tables FROM rollback_ledger.steps"


class Marker(NamedTuple):
    key: str
    number: int | None
    """`None` for a fence: the step did not commit, and now never can."""
    undone: int | None
    pruned: bool
    tables: list[dict[str, Any]]


def begin(connection: Connection, step: Step, part: str | None) -> None:
    """Start the step's transaction, in which all writes are captured.

    Steps have the same `part` if any rollback of the later one also covers the earlier one.
    """
    connection.execute(BEGIN)
    query = f"""
        INSERT INTO rollback_ledger.steps (idempotency_key, step_id, part, writer)
        SELECT %(key)s, %(id)s, %(part)s, pg_current_xact_id()
        FROM pg_advisory_xact_lock({_WRITERS_LOCK}), set_config('{GATE}', 'on', true)
        ON CONFLICT DO NOTHING"""
    if not connection.execute(query, _names(step) | {"part": part}).rowcount:
        raise StatementRefused(f"The statement was not run, because step {step.id} has already been rolled back.")


def next_number(connection: Connection) -> int:
    return int(one_row(connection, "SELECT nextval('rollback_ledger.clock')")[0])


def complete(connection: Connection, step: Step, number: int, tables: list[dict[str, Any]]) -> None:
    query = """
        UPDATE rollback_ledger.steps SET number = %s, tables = %s, committed_at = clock_timestamp()
        WHERE idempotency_key = %s"""
    connection.execute(query, [number, Jsonb(tables), step.idempotency_key])


def read(connection: Connection, key: str, *, lock: bool = False) -> Marker | None:
    row = connection.execute(f"{_MARKERS} WHERE idempotency_key = %s {'FOR UPDATE' * lock}", [key]).fetchone()
    return None if row is None else Marker(*row)


def key_in_same_part(connection: Connection, step: Step, later_commit: str) -> str | None:
    query = """
        SELECT other.idempotency_key FROM rollback_ledger.steps own JOIN rollback_ledger.steps other USING (part)
        WHERE own.idempotency_key = %s AND other.step_id = %s AND other.number > own.number"""
    return next((key for (key,) in connection.execute(query, [step.idempotency_key, later_commit])), None)


def settle(connection: Connection, step: Step) -> bool:
    """Whether the step committed. A missing marker proves nothing, so this puts a fence in its place."""
    try:
        _fence(connection, step)
    except psycopg.errors.LockNotAvailable:
        # The server can take hours to notice that a client is gone, and holds its locks all that time.
        with suppress(psycopg.errors.InsufficientPrivilege):
            connection.execute(_END_THE_WRITER, _names(step))
        _fence(connection, step)
    marker = read(connection, step.idempotency_key)
    return marker is not None and marker.number is not None


def note_undone(connection: Connection, marker: Marker) -> None:
    query = "UPDATE rollback_ledger.steps SET undone = nextval('rollback_ledger.clock') WHERE idempotency_key = %s"
    connection.execute(query, [marker.key])


def prune(connection: Connection, seconds: float) -> int:
    """The markers stay, or a step in doubt would pass for one that never committed."""
    query = """
        WITH old AS (
            UPDATE rollback_ledger.steps SET pruned = true, tables = '[]'
            WHERE NOT pruned AND committed_at <= now() - make_interval(secs => %s) RETURNING number
        ), images AS (DELETE FROM rollback_ledger.changes WHERE step IN (SELECT number FROM old))
        SELECT count(*) FROM old"""
    return int(one_row(connection, query, [seconds])[0])


def _fence(connection: Connection, step: Step) -> None:
    """The insert waits for the outcome of a transaction that has written the same key."""
    connection.execute(BEGIN)
    try:
        set_locally(connection, {"lock_timeout": "2s"})
        connection.execute(_FENCE, _names(step))
        connection.commit()
    finally:
        connection.rollback()


def _names(step: Step) -> dict[str, str]:
    return {"key": step.idempotency_key, "id": step.id}
