"""The SQLite log, where the processor runs inside the transaction that appends."""

from rollback_processors.embedded.backend import EmbeddedBackend
from rollback_processors.embedded.log import EmbeddedLog, OnEmbeddedLog

__all__ = ["EmbeddedBackend", "EmbeddedLog", "OnEmbeddedLog"]
