"""Sends records in order, and never makes its caller wait."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from queue import SimpleQueue
from time import monotonic, sleep
from typing import NamedTuple
from weakref import WeakSet

from kafka import KafkaProducer
from kafka.errors import KafkaError
from kafka.partitioner import murmur2

from rollback_producers.errors import LedgerUnavailable
from rollback_producers.kafka.cluster import Cluster, is_passing

Headers = list[tuple[str, bytes]]
Done = Callable[[BaseException | None], None]
"""Gets `None` once every in-sync replica has the record. After an error, it may or may not have been written."""

_LINGER_SECONDS = 0.05
"""The longest that the producer holds a record back, and that each slow batch holds up the next group."""
_BUSY_RECORDS = 4
_SECONDS_BETWEEN_BUSY_GROUPS = 0.015


class Record(NamedTuple):
    topic: str
    key: bytes | None
    value: bytes
    headers: Headers
    partition: int | None = None


@lru_cache(maxsize=4_096)
def partition_of(key: bytes, partitions: int) -> int:
    """As the Java client's default partitioner has it."""
    hashed: int = murmur2(key)
    return (hashed & 0x7FFFFFFF) % partitions


class Writer:
    """Safe from any thread, but not across a fork. It has a thread because kafka-python's `send` can block."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._producer = cluster.producer(_LINGER_SECONDS)
        self._spoiled: KafkaProducer | None = None
        self._queue: SimpleQueue[tuple[Record, Done, float] | None] = SimpleQueue()
        self._closed = False
        self._thread = threading.Thread(target=self._loop, name="rollback-ledger-writer", daemon=True)
        self._thread.start()
        _WRITERS.add(self)

    def send(self, record: Record, done: Done) -> None:
        """The caller bounds how many are in flight."""
        self._queue.put((record, done, monotonic() + self._cluster.settings.timeout))

    def close(self) -> None:
        """Drops what has not been sent yet."""
        self._closed = True
        self._queue.put(None)
        self._thread.join(timeout=1)

    def _loop(self) -> None:
        grouped = 0
        while (item := self._queue.get()) is not None and not self._closed:
            record, done, deadline = item
            try:
                if monotonic() > deadline:
                    raise self._cluster.silence()
                self._send(record, done)
            except (KafkaError, LedgerUnavailable) as error:
                self._answered(self._producer, done, error)
            grouped += 1
            if self._queue.empty():
                self._end_group(grouped)
                grouped = 0
        _discard(self._producer)

    def _end_group(self, records: int) -> None:
        """A request costs far more than a record, so the next group gathers while this one is acknowledged."""
        with suppress(KafkaError):  # Each record gets its own answer.
            self._producer.flush(_LINGER_SECONDS)
        if records >= _BUSY_RECORDS:
            sleep(_SECONDS_BETWEEN_BUSY_GROUPS)

    def _send(self, record: Record, done: Done) -> None:
        if self._producer is self._spoiled:
            self._producer, spoiled = self._cluster.producer(_LINGER_SECONDS), self._producer
            _discard(spoiled)
        producer = self._producer
        sent = producer.send(record.topic, record.value, record.key, record.headers, record.partition)
        sent.add_both(partial(self._answered, producer, done))

    def _answered(self, producer: KafkaProducer, done: Done, answer: object) -> None:
        if not isinstance(answer, BaseException):
            done(None)
            return
        if is_passing(answer) or isinstance(answer, LedgerUnavailable):
            done(answer)
        elif producer is self._producer and producer is not self._spoiled:
            self._spoiled = producer
            done(answer)
        else:
            # After a refusal, an idempotent producer fails every other record with the same error.
            done(self._cluster.explain(answer))


def _discard(producer: KafkaProducer) -> None:
    # With records unsent, `close` only raises, and they would still be written whenever the broker came back.
    producer._sender.force_close()
    with suppress(KafkaError):
        producer.close(timeout=1)


_WRITERS: WeakSet[Writer] = WeakSet()


def _disown_after_fork() -> None:
    """A producer flushes at exit, which in a child would wait for a thread that only the parent has."""
    for writer in _WRITERS:
        writer._producer._closed = True


os.register_at_fork(after_in_child=_disown_after_fork)
