"""The `rollback-ledger` command."""

from rollback_ledger.cli.app import main

__all__ = ["main"]
