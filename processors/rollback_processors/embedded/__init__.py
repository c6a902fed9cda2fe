"""The SQLite log, where the processor runs inside the transaction that appends."""

from rollback_processors.embedded.backend import EmbeddedBackend
from rollback_processors.embedded.engine import Engine

__all__ = ["EmbeddedBackend", "Engine"]
