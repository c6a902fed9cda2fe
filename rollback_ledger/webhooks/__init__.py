"""Tells programs and people about cases: webhooks, and notifications through Apprise."""

from rollback_ledger.webhooks.endpoints import Endpoint
from rollback_ledger.webhooks.sender import sending
from rollback_ledger.webhooks.settings_file import read_endpoints

__all__ = ["Endpoint", "read_endpoints", "sending"]
