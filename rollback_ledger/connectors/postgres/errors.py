"""The connector's own errors. Those of the database reach the caller as psycopg's."""

import psycopg

from rollback_producers.errors import NotApplied
from rollback_schemas.errors import LedgerError


class PostgresError(LedgerError):
    """The database is not set up for capture, or it cannot be told whether a commit went through."""


class StatementRefused(NotApplied, PostgresError):
    """The statement could not have been undone, so it changed nothing."""


def cause_of(error: psycopg.Error) -> str:
    """Without the server's detail and context, which quote whole rows."""
    return (error.diag.message_primary or str(error)).strip().rstrip(".")
