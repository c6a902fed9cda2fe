"""Signed webhooks for cases, in the Standard Webhooks format."""

from rollback_ledger.webhooks.endpoints import Endpoint, read_endpoints
from rollback_ledger.webhooks.sender import sending

__all__ = ["Endpoint", "read_endpoints", "sending"]
