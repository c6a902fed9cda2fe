"""Thin adapters between agent frameworks and `rollback_ledger.tools`. Each needs its own extra."""
