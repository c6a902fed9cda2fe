"""The one route that thin clients use. `rollback_schemas.exchange` has its format."""

from rollback_ledger.server.exchange.route import Exchange

__all__ = ["Exchange"]
