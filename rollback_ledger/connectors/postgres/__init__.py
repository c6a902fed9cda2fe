"""SQL statements as actions, undone row for row in PostgreSQL. See docs/postgres.md."""

try:
    import psycopg  # noqa: F401
except ImportError as error:
    raise ImportError(
        'PostgreSQL actions need psycopg 3. Install the `postgres` extra, or: pip install "psycopg[binary]"'
    ) from error

from rollback_ledger.connectors.postgres.actions import PostgresActions
from rollback_ledger.connectors.postgres.errors import PostgresError, StatementRefused
from rollback_ledger.connectors.postgres.transactions import Result, Transaction

__all__ = ["PostgresActions", "PostgresError", "Result", "StatementRefused", "Transaction"]
