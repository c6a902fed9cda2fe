"""Each subscription's place, and the lease of a consumer that reaches it through a server."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from rollback_processors.storage.database import Database

# Not derived tables: a rebuild leaves them alone, and gives the feed the same keys again.
_TABLES = (
    "CREATE TABLE IF NOT EXISTS subscriptions (name TEXT PRIMARY KEY, resume_at INTEGER NOT NULL)",
    """CREATE TABLE IF NOT EXISTS subscription_leases (
        name TEXT PRIMARY KEY, consumer TEXT NOT NULL, ends_at REAL NOT NULL
    )""",
)


class SubscriptionRow:
    """One subscription, within one transaction."""

    def __init__(self, connection: sqlite3.Connection, name: str) -> None:
        self._connection = connection
        self._name = name

    def place(self) -> int:
        row = self._connection.execute("SELECT resume_at FROM subscriptions WHERE name = ?", (self._name,)).fetchone()
        return 0 if row is None else int(row[0])

    def move_to(self, place: int) -> None:
        self._connection.execute("REPLACE INTO subscriptions VALUES (?, ?)", (self._name, place))

    def lease(self) -> tuple[str, float]:
        """Its consumer and its end. The consumer is empty if there is none."""
        query = "SELECT consumer, ends_at FROM subscription_leases WHERE name = ?"
        return self._connection.execute(query, (self._name,)).fetchone() or ("", 0.0)

    def lease_to(self, consumer: str, ends_at: float) -> None:
        self._connection.execute("REPLACE INTO subscription_leases VALUES (?, ?, ?)", (self._name, consumer, ends_at))

    def end_lease(self) -> None:
        self._connection.execute("DELETE FROM subscription_leases WHERE name = ?", (self._name,))


class SubscriptionRows:
    def __init__(self, database: Database) -> None:
        self._database = database
        with database.writing() as connection:
            for statement in _TABLES:
                connection.execute(statement)

    @contextmanager
    def editing(self, name: str) -> Iterator[SubscriptionRow]:
        with self._database.writing() as connection:
            yield SubscriptionRow(connection, name)
