"""Create, update and delete as actions, for a REST resource on your own httpx client. See docs/http.md."""

from rollback_ledger.connectors.http.errors import HttpError, HttpRefused
from rollback_ledger.connectors.http.resource import HttpResource

__all__ = ["HttpError", "HttpRefused", "HttpResource"]
