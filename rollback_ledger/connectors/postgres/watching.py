"""What this transaction has written, as the server itself counts it, whether or not a trigger saw it."""

from collections import Counter

from rollback_ledger.connectors.postgres.connections import Connection
from rollback_ledger.connectors.postgres.errors import StatementRefused
from rollback_ledger.connectors.postgres.installation import FULL_NAME, IS_CAPTURED

_NOT_THE_USERS = "('pg_catalog'::regnamespace, 'rollback_ledger'::regnamespace)"
_COUNTS = f"""
SELECT {FULL_NAME}, rows FROM pg_class class, LATERAL (
    SELECT pg_stat_get_xact_tuples_updated(oid) + pg_stat_get_xact_tuples_deleted(oid)
        + CASE WHEN relname = 'writes' AND relnamespace = 'rollback_ledger'::regnamespace THEN 0
            ELSE pg_stat_get_xact_tuples_inserted(oid) END AS rows
) counted
WHERE relkind = 'r' AND rows > 0
    AND (%s OR relnamespace IN {_NOT_THE_USERS})
UNION ALL SELECT NULL, NULL WHERE NOT current_setting('track_counts')::boolean
"""
_OPENED_FOR_WRITING = f"""
SELECT class.oid::bigint, {FULL_NAME}, relkind = 'f' OR (relkind = 'r' AND NOT {IS_CAPTURED}), relkind = 'f'
FROM pg_class class
WHERE relkind IN ('r', 'p', 'v', 'f') AND relnamespace NOT IN {_NOT_THE_USERS}
    AND oid = ANY(ARRAY(SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND mode = %s))
ORDER BY 2
"""


class WrittenRows:
    """Rows written from now on. The server's counts include earlier transactions, so only differences mean anything."""

    def __init__(self, connection: Connection, *, of_all_tables: bool) -> None:
        self._connection = connection
        self._of_all_tables = of_all_tables
        self._start = self._read()

    def so_far(self) -> Counter[str]:
        return self._read() - self._start

    def _read(self) -> Counter[str]:
        counts: dict[str, int] = dict(self._connection.execute(_COUNTS, [self._of_all_tables]).fetchall())
        if None in counts:
            raise StatementRefused("Nothing was changed: writes cannot be checked while track_counts is off.")
        return Counter(counts)


class Watch:
    """Refuses what is written from now on without capture. The caller then rolls it back."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._written_rows = WrittenRows(connection, of_all_tables=False)

    def check(self) -> list[int]:
        """Returns the tables and views that the transaction has opened for writing."""
        for table in sorted(self._written_rows.so_far()):
            if table.startswith("rollback_ledger."):
                raise _refusal(f"it writes to {table}, which holds what undoes other steps")
            if table.startswith("pg_catalog.pg_largeobject"):
                raise _refusal("it changes a large object, which cannot be undone")
            raise _refusal(f"it runs DDL or TRUNCATE, which cannot be undone (it changes {table})")
        opened = self._connection.execute(_OPENED_FOR_WRITING, ["RowExclusiveLock"]).fetchall()
        for _, table, lacks_capture, is_foreign in opened:
            if is_foreign:
                raise _refusal(f"it writes to the foreign table {table}, which cannot be captured")
            if lacks_capture:
                raise _refusal(f"it writes to {table}, which has no capture. Call `install()` as that table's owner")
        return [oid for oid, *_ in opened]


def _refusal(why: str) -> StatementRefused:
    return StatementRefused(f"The statement was rolled back, and changed nothing: {why}.")
