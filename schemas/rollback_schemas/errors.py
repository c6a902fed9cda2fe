"""Errors that every layer shares."""


class LedgerError(Exception):
    """Base of every error that Rollback Ledger raises on purpose. The message names the cause and the remedy."""


class InvalidInput(LedgerError, ValueError):
    """An id, URL, argument or event that cannot be accepted."""


class LimitExceeded(InvalidInput):
    """Input past one of the documented limits."""
