"""Records that follow from what a partition has read. Each is kept until the brokers have acknowledged it."""

import logging
from collections import deque
from functools import partial
from time import monotonic

from kafka.errors import MessageSizeTooLargeError

from rollback_processors.kafka.records import Layout
from rollback_processors.storage.database import Database
from rollback_processors.storage.outbox_rows import OutboxEdits, OutboxRows
from rollback_producers.kafka.cluster import Cluster, is_passing
from rollback_producers.kafka.writer import Record, Writer
from rollback_schemas.errors import LedgerError

logger = logging.getLogger("rollback_ledger")

_MOST_IN_FLIGHT = 1_000
_SECONDS_BETWEEN_TURNS_FOR_ANSWERS = 0.1
_BYTES_THAT_ALWAYS_FIT = 16 * 1024


class Outbox:
    """Its methods that take `edits` are for use within the partition's transaction."""

    def __init__(self, database: Database, cluster: Cluster, layout: Layout, writer: Writer) -> None:
        self._cluster = cluster
        self._layout = layout
        self._writer = writer
        self.rows = OutboxRows(database)
        self._in_flight: dict[int, Record] = {}
        self._answers: deque[tuple[int, BaseException | None]] = deque()
        """Filled by the writer's threads."""
        self._sent_up_to = 0
        self._must_resend = False
        self._has_unsent = True
        self._take_answers_at = 0.0

    @property
    def has_work(self) -> bool:
        """Answers can wait a moment for a turn that is taken anyway, unless something is held back for them."""
        is_pressing = self._has_unsent or monotonic() >= self._take_answers_at
        return (bool(self._answers) and is_pressing) or self._can_send

    @property
    def _can_send(self) -> bool:
        return self._has_unsent and len(self._in_flight) < _MOST_IN_FLIGHT and not self._must_resend

    def add(self, edits: OutboxEdits, cause: int, record: Record) -> None:
        edits.add(cause, record)
        self._has_unsent = True

    def take_answers(self, edits: OutboxEdits) -> None:
        self._take_answers_at = monotonic() + _SECONDS_BETWEEN_TURNS_FOR_ANSWERS
        acknowledged = []
        while self._answers:
            row_id, error = self._answers.popleft()
            record = self._in_flight.pop(row_id)
            if error is None:
                acknowledged.append(row_id)
                continue
            if isinstance(error, MessageSizeTooLargeError) and len(record.value) > _BYTES_THAT_ALWAYS_FIT:
                self._replace_with_dead_letter(edits, row_id, record)
            elif not (is_passing(error) or isinstance(error, LedgerError)):
                raise self._cluster.explain(error)
            self._must_resend = True
        if acknowledged:
            edits.remove(acknowledged)
        if self._must_resend and not self._in_flight:
            self._sent_up_to, self._must_resend, self._has_unsent = 0, False, True

    def send(self) -> None:
        """After the transaction has committed."""
        if not self._can_send:
            return
        room = _MOST_IN_FLIGHT - len(self._in_flight)
        records = self.rows.records_after(self._sent_up_to, room)
        self._has_unsent = len(records) == room
        for row_id, record in records.items():
            self._in_flight[row_id], self._sent_up_to = record, row_id
            self._writer.send(record, partial(self._answered, row_id))

    def _answered(self, row_id: int, error: BaseException | None) -> None:
        self._answers.append((row_id, error))

    def _replace_with_dead_letter(self, edits: OutboxEdits, row_id: int, record: Record) -> None:
        value = record.value[:_BYTES_THAT_ALWAYS_FIT]
        if record.topic == self._layout.topics.dead_letter:
            letter = record._replace(value=value)
        else:
            reason = f"The topic {record.topic} does not take a record this large. Raise its max.message.bytes."
            logger.error("%s", reason)
            letter = self._layout.dead_letter(record.key, record.value, record.topic, reason)._replace(value=value)
        edits.replace(row_id, letter)
