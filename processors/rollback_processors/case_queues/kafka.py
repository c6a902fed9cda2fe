"""The queue on Kafka: the human-compensation topic, and a consumer group's offsets for each subscription.

A server never joins the group, since a subscriber's next request may go to another. It sets the offsets from outside,
which Kafka allows only while the group has no members, and keeps the lease in the first partition's offset metadata.
"""

import logging
import threading
import time
from collections.abc import Collection, Mapping
from contextlib import suppress

from kafka import KafkaConsumer, OffsetAndMetadata, TopicPartition
from kafka import errors as kafka_errors

from rollback_processors.case_queues.queue import CaseQueue, Lease, moved
from rollback_processors.kafka.records import Received
from rollback_processors.kafka.topics import Inspector
from rollback_producers.errors import LedgerUnavailable
from rollback_producers.kafka.cluster import Cluster
from rollback_schemas.cases import CaseUpdate
from rollback_schemas.envelope import decode_stored
from rollback_schemas.errors import InvalidInput
from rollback_schemas.subscriptions import Move, Page, Place, QueuedChange

logger = logging.getLogger("rollback_ledger")

RECORDS_PER_PAGE = 100
GROUP_IS_CHANGING = (
    kafka_errors.CommitFailedError,
    kafka_errors.RebalanceInProgressError,
    kafka_errors.IllegalGenerationError,
    kafka_errors.UnknownMemberIdError,
)

_BYTES_PER_PAGE = 2**20
_POLL_MS = 500
_SECONDS_BETWEEN_PARTITION_COUNTS = 10.0
_SECONDS_FOR_A_RIVAL = 0.2
_SECONDS_TO_CLOSE = 1.0


class KafkaCaseQueue(CaseQueue):
    def __init__(self, cluster: Cluster, inspector: Inspector) -> None:
        self._cluster = cluster
        self._inspector = inspector
        self._topic = cluster.topics.human_compensation
        self._partition_count, self._count_again_at = 0, 0.0
        self._reading = threading.Lock()
        self._reader: KafkaConsumer | None = None
        """Connected once a subscriber needs it."""
        self._closed = False

    def end(self) -> Place:
        return dict(enumerate(self._inspector.offsets(self._topic, len(self._partitions()))))

    def page_from(self, place: Place, apps: Collection[str] | None) -> Page:
        ends = self.end()
        read_to = {number: place.get(number, 0) for number in ends}
        unread = {number: offset for number, offset in read_to.items() if offset < ends[number]}
        if not unread:
            return Page([], read_to)
        records, positions = self._fetch(unread)
        read_to |= positions
        changes, size = [], 0
        for record in records:
            if size >= _BYTES_PER_PAGE:
                read_to[record.partition] = min(read_to[record.partition], record.offset)
            elif (change := change_in(record)) is not None and (apps is None or change.update.case.app in apps):
                changes.append(change)
                size += len(record.value or b"")
        return Page(changes, read_to)

    def hold(self, name: str, consumer: str, seconds: float, moves: Mapping[int, Move]) -> Place | None:
        stored, lease = self._read_group(name)
        if lease.consumer != consumer and lease.is_live:
            return None
        place = {number: moved(offset, moves.get(number)) for number, offset in stored.items()}
        if not self._write_group(name, place, Lease(consumer, time.time() + seconds)):
            return None
        if lease.consumer != consumer:
            # Kafka has no compare-and-set. Of two that found the lease free, the one that wrote last has it.
            time.sleep(_SECONDS_FOR_A_RIVAL)
            place, lease = self._read_group(name)
        return place if lease.consumer == consumer else None

    def release(self, name: str, consumer: str) -> None:
        place, lease = self._read_group(name)
        if lease.consumer == consumer:
            self._write_group(name, place, Lease())

    def close(self) -> None:
        self._closed = True
        if self._reading.acquire(timeout=_SECONDS_TO_CLOSE):  # Or else the read closes it when it ends.
            self._stop_reading()

    def _partitions(self) -> range:
        if time.monotonic() >= self._count_again_at:
            self._partition_count = len(self._inspector.require([self._topic])[self._topic]["partitions"])
            self._count_again_at = time.monotonic() + _SECONDS_BETWEEN_PARTITION_COUNTS
        return range(self._partition_count)

    def _fetch(self, place: Place) -> tuple[list[Received], Place]:
        """Some records from there on, and the place after them."""
        if not self._reading.acquire(timeout=self._cluster.settings.timeout):
            raise self._cluster.silence()
        try:
            if self._closed:
                raise LedgerUnavailable(f"The ledger {self._cluster.url} is closed.")
            reader = self._reader = self._reader or self._cluster.consumer(
                max_poll_records=RECORDS_PER_PAGE,
                max_partition_fetch_bytes=_BYTES_PER_PAGE // 4,
                fetch_max_wait_ms=10,  # Its read ahead would hold up the next subscriber's page.
            )
            wanted = {TopicPartition(self._topic, number): offset for number, offset in place.items()}
            reader.assign(list(wanted))
            reader.resume(*wanted)
            for key, offset in wanted.items():
                reader.seek(key, offset)
            batches = self._cluster.ask(lambda: reader.poll(timeout_ms=_POLL_MS))
            reader.pause(*wanted)
            # With no records, a position can still have passed a gap, such as a transaction's marker.
            positions = {
                key.partition: batches[key][-1].offset + 1
                if batches.get(key)
                else reader.position(key, timeout_ms=0) or offset
                for key, offset in wanted.items()
            }
            return [record for batch in batches.values() for record in batch], positions
        finally:
            self._stop_reading()

    def _stop_reading(self) -> None:
        try:
            if self._closed and self._reader is not None:
                reader, self._reader = self._reader, None
                reader.close(autocommit=False)
        finally:
            self._reading.release()

    def _read_group(self, name: str) -> tuple[Place, Lease]:
        group = group_of(self._cluster, name)
        keys = [TopicPartition(self._topic, number) for number in self._partitions()]
        found = self._inspector.ask(lambda: self._inspector.admin.list_group_offsets({group: keys}))[group]
        place = {key.partition: max(0, found[key].offset) if key in found else 0 for key in keys}
        with suppress(KeyError, ValueError):
            consumer, ends_at = (found[keys[0]].metadata or "").split()
            return place, Lease(consumer, float(ends_at))
        return place, Lease()

    def _write_group(self, name: str, place: Place, lease: Lease) -> bool:
        """False while the group has members."""
        note = f"{lease.consumer} {lease.ends_at:.3f}" if lease.consumer else ""
        offsets = {
            TopicPartition(self._topic, number): OffsetAndMetadata(offset, "" if number else note, -1)
            for number, offset in place.items()
        }

        def write() -> bool:
            for error in self._inspector.admin.alter_group_offsets(group_of(self._cluster, name), offsets).values():
                if issubclass(error, GROUP_IS_CHANGING):
                    return False
                if error is not kafka_errors.NoError:
                    raise error
            return True

        return self._inspector.ask(write)


def group_of(cluster: Cluster, subscription: str) -> str:
    return f"{cluster.topics.prefix}.subscription.{subscription}"


def change_in(record: Received) -> QueuedChange | None:
    with suppress(InvalidInput):
        event = decode_stored(record.value or b"")
        if isinstance(event.data, CaseUpdate):
            return QueuedChange(record.partition, record.offset, event.time, event.data)
    logger.warning("Skipped %s:%d:%d, which is not a case.", record.topic, record.partition, record.offset)
    return None
