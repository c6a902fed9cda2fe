"""What can go wrong with a request."""

from collections.abc import Iterator
from contextlib import contextmanager

from rollback_producers.errors import NotApplied, RetryAfter
from rollback_schemas.errors import LedgerError


class HttpError(LedgerError):
    """A request failed. `in_doubt` is true if it was a write that may have been carried out all the same."""

    def __init__(
        self, message: str, *, status: int | None = None, retry_after: float | None = None, in_doubt: bool = False
    ) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after
        self.in_doubt = in_doubt


class HttpRefused(HttpError, NotApplied):
    """An action failed, and it is certain that it changed nothing."""


@contextmanager
def as_action() -> Iterator[None]:
    """Only a write that may have reached the server leaves the step in doubt (rule 2)."""
    try:
        yield
    except HttpError as error:
        if error.in_doubt:
            raise
        raise HttpRefused(str(error), status=error.status, retry_after=error.retry_after) from None


@contextmanager
def as_handler() -> Iterator[None]:
    try:
        yield
    except HttpError as error:
        if error.retry_after is None:
            raise
        raise RetryAfter(error.retry_after) from error
