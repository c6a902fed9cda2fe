"""Declares the PostgreSQL actions on a catalog."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import replace
from datetime import timedelta
from functools import partial
from hashlib import sha256
from itertools import count
from typing import Any, NoReturn

from pydantic import SecretStr

from rollback_ledger.connectors.capturing import declare_capturing
from rollback_ledger.connectors.drilling import drilled_as
from rollback_ledger.connectors.postgres import installation, markers
from rollback_ledger.connectors.postgres.connections import Address
from rollback_ledger.connectors.postgres.effects import Effects
from rollback_ledger.connectors.postgres.errors import StatementRefused
from rollback_ledger.connectors.postgres.steps import RolledBack, Writer
from rollback_ledger.connectors.postgres.tool import sql_tool
from rollback_ledger.connectors.postgres.transactions import Params, Result, Statement, Transaction, checked_text
from rollback_ledger.connectors.postgres.undoing import Undoer
from rollback_producers.action import Action
from rollback_producers.catalog import Catalog
from rollback_producers.clock import Duration, to_seconds
from rollback_producers.contexts import holding
from rollback_producers.declaration import build_action
from rollback_producers.run import Run, current_run
from rollback_producers.step import current_step
from rollback_schemas.errors import InvalidInput
from rollback_schemas.vocabulary import Reversibility

_BLOCKS: ContextVar[tuple[tuple[object, Run, Transaction], ...]] = ContextVar("rollback_ledger_sql_blocks", default=())

_BY_HAND = (
    "Put the rows that are in the way back as the step left them, and retry the case. Or repair the data by hand.",
    "Until they are pruned, the rows' images are in {args[database]}: join rollback_ledger.changes (step) with "
    "rollback_ledger.steps (number), and look for this case's id in step_id.",
)
_AFTER_SIDE_EFFECTS = (
    "Step {args[step]} set off more than writes to rows in {args[database]}: {args[effects]}.",
    "Its rows are put back without triggers. Find out who or what was reached, and tell them of the rollback.",
)


# These give the steps their arguments. Their work is done in a block, while the step is open.
def _one_statement(database: str, installation: str, statement: str, params: Any) -> None:
    """Run one SQL statement."""


def _several_statements(database: str, installation: str) -> None:
    """Run SQL statements in one transaction."""


def _side_effects(database: str, step: str, effects: str) -> None:
    """Commit writes whose triggers reach beyond the database's rows."""


class PostgresActions:
    """Adds the actions for one database to `catalog`. Making one does no I/O, and threads can share it.

    Args:
        catalog: the app's actions.
        dsn: a URL or key=value pairs, as libpq takes them. It is never recorded.
        name: starts the actions' names. Unless given, it is `postgres`, then `postgres_2` and so on.
        harmless: names or globs of database functions that do nothing but read and write rows.
        timeout: for each statement, unless the session has a `statement_timeout`, and for an undo.
        confirm_within: an undo that is kept waiting for this long becomes a case.
        watch_for: keep reading for this long after `reversed`.
    """

    def __init__(
        self,
        catalog: Catalog,
        dsn: str | SecretStr,
        *,
        name: str | None = None,
        harmless: Sequence[str] = (),
        timeout: Duration = timedelta(minutes=5),
        confirm_within: Duration = timedelta(minutes=10),
        watch_for: Duration = 0,
    ) -> None:
        address, seconds = Address(dsn), to_seconds(timeout, "timeout")
        self._name = _free_name(catalog) if name is None else name
        self._writer = Writer(address, Effects(_names(harmless)), seconds)
        self._undoer = Undoer(address, seconds)
        declare = partial(
            declare_capturing,
            catalog,
            reversibility=Reversibility.STATEFUL_EXTERNAL,
            changed_something=lambda result: bool(result["changed"]),
            stands=self._undoer.stands,
            undo=self._undoer.undo,
            next_steps=_BY_HAND,
            settle=0,
            timeout=timeout,
            confirm_within=confirm_within,
            watch_for=watch_for,
        )
        self._execute = declare(_one_statement, name=f"{self._name}.execute")
        self._transaction = declare(_several_statements, name=f"{self._name}.transaction")
        options = {"name": f"{self._name}.side_effects", "next_steps": _AFTER_SIDE_EFFECTS}
        self._side_effects = build_action(_side_effects, Reversibility.TRUE_SIDE_EFFECT, options)
        catalog.add(self._side_effects)

    def __repr__(self) -> str:
        return f"PostgresActions(name={self._name!r})"

    def install(self, *, schemas: Sequence[str] = (), tables: Sequence[str] = ()) -> list[str]:
        """Add capture to these schemas and tables, or else to all tables that the role owns. Returns their names."""
        with self._undoer.pool.lend() as connection:
            return installation.install(connection, _names(schemas), _names(tables))

    def uninstall(self) -> None:
        """Remove the triggers and all row images. No earlier step can be undone after that."""
        with self._undoer.pool.lend() as connection:
            installation.uninstall(connection)

    def prune(self, older_than: Duration = timedelta(days=30)) -> int:
        """Delete the row images of older steps, whose rollback is then a case. Returns the number of those steps."""
        seconds = to_seconds(older_than, "older_than", zero_allowed=True)
        with self._undoer.pool.lend() as connection:
            installation.identity(connection)
            return markers.prune(connection, seconds)

    def close(self) -> None:
        """Close the idle connections. Later calls open new ones."""
        self._writer.pool.close()
        self._undoer.pool.close()

    def _drill_plan(self, statement: Statement, params: Params = None) -> tuple[Action, dict[str, Any]]:
        text, values = checked_text(statement, in_a_block=False), params

        def perform(database: str, installation: str, statement: str, params: Any) -> dict[str, Any]:
            with (
                self._writer.pool.lend() as connection,
                self._writer.committing(connection, current_step(), _refuse_to_drill) as transaction,
            ):
                transaction.run(text, values)
            return self._writer.summary(transaction)

        with self._writer.pool.lend() as connection:
            arguments = installation.identity(connection)._asdict() | self._arguments(text, params)
        return replace(self._execute, function=perform), arguments

    @drilled_as(_drill_plan)
    def execute(self, statement: Statement, params: Params = None) -> Result:
        """Run one statement as a step, and commit it. Inside `transaction()`, it is part of that step."""
        return self._run(statement, params)

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        """A block whose statements are one step, and commit together. One inside another is a savepoint."""
        run = current_run(self._transaction)
        if (outer := self._open_block(run)) is not None:
            with outer.savepoint():
                yield outer
            return
        with (
            self._step(run, self._transaction, {}) as transaction,
            holding(_BLOCKS, (*_BLOCKS.get(), (self, run, transaction))),
        ):
            yield transaction

    def tool(self, name: str = "run_sql", *, max_rows: int = 100) -> Callable[[str], str]:
        """A function to give to an agent as a tool. It needs no tag."""
        if type(max_rows) is not int or max_rows < 1:
            raise InvalidInput(f"`max_rows` must be a whole number from 1 up, not {max_rows!r}.")
        return sql_tool(name, lambda statement: self._run(statement, None, max_rows))

    def _run(self, statement: Statement, params: Params, most_rows: int | None = None) -> Result:
        run = current_run(self._execute)
        block = self._open_block(run)
        text = checked_text(statement, in_a_block=block is not None)
        if block is not None:
            return block.run(text, params, most_rows)
        with self._step(run, self._execute, self._arguments(text, params)) as transaction:
            return transaction.run(text, params, most_rows)

    def _open_block(self, run: Run) -> Transaction | None:
        """On a connection of its own, a statement inside the block could wait for ever for the block's locks."""
        blocks = (block for owner, its_run, block in _BLOCKS.get() if owner is self and its_run is run)
        return next((block for block in blocks if block.is_open), None)

    def _arguments(self, statement: str, params: Params) -> dict[str, Any]:
        return {"statement": self._writer.shown(statement), "params": self._writer.shown_params(params)}

    @contextmanager
    def _step(self, run: Run, action: Action, arguments: dict[str, Any]) -> Iterator[Transaction]:
        def announce(effects: list[str]) -> AbstractContextManager[object]:
            about = {"database": where.database, "step": opened.step.id, "effects": "; ".join(effects)}
            return run.open_step(self._side_effects, about)

        try:
            with self._writer.pool.lend() as connection:
                where = installation.identity(connection)
                with run.open_step(action, where._asdict() | arguments) as opened:
                    with self._writer.committing(connection, opened.step, announce, _part_of(run)) as transaction:
                        yield transaction
                    opened.result = self._writer.summary(transaction, with_statements=action is self._transaction)
            return
        except RolledBack as rolled_back:
            error = rolled_back.error
        raise error


def _part_of(run: Run) -> str:
    """The same for steps of one run and attempt with no savepoint between them."""
    return sha256(str(run.parts.handle_here(0).signed_by(run.owner)).encode()).hexdigest()[:32]


def _refuse_to_drill(effects: list[str]) -> NoReturn:
    raise StatementRefused(f"The statement has side effects, so it was rolled back: {'; '.join(effects)}.")


def _free_name(catalog: Catalog) -> str:
    taken = {action.name for action in catalog}
    names = (f"postgres_{number}" if number > 1 else "postgres" for number in count(1))
    return next(name for name in names if f"{name}.execute" not in taken)


def _names(given: Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)
