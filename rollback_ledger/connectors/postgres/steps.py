"""Takes a transaction from its start to a known outcome, and says what the ledger may hold of it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import islice
from math import isfinite
from typing import Any

import psycopg
from pydantic import SecretBytes, SecretStr

from rollback_ledger.connectors.postgres import markers
from rollback_ledger.connectors.postgres.connections import Address, Connection, Pool, roll_back
from rollback_ledger.connectors.postgres.effects import Effects
from rollback_ledger.connectors.postgres.errors import PostgresError, cause_of
from rollback_ledger.connectors.postgres.installation import identity
from rollback_ledger.connectors.postgres.transactions import Params, Transaction, without_rows_in_errors
from rollback_producers.errors import NotApplied
from rollback_producers.secrets import describe
from rollback_producers.step import Step
from rollback_schemas.limits import clip

Announce = Callable[[list[str]], AbstractContextManager[object]]
"""Records side effects as a step of their own, around the commit."""

_MOST_STATEMENTS = 20
_MOST_PARAMS = 50
_LONGEST_PARAM = 200


class RolledBack(NotApplied):
    """Tells the ledger that nothing was committed. The caller gets `error` itself."""

    def __init__(self, error: BaseException) -> None:
        is_ours = isinstance(error, NotApplied)
        super().__init__(describe(error, with_type=not is_ours))
        self.error = error


class Writer:
    def __init__(self, address: Address, effects: Effects, timeout: float) -> None:
        self.pool = Pool(address)
        self._address = address
        self._effects = effects
        self._timeout = timeout

    @contextmanager
    def committing(
        self, connection: Connection, step: Step, announce: Announce, part: str | None = None
    ) -> Iterator[Transaction]:
        """Raises `RolledBack` if nothing was committed. Any other exception leaves that in doubt."""
        transaction = Transaction(connection, step, self._effects)
        try:
            with without_rows_in_errors():
                transaction.begin(part, self._timeout)
                yield transaction
                transaction.seal()
        except BaseException as error:
            transaction.is_open = False
            roll_back(connection)
            raise RolledBack(error) from error
        if transaction.changes or transaction.side_effects:
            try:
                with announce(transaction.side_effects) if transaction.side_effects else nullcontext():
                    self._commit(connection, step)
            except NotApplied as error:
                raise RolledBack(error.error if isinstance(error, RolledBack) else error) from error

    def _commit(self, connection: Connection, step: Step) -> None:
        try:
            with without_rows_in_errors():
                connection.commit()
        except psycopg.Error as error:
            connection.close()
            if not self._has_committed(step):
                raise RolledBack(error) from error

    def _has_committed(self, step: Step) -> bool:
        try:
            with self.pool.lend() as connection:
                if identity(connection).installation == step.args["installation"]:
                    return markers.settle(connection, step)
            cause = "the DSN now leads to another database"
        except psycopg.Error as error:
            cause = cause_of(error)
        raise PostgresError(
            f"It is not known whether step {step.id} committed. Its answer was lost, and asking again failed: {cause}. "
            "A rollback of the run finds out, and undoes it if it did."
        )

    def summary(self, transaction: Transaction, *, with_statements: bool = False) -> dict[str, Any]:
        """The step's result, which has counts and no rows."""
        changed = {
            changes.table.name: {kind: count for kind, count in changes.counts.items() if count}
            for changes in transaction.changes
        }
        if not with_statements:
            return {"changed": changed}
        shown = [self.shown(statement, 1_000) for statement in transaction.statements[:_MOST_STATEMENTS]]
        return {"changed": changed, "statements": shown, "statement_count": len(transaction.statements)}

    def shown(self, text: str, length: int = 10_000) -> str:
        return clip(self._address.masked(text), length)

    def shown_params(self, params: Params) -> Any:
        """For people to read. The undo does not need them, so they need not be whole or exact."""
        if isinstance(params, Mapping):
            return {str(name): self._shown_param(value) for name, value in islice(params.items(), _MOST_PARAMS)}
        if isinstance(params, list | tuple):
            return [self._shown_param(value) for value in params[:_MOST_PARAMS]]
        return None

    def _shown_param(self, value: Any) -> Any:
        is_number = type(value) in (bool, int, float) and abs(value) < 2**63 and isfinite(value)
        if value is None or is_number or isinstance(value, SecretStr | SecretBytes):
            return value
        return self.shown(str(value), _LONGEST_PARAM)
