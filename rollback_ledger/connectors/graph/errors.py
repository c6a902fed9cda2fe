"""What can go wrong with a call to Graph."""

from rollback_ledger.connectors.request_errors import RequestError
from rollback_producers.errors import NotApplied


class GraphError(RequestError):
    """A call failed. `in_doubt` is true if it was a write that may have been carried out all the same."""


class InTheWay(GraphError):
    """A write was not sent, because it would harm what someone else has set up."""


class GraphRefused(GraphError, NotApplied):
    """An action failed, and it is certain that it changed nothing."""
