"""The `events` table: the only truth in a ledger file. Rows are only ever added."""

import sqlite3

from rollback_producers.sqlite.rows import execute_for_rows

MIGRATIONS = (
    (
        """CREATE TABLE events (
        position INTEGER PRIMARY KEY,
        run_id TEXT NOT NULL,
        arrived_at REAL NOT NULL,
        body TEXT NOT NULL
    )""",
        "CREATE INDEX events_by_run ON events (run_id)",
    ),
    ("CREATE TABLE clock (ahead_of_monotonic REAL NOT NULL, behind_wall REAL NOT NULL)",),
)
"""The statements that lead to each format from the one before."""

Row = tuple[int, str, float, str]
"""Position, run id, arrival time on the file's steady clock, and the event as JSON."""


def append(connection: sqlite3.Connection, rows: list[Row]) -> None:
    execute_for_rows(connection, "INSERT INTO events VALUES {rows}", rows)


def read_run(connection: sqlite3.Connection, run_id: str, up_to: int = 2**62) -> list[Row]:
    query = "SELECT * FROM events WHERE run_id = ? AND position <= ? ORDER BY position"
    return connection.execute(query, (run_id, up_to)).fetchall()


def read_after(connection: sqlite3.Connection, position: int, limit: int) -> list[Row]:
    query = "SELECT * FROM events WHERE position > ? ORDER BY position LIMIT ?"
    return connection.execute(query, (position, limit)).fetchall()


def last_position(connection: sqlite3.Connection) -> int:
    position: int = connection.execute("SELECT coalesce(max(position), 0) FROM events").fetchone()[0]
    return position
