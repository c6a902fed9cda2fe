"""State derived from the events, kept in SQLite beside them. All of it can be dropped and rebuilt."""

from rollback_processors.storage.queries import Queries
from rollback_processors.storage.store import Store

__all__ = ["Queries", "Store"]
