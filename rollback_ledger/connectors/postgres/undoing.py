"""The two handlers: whether a step's change stands, and its undo, which is all or nothing."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg

from rollback_ledger.connectors.postgres import markers
from rollback_ledger.connectors.postgres.changes import SETTINGS, Changes, pin_search_path
from rollback_ledger.connectors.postgres.connections import Address, Connection, Pool, one_row, set_locally
from rollback_ledger.connectors.postgres.errors import PostgresError, cause_of
from rollback_ledger.connectors.postgres.installation import identity
from rollback_ledger.connectors.postgres.markers import Marker
from rollback_ledger.connectors.postgres.obstacles import Obstacles
from rollback_ledger.connectors.postgres.parking import park
from rollback_ledger.connectors.postgres.restoring import NotAsBefore, restore, triggers_off
from rollback_ledger.connectors.postgres.tables import describe
from rollback_ledger.connectors.postgres.transactions import milliseconds, without_rows_in_errors
from rollback_ledger.connectors.postgres.watching import WrittenRows
from rollback_producers.errors import Conflict, Covered, RetryAfter
from rollback_producers.step import Step
from rollback_schemas.limits import split_step_id

_MOST_CONNECTIONS = 4
"""A worker runs hundreds of undos at once, which is more than a server has connections."""
_LOCK_WAIT = "700ms"
"""Under the server's usual wait before it looks for a deadlock, so that the undo gives way and others do not."""
_SECONDS_UNTIL_NEXT_TRY = 0.5
_BUSY = (psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected)
_COMMIT_DURABLY = """
SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'
"""
"""A crash of the server must not take back an undo that has been reported."""


class Undoer:
    def __init__(self, address: Address, timeout: float) -> None:
        self.pool = Pool(address, _MOST_CONNECTIONS)
        """Apart from the agents' connections, on which every write calls the capture function."""
        self._limits = {"lock_timeout": _LOCK_WAIT, "statement_timeout": str(milliseconds(timeout))}

    def stands(self, step: Step) -> bool:
        """What cannot be read counts as standing, and the undo then says why."""
        try:
            with self._opened(step) as (connection, has_written):
                if not has_written:
                    return False
                marker = _marker(connection, step.idempotency_key)
                return marker.undone is None or bool(_tables_where_it_is_back(connection, marker))
        except Conflict:
            return True

    def undo(self, step: Step) -> None:
        """Steps that ran at once can commit out of order. One that then waits for this undo has to go before it."""
        keys = [step.idempotency_key]
        while keys:
            try:
                self._undo(step, keys[-1])
                keys.pop()
            except Covered as cover:
                (run_id, number), (own_run_id, own_number) = split_step_id(cover.step_id), split_step_id(step.id)
                if run_id != own_run_id or number > own_number:
                    raise
                with self.pool.lend() as connection:
                    key = markers.key_in_same_part(connection, step, cover.step_id)
                if key is None:
                    raise Conflict(str(cover)) from None
                keys.append(key)

    def _undo(self, step: Step, key: str) -> None:
        with self._opened(step) as (connection, has_written):
            if not has_written:
                return
            marker = _marker(connection, key, lock=True)
            if marker.undone is None:
                _put_back(connection, _changes_of(connection, marker))
                markers.note_undone(connection, marker)
                connection.execute(_COMMIT_DURABLY)
                connection.commit()
            elif tables := _tables_where_it_is_back(connection, marker):
                raise Conflict(
                    f"It was undone, but someone has since made the same change again in {', '.join(tables)}. "
                    "That was left alone."
                )

    @contextmanager
    def _opened(self, step: Step) -> Iterator[tuple[Connection, bool]]:
        """A transaction in the step's own database, and whether the step committed any change."""
        with self.pool.lend() as connection, _in_the_ledgers_terms():
            if identity(connection).installation != step.args["installation"]:
                raise Conflict(
                    f"Nothing was undone. The step ran in the database {step.args['database']}. This DSN leads to "
                    "another database or to a copy, or capture has been removed and installed again since."
                )
            has_written = markers.settle(connection, step) if step.in_doubt else not _changed_nothing(step.result)
            connection.execute(markers.BEGIN)
            set_locally(connection, SETTINGS | self._limits)
            yield connection, has_written


def _marker(connection: Connection, key: str, *, lock: bool = False) -> Marker:
    marker = markers.read(connection, key, lock=lock)
    if marker is None or marker.number is None:
        raise Conflict("Nothing was undone. The database has no record of the step. Is it an older backup?")
    return marker


def _changed_nothing(result: Any) -> bool:
    return isinstance(result, dict) and not result["changed"]


@contextmanager
def _in_the_ledgers_terms() -> Iterator[None]:
    try:
        with without_rows_in_errors():
            yield
    except _BUSY:
        raise RetryAfter(_SECONDS_UNTIL_NEXT_TRY) from None
    except (psycopg.OperationalError, psycopg.errors.ReadOnlySqlTransaction):
        raise  # These can pass, as after a failover.
    except psycopg.Error as error:
        raise Conflict(f"Nothing was undone. The database refused: {cause_of(error)}.") from None
    except PostgresError as error:
        raise Conflict(f"Nothing was undone. {error}") from None


def _changes_of(connection: Connection, marker: Marker) -> list[Changes]:
    if marker.pruned:
        raise Conflict("Nothing was undone. The images of the step's rows have been pruned.")
    changed = []
    for record in marker.tables:
        name = record["shape"]["name"]
        with suppress(psycopg.errors.UndefinedTable, psycopg.errors.InvalidSchemaName), connection.transaction():
            connection.execute(f"SELECT FROM ONLY {name} LIMIT 0")  # Its lock keeps the table as it is from here on.
        changes = _readable(connection, marker, record)
        if changes is None:
            raise Conflict(f"Nothing was undone. The table {name} has been altered, renamed or dropped since the step.")
        if not changes.table.is_captured:
            raise Conflict(f"Nothing was undone. Capture on {name} has been switched off. Call `install()`, and retry.")
        if one_row(connection, f"SELECT count(*) FROM {changes.stored}")[0] != changes.records:
            raise Conflict(f"Nothing was undone. Some images of the step's rows in {name} have been deleted.")
        changed.append(changes)
    return changed


def _readable(connection: Connection, marker: Marker, record: dict[str, Any]) -> Changes | None:
    table = describe(connection, record["oid"])
    if table is None or table.shape != record["shape"] or marker.number is None:
        return None
    return Changes(marker.number, table, record["records"], **record["counts"])


def _put_back(connection: Connection, changed: list[Changes]) -> None:
    """Most undos meet nothing in their way, so the search for what is comes only after a try has failed."""
    if not changed:
        return
    pin_search_path(connection, [changes.table for changes in changed])
    obstacles = Obstacles(connection, changed)
    with triggers_off(connection, changed) as still_on:
        connection.execute("SET CONSTRAINTS ALL DEFERRED")
        with suppress(NotAsBefore, psycopg.IntegrityError), connection.transaction():
            if obstacles.has_moved_rows():
                raise NotAsBefore
            restore(connection, changed)
            if obstacles.newer_step_on_our_rows():  # Only now, when no step can be writing to them.
                raise NotAsBefore
            return
        obstacles.lock_rows()
        if conflict := obstacles.conflict():
            raise conflict
        try:
            written_rows = WrittenRows(connection, of_all_tables=True)
            meant = park(connection, changed)
            written = written_rows.so_far()
            # A cascade from parking reaches only the step's own rows, but a trigger could write anywhere.
            if still_on and written - meant:
                raise NotAsBefore("it would also change other rows")
            restore(connection, changed, parked=written)
        except NotAsBefore as problem:
            advice = f" Only a table's owner can switch off {', '.join(still_on)} for the undo." if still_on else ""
            raise Conflict(f"Nothing was undone, because {problem}.{advice}") from None


def _tables_where_it_is_back(connection: Connection, marker: Marker) -> list[str]:
    """After the undo. Others are free to write again, so only a row that is as the step left it counts.

    Even that does not, if a later step or undo of ours has written it.
    """
    changed = [changes for record in marker.tables if (changes := _readable(connection, marker, record))]
    pin_search_path(connection, [changes.table for changes in changed])
    written_later = f"""
        SELECT FROM rollback_ledger.changes other JOIN rollback_ledger.steps ON number = other.step
        WHERE other.row_key = change.row_key AND greatest(number, undone) > {marker.undone} OFFSET 0"""
    is_back = f"CASE WHEN is_as_left THEN NOT EXISTS ({written_later}) END"
    return [changes.table.name for changes in changed if changes.has_row(connection, is_back)]
