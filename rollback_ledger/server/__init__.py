"""The HTTP API and the web console."""

from rollback_ledger.server.running import serving

__all__ = ["serving"]
