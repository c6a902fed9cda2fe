"""The `events` table: the only truth in a ledger file. Rows are only ever added."""

import sqlite3

from rollback_processors.storage.rows import execute_for_rows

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

Row = tuple[int, str, float, bytes]
"""Position, run id, arrival time on the file's steady clock, and the event as JSON."""

# As bytes, since one row that is not UTF-8 would fail the whole query.
_ROWS = "SELECT position, run_id, arrived_at, CAST(body AS BLOB) FROM events"


def append(connection: sqlite3.Connection, rows: list[Row]) -> None:
    execute_for_rows(connection, "INSERT INTO events VALUES {rows}", [(*row[:3], row[3].decode()) for row in rows])


def read_run(connection: sqlite3.Connection, run_id: str, up_to: int = 2**62, since: int = 0) -> list[Row]:
    query = f"{_ROWS} WHERE run_id = ? AND position BETWEEN ? AND ? ORDER BY position"
    return connection.execute(query, (run_id, since, up_to)).fetchall()


def read_after(connection: sqlite3.Connection, position: int, limit: int) -> list[Row]:
    query = f"{_ROWS} WHERE position > ? ORDER BY position LIMIT ?"
    return connection.execute(query, (position, limit)).fetchall()


def last_position(connection: sqlite3.Connection) -> int:
    position: int = connection.execute("SELECT coalesce(max(position), 0) FROM events").fetchone()[0]
    return position
