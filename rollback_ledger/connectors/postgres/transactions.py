"""Runs the user's statements inside one step's transaction."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import psycopg
from psycopg.sql import Composable
from pydantic import SecretBytes, SecretStr

from rollback_ledger.connectors.postgres import changes, markers, statements
from rollback_ledger.connectors.postgres.connections import Connection
from rollback_ledger.connectors.postgres.effects import Effects
from rollback_ledger.connectors.postgres.errors import StatementRefused, cause_of
from rollback_ledger.connectors.postgres.watching import Watch
from rollback_producers.step import Step
from rollback_schemas.errors import InvalidInput

Statement = str | Composable
Params = Sequence[Any] | Mapping[str, Any] | None


@dataclass(frozen=True)
class Result:
    """What a statement returned. None of it is recorded in the ledger."""

    rowcount: int
    """The rows that it changed or returned, without cascades. It is -1 for a statement that has no such count."""
    columns: list[str] = field(default_factory=list)
    rows: list[tuple[Any, ...]] = field(default_factory=list)


class Transaction:
    """Given by `with sql.transaction() as tx:`."""

    def __init__(self, connection: Connection, step: Step, effects: Effects) -> None:
        self._connection = connection
        self._step = step
        self._effects = effects
        self._lock = threading.Lock()
        self.is_open = True
        self.statements: list[str] = []
        self.changes: list[changes.Changes] = []
        self.side_effects: list[str] = []

    def execute(self, statement: Statement, params: Params = None) -> Result:
        """Run one statement. If it fails or is refused, it alone is rolled back, and the block can go on."""
        return self.run(checked_text(statement, in_a_block=True), params)

    # The methods below are for the connector, and are not part of the public API.

    def begin(self, part: str | None, seconds_for_each_statement: float) -> None:
        markers.begin(self._connection, self._step, part)
        limit = "SELECT set_config('statement_timeout', %s, true) WHERE current_setting('statement_timeout') = '0'"
        self._connection.execute(limit, [str(milliseconds(seconds_for_each_statement))])

    def run(self, statement: str, params: Params, most_rows: int | None = None) -> Result:
        values = params.values() if isinstance(params, Mapping) else params if isinstance(params, Sequence) else ()
        with self._lock, self.savepoint():
            if effect := self._effects.of(self._connection, statement, [one for one in values if type(one) is str]):
                raise StatementRefused(
                    f"The statement was not run: it uses {effect}, which may do what no undo can reverse. "
                    "If a function is known not to, name it in `harmless=`."
                )
            watch = Watch(self._connection)
            result = self._fetch(statement, _revealed(params), most_rows)
            watch.check()
        self.statements.append(statement)
        return result

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        if not self.is_open:
            raise InvalidInput("The statement was not run: its transaction block has ended.")
        if self._connection.closed:
            raise psycopg.OperationalError("The connection was lost, and the transaction with it.")
        with without_rows_in_errors(), self._connection.transaction():
            yield

    def seal(self) -> None:
        """Keep the net changes. All that is left then is to commit."""
        connection = self._connection
        with self._lock:
            self.is_open = False
        watch = Watch(connection)
        connection.execute("SET CONSTRAINTS ALL IMMEDIATE")  # Deferred triggers can write too.
        written = watch.check()
        if not written:
            return
        connection.execute("RESET SESSION AUTHORIZATION; RESET ROLE")
        self.side_effects = self._effects.of_writes(connection, written)
        number = markers.next_number(connection)
        self.changes = changes.keep(connection, number)
        markers.complete(connection, self._step, number, [each.for_marker() for each in self.changes])

    def _fetch(self, statement: str, params: Params, most_rows: int | None) -> Result:
        """Both ways use the extended protocol, in which the server itself refuses a second statement."""
        with self._connection.cursor() as cursor:
            if most_rows is not None and statements.is_query(statement):
                rows, count = [], 0
                for count, row in enumerate(cursor.stream(statement, params), 1):
                    if count <= most_rows:
                        rows.append(row)
            else:
                with self._connection.pipeline():
                    cursor.execute(statement, params)
                count = cursor.rowcount
                rows = [] if cursor.description is None else list(islice(cursor, most_rows))
            return Result(count, [column.name for column in cursor.description or ()], rows)


def checked_text(statement: Statement, *, in_a_block: bool) -> str:
    if not isinstance(statement, Statement):
        raise InvalidInput(f"A statement must be a string or made with psycopg.sql, not {type(statement).__name__}.")
    text = statement.removeprefix("\ufeff") if isinstance(statement, str) else statement.as_string()
    if "\0" in text:
        raise InvalidInput("The statement holds a NUL character, at which the server would stop reading it.")
    statements.check(text, in_a_block=in_a_block)
    return text


def milliseconds(seconds: float) -> int:
    return min(max(round(seconds * 1000), 1), 2**31 - 1)


@contextmanager
def without_rows_in_errors() -> Iterator[None]:
    """An error that fails a run is recorded. The server's detail stays in its `diag`."""
    try:
        yield
    except psycopg.Error as error:
        if error.diag.message_primary:
            error.args = (cause_of(error),)
        raise


def _revealed(params: Params) -> Params:
    def revealed(value: Any) -> Any:
        return value.get_secret_value() if isinstance(value, SecretStr | SecretBytes) else value

    if isinstance(params, Mapping):
        return {name: revealed(value) for name, value in params.items()}
    return [revealed(value) for value in params] if isinstance(params, list | tuple) else params
