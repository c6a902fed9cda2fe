"""Makes room for unique values that a step swapped or shifted among its rows.

A unique index is checked row by row, so each of those rows first gets a spare value, which never leaves the
transaction. Deleting and inserting them would do without that, but would cascade to their children.
"""

from collections import Counter

import psycopg

from rollback_ledger.connectors.postgres.changes import LIVE_TEXT, Changes
from rollback_ledger.connectors.postgres.connections import Connection
from rollback_ledger.connectors.postgres.tables import UniqueIndex, listed

_SPARE_VALUES = (
    "NULL",
    "(SELECT max({column}) FROM {table}) + change.place",
    "(SELECT min({column}) FROM {table}) - change.place",
    "(SELECT max({column}) FROM {table}) + change.place * interval '1 second'",
    "change.place::text || live.{column}",
    "gen_random_uuid()",
    "left(md5(random()::text), length(live.{column}))",
    "uuid_send(gen_random_uuid())",
)
"""The first that the column's type and constraints accept is used."""


def park(connection: Connection, changed: list[Changes]) -> Counter[str]:
    """The caller has locked the rows, and found them as the step left them. Returns how many writes it took."""
    writes: Counter[str] = Counter()
    for changes in changed:
        for index in changes.table.indexes if changes.updated else ():
            if index.is_immediate:
                writes[changes.table.name] += _park(connection, changes, index)
    return writes


def _park(connection: Connection, changes: Changes, index: UniqueIndex) -> int:
    table = changes.table
    before, now = (f"ROW({listed(row, index.columns)})::text" for row in ("(change.image)", "live"))
    edited = changes.parsed("before IS NOT NULL AND after IS NOT NULL")
    rows = f"""
        FROM (SELECT *, (row_number() OVER ())::integer AS place FROM {edited} edited) change
        WHERE {table.same_key("live", "(change.image)")} AND {before} <> {now} AND {LIVE_TEXT} <> change.before"""
    for column in reversed(index.columns):
        for spare in _SPARE_VALUES if column in table.updatable and column not in table.key else ():
            value = spare.format(column=column, table=table.name)
            try:
                with connection.transaction():
                    return connection.execute(f"UPDATE ONLY {table.name} live SET {column} = {value} {rows}").rowcount
            except (psycopg.DataError, psycopg.IntegrityError, psycopg.ProgrammingError):
                continue
    return 0
