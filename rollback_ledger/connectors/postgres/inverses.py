"""The writes that take one table from how a step left it to how it was before."""

from collections.abc import Container, Iterator

from rollback_ledger.connectors.postgres.changes import LIVE_TEXT, Changes
from rollback_ledger.connectors.postgres.connections import Connection
from rollback_ledger.connectors.postgres.tables import ForeignKey, listed, references_to

Write = tuple[str, str]
"""Its kind and its SQL."""

_IS_AS_LEFT = f"({LIVE_TEXT} = change.after) IS TRUE"
"""`IS TRUE` keeps the planner from joining by the text, which would read the whole table."""
_IS_NOT_AS_BEFORE = f"{LIVE_TEXT} IS DISTINCT FROM change.before"


def writes_for(connection: Connection, changes: Changes, parked: Container[str] | None) -> Iterator[Write]:
    """In the order that frees a unique value before it is needed.

    On the second try, `parked` names the tables whose rows this transaction has already checked and written to.
    """
    if not changes.table.key:
        return _by_copies(changes)
    if parked is None:
        return _by_key(changes, _IS_AS_LEFT, None)
    ours = _IS_NOT_AS_BEFORE if changes.table.name in parked else _IS_AS_LEFT
    return _by_key(changes, ours, _other_key(connection, changes))


def _other_key(connection: Connection, changes: Changes) -> ForeignKey | None:
    """A changed key is undone by a delete and an insert, unless children hang on to the row by other columns."""
    links = references_to(connection, changes.table) if changes.inserted and changes.deleted else ()
    return next((link for link in links if link.has_action and {*link.parent_columns} - {*changes.table.key}), None)


def _by_key(changes: Changes, ours: str, link: ForeignKey | None) -> Iterator[Write]:
    table, same_key = changes.table, changes.table.same_key("live", "(change.image)")
    values = ", ".join(f"{name} = (change.image).{name}" for name in table.updatable)
    update = f"UPDATE ONLY {table.name} live SET {values}"
    added, removed = changes.parsed("before IS NULL"), changes.parsed("after IS NULL")
    has_to_go, is_missing = ours, f"NOT EXISTS (SELECT FROM ONLY {table.name} live WHERE {same_key})"
    if link is not None:
        same_row = link._replace(child_columns=link.parent_columns).links("live", "(change.image)")
        same_row += f" AND ({LIVE_TEXT} IN (SELECT after FROM {changes.stored} AND before IS NULL)) IS TRUE"
        kept = f"SELECT live.ctid FROM {removed} change JOIN ONLY {table.name} live ON {same_row}"
        has_to_go += f" AND (live.ctid IN ({kept})) IS NOT TRUE"
        is_missing += f" AND NOT EXISTS (SELECT FROM ONLY {table.name} live WHERE {same_row})"

    if changes.inserted:
        yield "delete", f"DELETE FROM ONLY {table.name} live USING {added} change WHERE {same_key} AND {has_to_go}"
    if changes.updated:
        edited = changes.parsed("before IS NOT NULL AND after IS NOT NULL")
        yield "update", f"{update} FROM {edited} change WHERE {same_key} AND {ours}"
    if link is not None:
        yield "update", f"{update} FROM {removed} change WHERE {same_row}"
    if changes.deleted:
        yield "insert", f"{_insert(changes)} FROM {removed} change WHERE {is_missing}"


def _by_copies(changes: Changes) -> Iterator[Write]:
    if changes.inserted:
        extra = f"SELECT unnest(places[:copies_after - copies_before]) FROM {changes.compared} change"
        rows = f"ctid = ANY(ARRAY({extra} WHERE is_as_left AND before IS NULL))"
        yield "delete", f"DELETE FROM ONLY {changes.table.name} WHERE {rows}"
    if changes.deleted:
        each_copy = "generate_series(1, copies_before - copies_after)"
        yield "insert", f"{_insert(changes)} FROM {changes.compared} change, {each_copy} WHERE is_as_left"


def _insert(changes: Changes) -> str:
    table = changes.table
    into = f"INSERT INTO {table.name} ({', '.join(table.insertable)}) OVERRIDING SYSTEM VALUE"
    return f"{into} SELECT {listed('(change.image)', table.insertable)}"
