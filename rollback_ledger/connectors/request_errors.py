"""A connector's failed request, and what it means to the ledger."""

from collections.abc import Iterator
from contextlib import contextmanager

from rollback_producers.errors import RetryAfter
from rollback_schemas.errors import LedgerError


class RequestError(LedgerError):
    def __init__(
        self, message: str, *, status: int | None = None, retry_after: float | None = None, in_doubt: bool = False
    ) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after
        self.in_doubt = in_doubt


@contextmanager
def refusing_unless_in_doubt(kind: type[RequestError], refusal: type[RequestError]) -> Iterator[None]:
    """In an action. Only a write that may have reached the server leaves the step in doubt (rule 2)."""
    try:
        yield
    except kind as error:
        if error.in_doubt:
            raise
        raise refusal(str(error), status=error.status, retry_after=error.retry_after) from None


@contextmanager
def waiting_when_asked(kind: type[RequestError]) -> Iterator[None]:
    """In a handler. The wait is left to the ledger's timers."""
    try:
        yield
    except kind as error:
        if error.retry_after is None:
            raise
        raise RetryAfter(error.retry_after) from error
