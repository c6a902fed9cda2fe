"""The `outbox` table: records that a Kafka processor has yet to get acknowledged."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from rollback_processors.storage.batch import Batch
from rollback_processors.storage.database import Database
from rollback_producers.kafka.writer import Record

_SCHEMA = """CREATE TABLE IF NOT EXISTS outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    cause INTEGER NOT NULL,  -- the offset of the record that it follows from
    topic TEXT NOT NULL,
    key BLOB,
    value BLOB NOT NULL,
    headers TEXT NOT NULL,
    partition INTEGER
)"""


class OutboxEdits:
    """Changes within one transaction."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def add(self, cause: int, record: Record) -> None:
        self._connection.execute("INSERT INTO outbox VALUES (NULL, ?, ?, ?, ?, ?, ?)", (cause, *_columns(record)))

    def replace(self, row_id: int, record: Record) -> None:
        update = "UPDATE outbox SET (topic, key, value, headers, partition) = (?, ?, ?, ?, ?) WHERE id = ?"
        self._connection.execute(update, (*_columns(record), row_id))

    def remove(self, row_ids: Iterable[int]) -> None:
        self._connection.executemany("DELETE FROM outbox WHERE id = ?", [(row_id,) for row_id in row_ids])

    def remove_caused_before(self, offset: int) -> None:
        self._connection.execute("DELETE FROM outbox WHERE cause < ?", (offset,))


class OutboxRows:
    def __init__(self, database: Database) -> None:
        self._database = database
        with database.writing() as connection:
            connection.execute(_SCHEMA)

    @contextmanager
    def transaction(self) -> Iterator[OutboxEdits]:
        with self._database.writing() as connection:
            yield OutboxEdits(connection)

    def within(self, batch: Batch) -> OutboxEdits:
        return OutboxEdits(batch.connection)

    def oldest_cause(self) -> int | None:
        with self._database.reading() as connection:
            row = connection.execute("SELECT cause FROM outbox ORDER BY id LIMIT 1").fetchone()
        return None if row is None else int(row[0])

    def records_after(self, row_id: int, limit: int) -> dict[int, Record]:
        """By row id, oldest first."""
        query = "SELECT id, topic, key, value, headers, partition FROM outbox WHERE id > ? ORDER BY id LIMIT ?"
        with self._database.reading() as connection:
            rows = connection.execute(query, (row_id, limit)).fetchall()
        return {
            number: Record(topic, key, value, [(name, text.encode()) for name, text in json.loads(headers)], partition)
            for number, topic, key, value, headers, partition in rows
        }


def _columns(record: Record) -> tuple[object, ...]:
    headers = json.dumps([(name, value.decode()) for name, value in record.headers])
    return record.topic, record.key, record.value, headers, record.partition
