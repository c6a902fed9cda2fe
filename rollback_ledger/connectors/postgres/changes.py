"""A step's net change to each table: what its rows were before, and what it left.

Triggers do not see writes in the order in which they were made, so the order is not used. Each text of a row counts
once for when it appeared and once against for when it went, and only those that do not cancel out are kept.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from rollback_ledger.connectors.postgres.connections import Connection, one_row, set_locally
from rollback_ledger.connectors.postgres.installation import TEXT_FORMS
from rollback_ledger.connectors.postgres.tables import Table, describe, listed

LIVE_TEXT = 'ROW(live.*)::text COLLATE "C"'
"""Of a table's row that is called `live`. Texts are compared, since `=` fails on json and equates 1.0 with 1.00."""

SETTINGS = {
    **TEXT_FORMS,
    "row_security": "off",  # Then a policy is an error. Otherwise hidden rows would look deleted.
    # The planner's statistics say nothing of one step's rows, and a wrong guess would take quadratic time.
    "enable_seqscan": "off",
    "jit": "off",
    "work_mem": "64MB",
}


class Changes(NamedTuple):
    """Those of one step in one table."""

    step: int
    table: Table
    records: int
    inserted: int
    updated: int
    deleted: int

    @property
    def counts(self) -> dict[str, int]:
        return {"inserted": self.inserted, "updated": self.updated, "deleted": self.deleted}

    def for_marker(self) -> dict[str, Any]:
        return {"oid": self.table.oid, "shape": self.table.shape, "records": self.records, "counts": self.counts}

    @property
    def stored(self) -> str:
        return f"rollback_ledger.changes WHERE step = {self.step} AND relation = {self.table.oid}"

    def parsed(self, condition: str = "true", image: str = "coalesce(before, after)") -> str:
        """A subquery of the records, with `image` as a row. The limit keeps it from being parsed for each column."""
        return (
            f"(SELECT *, {image}::{self.table.name} AS image FROM {self.stored} AND {condition} LIMIT {self.records})"
        )

    @property
    def compared(self) -> str:
        """A subquery of the records beside the real rows, with `now`, `is_as_before` and `is_as_left`."""
        table = self.table
        if table.key:
            return f"""(
                SELECT *, now IS NOT DISTINCT FROM before AS is_as_before, now IS NOT DISTINCT FROM after AS is_as_left
                FROM (
                    SELECT change.*, CASE WHEN live.ctid IS NOT NULL THEN {LIVE_TEXT} END AS now
                    FROM {self.parsed()} change LEFT JOIN ONLY {table.name} live
                    ON {table.same_key("live", "(change.image)")}
                ) beside)"""
        return f"""(
            SELECT change.*, found.text AS now, found.places, coalesce(found.copies, 0) AS copies,
                coalesce(found.copies, 0) = copies_before AS is_as_before,
                coalesce(found.copies, 0) = copies_after AS is_as_left
            FROM {self.parsed()} change
            FULL JOIN {_copies(table, f"SELECT coalesce(before, after) FROM {self.stored}")} found
            ON found.text = coalesce(before, after) OFFSET 0)"""

    def has_row(self, connection: Connection, condition: str) -> bool:
        """Among those `compared`, each of which is called `change`."""
        return connection.execute(f"SELECT FROM {self.compared} change WHERE {condition} LIMIT 1").rowcount > 0


def _copies(table: Table, texts: str) -> str:
    """For a table with no key. `IS TRUE`, like a full join, leaves the planner no way but hashing or sorting."""
    return f"""(
        SELECT {LIVE_TEXT} AS text, count(*) AS copies, array_agg(live.ctid) AS places
        FROM ONLY {table.name} live WHERE ({LIVE_TEXT} IN ({texts})) IS TRUE GROUP BY 1)"""


def pin_search_path(connection: Connection, tables: Iterable[Table]) -> None:
    """Only where a row's text depends on it, since the user's constraints may call functions that count on it."""
    if any(column.names_an_object for table in tables for column in table.columns):
        set_locally(connection, {"search_path": "pg_catalog"})


def keep(connection: Connection, step: int) -> list[Changes]:
    """Turn this transaction's writes into its net changes."""
    set_locally(connection, SETTINGS)
    written = "SELECT DISTINCT relation::bigint FROM rollback_ledger.writes WHERE writer = pg_current_xact_id()"
    tables = [table for (oid,) in connection.execute(written).fetchall() if (table := describe(connection, oid))]
    pin_search_path(connection, tables)
    kept = [Changes(step, table, *one_row(connection, _keeping(table, step))) for table in tables]
    return sorted((changes for changes in kept if changes.records), key=lambda changes: changes.table.oid)


def _keeping(table: Table, step: int) -> str:
    if table.key:
        key = listed("(image)", list(table.key))
        records = f"""
            SELECT ROW({key})::text, max(text) FILTER (WHERE net < 0), max(text) FILTER (WHERE net > 0),
                NULL::bigint, NULL::bigint
            FROM (SELECT *, text::{table.name} AS image FROM net OFFSET 0) parsed GROUP BY {key}"""
    else:
        records = f"""
            SELECT text, CASE WHEN net < 0 THEN text END, CASE WHEN net > 0 THEN text END,
                coalesce(copies, 0) - net, coalesce(copies, 0)
            FROM net FULL JOIN {_copies(table, "SELECT text FROM net")} found USING (text)"""
    return f"""
        WITH taken AS (
            DELETE FROM rollback_ledger.writes WHERE writer = pg_current_xact_id() AND relation = {table.oid}
            RETURNING before, after
        ), net AS (
            SELECT text, sum(sign) AS net FROM taken, LATERAL (VALUES (before, -1), (after, 1)) AS side (text, sign)
            WHERE text IS NOT NULL GROUP BY text HAVING sum(sign) <> 0
        ), kept AS (
            INSERT INTO rollback_ledger.changes
            SELECT {step}, {table.oid}, hashtextextended(key COLLATE "C", {table.root}), before, after, had, has
            FROM ({records}) AS record (key, before, after, had, has)
            RETURNING before IS NULL AS is_new, after IS NULL AS is_gone,
                coalesce(abs(copies_after - copies_before), 1)::integer AS rows
        )
        SELECT count(*), coalesce(sum(rows) FILTER (WHERE is_new), 0), count(*) FILTER (WHERE NOT (is_new OR is_gone)),
            coalesce(sum(rows) FILTER (WHERE is_gone), 0)
        FROM kept"""
