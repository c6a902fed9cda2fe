"""What an open `Ledger` runs in its process."""

from rollback_ledger.runtime.runtime import Runtime

__all__ = ["Runtime"]
