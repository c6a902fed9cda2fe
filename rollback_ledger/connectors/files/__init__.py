"""Actions on local files, which a rollback can undo even after a crash."""

from rollback_ledger.connectors.files.actions import FileActions
from rollback_ledger.connectors.files.errors import FileRefused
from rollback_ledger.connectors.files.locks import open_locked

__all__ = ["FileActions", "FileRefused", "open_locked"]
