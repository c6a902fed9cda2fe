"""Puts a step's rows back, and proves it.

The proof has three parts. Only rows that are as the step left them are written. The server's own counts show that no
cascade or trigger wrote anything else. And every row is read back, and is as it was before.
"""

from collections import Counter
from collections.abc import Container, Iterator
from contextlib import contextmanager

from rollback_ledger.connectors.postgres.changes import Changes
from rollback_ledger.connectors.postgres.connections import Connection, one_row
from rollback_ledger.connectors.postgres.installation import FULL_NAME, IS_OURS
from rollback_ledger.connectors.postgres.inverses import writes_for
from rollback_ledger.connectors.postgres.watching import Watch, WrittenRows

_TRIGGERS_AND_RULES = f"""
SELECT {FULL_NAME}, hook, enabled = 'A', pg_has_role(relowner, 'USAGE') FROM pg_class class JOIN (
    SELECT tgrelid, format('TRIGGER %%I', tgname), tgenabled FROM pg_trigger
    WHERE NOT tgisinternal AND NOT {IS_OURS} AND tgtype & 28 <> 0 AND (tgrelid = ANY(%(tables)s::oid[])
        -- A cascade sets off a table's statement triggers even if it finds no row there.
        OR tgtype & 1 = 0 AND tgrelid IN (SELECT conrelid FROM pg_constraint WHERE confrelid = ANY(%(tables)s::oid[])))
    UNION ALL
    SELECT ev_class, format('RULE %%I', rulename), ev_enabled FROM pg_rewrite WHERE ev_class = ANY(%(tables)s::oid[])
) AS found (relation, hook, enabled) ON relation = class.oid
WHERE enabled IN ('O', 'A') ORDER BY class.oid, hook
"""


class NotAsBefore(Exception):
    """The writes went through, but the proof failed."""


@contextmanager
def triggers_off(connection: Connection, changed: list[Changes]) -> Iterator[list[str]]:
    """What the user's triggers wrote is among the step's changes, so they must not write again.

    No other transaction sees them off. This gives those that stay on, since only a table's owner can switch them.
    """
    hooks = connection.execute(_TRIGGERS_AND_RULES, {"tables": [each.table.oid for each in changed]}).fetchall()
    switched = [(table, hook, is_always) for table, hook, is_always, is_owned in hooks if is_owned]
    for table, hook, _ in switched:
        connection.execute(f"ALTER TABLE ONLY {table} DISABLE {hook}")
    yield [f"{hook} on {table}" for table, hook, _, is_owned in hooks if not is_owned]
    for table, hook, is_always in switched:
        connection.execute(f"ALTER TABLE ONLY {table} ENABLE {'ALWAYS' * is_always} {hook}")


def restore(connection: Connection, changed: list[Changes], parked: Container[str] | None = None) -> None:
    """It is one statement, since foreign keys are checked at its end, and so parents and children need no order."""
    writes = [(each, kind, text) for each in changed for kind, text in writes_for(connection, each, parked)]
    parts = ", ".join(f"write_{place} AS ({text} RETURNING 1)" for place, (_, _, text) in enumerate(writes))
    counting = ", ".join(f"(SELECT count(*) FROM write_{place})" for place in range(len(writes)))
    written_rows, watch = WrittenRows(connection, of_all_tables=True), Watch(connection)
    counts = one_row(connection, f"WITH {parts} SELECT {counting}")
    connection.execute("SET CONSTRAINTS ALL IMMEDIATE")

    meant: Counter[str] = Counter()
    for (changes, kind, _), count in zip(writes, counts, strict=True):
        meant[changes.table.name] += count
        if kind == "delete" and not changes.table.key and count != changes.inserted:
            raise NotAsBefore(f"rows of {changes.table.name} are missing, and with no key they may have been edited")
    if others := written_rows.so_far() - meant:
        raise NotAsBefore(f"it would also change other rows, in {', '.join(sorted(others))}")
    watch.check()
    for changes in changed:
        if changes.has_row(connection, "NOT is_as_before"):
            raise NotAsBefore(f"rows of {changes.table.name} did not read back as they were before")
