"""What can go wrong with a request."""

from contextlib import AbstractContextManager

from rollback_ledger.connectors.request_errors import RequestError, refusing_unless_in_doubt, waiting_when_asked
from rollback_producers.errors import NotApplied


class HttpError(RequestError):
    """A request failed. `in_doubt` is true if it was a write that may have been carried out all the same."""


class HttpRefused(HttpError, NotApplied):
    """An action failed, and it is certain that it changed nothing."""


def as_action() -> AbstractContextManager[None]:
    return refusing_unless_in_doubt(HttpError, HttpRefused)


def as_handler() -> AbstractContextManager[None]:
    return waiting_when_asked(HttpError)
