"""How far a copy has followed the ledger topic."""

from collections.abc import Mapping

from rollback_processors.storage.batch import Batch
from rollback_processors.storage.database import Database

_OFFSETS = "CREATE TABLE IF NOT EXISTS offsets (partition INTEGER PRIMARY KEY, next INTEGER NOT NULL)"


class CopyProgress:
    def __init__(self, database: Database) -> None:
        self._database = database
        with database.writing() as connection:
            connection.execute(_OFFSETS)

    def next_offsets(self) -> dict[int, int]:
        """For each partition that has been read."""
        with self._database.reading() as connection:
            return dict(connection.execute("SELECT partition, next FROM offsets"))

    def last_arrival(self) -> float | None:
        """On the store's steady clock."""
        with self._database.reading() as connection:
            row = connection.execute("SELECT arrived_at FROM events ORDER BY position DESC LIMIT 1").fetchone()
        return None if row is None else float(row[0])

    def advance(self, batch: Batch, offsets: Mapping[int, int]) -> None:
        """`batch` is the transaction that folds the records before these offsets."""
        batch.connection.executemany("INSERT OR REPLACE INTO offsets VALUES (?, ?)", offsets.items())
