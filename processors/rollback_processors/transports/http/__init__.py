"""The log as a thin client reaches it: through `rollback-ledger serve`, with no copy of its own."""
