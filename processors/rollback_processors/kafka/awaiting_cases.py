"""Follows the headers of the human-compensation topic, to learn which of an app's cases wait for a poller."""

import threading
from contextlib import closing, suppress
from math import inf
from time import monotonic

from kafka import TopicPartition
from kafka.errors import KafkaError

from rollback_processors.kafka.records import awaited_in
from rollback_producers.kafka.cluster import Cluster
from rollback_schemas.errors import LedgerError
from rollback_schemas.questions import Need

_POLL_MS = 500
_SECONDS_AFTER_AN_ERROR = 5.0
_SECONDS_UNTIL_TOLD_AGAIN = 60.0


class AwaitingCases:
    def __init__(self, cluster: Cluster, app: str, ends: list[int]) -> None:
        """`ends` are the topic's end offsets now. Until those are reached, a case may have been closed since."""
        self._cluster = cluster
        self._app = app
        self._ends = ends
        self._offsets = [0] * len(ends)
        self._is_caught_up = False
        self._lock = threading.Lock()
        self._needs: dict[bytes | None, tuple[Need, float]] = {}
        """By case id, each with when it was last told of."""
        self._closed = threading.Event()
        threading.Thread(target=self._follow, name="rollback-ledger-cases", daemon=True).start()

    def news(self) -> list[Need]:
        now = monotonic()
        with self._lock:
            due = [key for key, (_, told_at) in self._needs.items() if now - told_at > _SECONDS_UNTIL_TOLD_AGAIN]
            needs = {key: self._needs[key][0] for key in due if self._is_caught_up}
            self._needs.update({key: (need, now) for key, need in needs.items()})
        return list(needs.values())

    def close(self) -> None:
        self._closed.set()

    def _follow(self) -> None:
        while not self._closed.is_set():
            # An outage is told once, elsewhere.
            with suppress(KafkaError, LedgerError):
                self._read_on()
            self._closed.wait(_SECONDS_AFTER_AN_ERROR)

    def _read_on(self) -> None:
        partitions = [TopicPartition(self._cluster.topics.human_compensation, n) for n in range(len(self._ends))]
        with closing(self._cluster.consumer()) as consumer:
            consumer.assign(partitions)
            for partition in partitions:
                consumer.seek(partition, self._offsets[partition.partition])
            while not self._closed.is_set():
                for record in (record for batch in consumer.poll_sparingly(_POLL_MS).values() for record in batch):
                    need, self._offsets[record.partition] = awaited_in(record, self._app), record.offset + 1
                    with self._lock:
                        if need is None:
                            self._needs.pop(record.key, None)
                        else:
                            self._needs[record.key] = need, -inf
                self._is_caught_up = self._is_caught_up or all(
                    (consumer.position(partition, timeout_ms=0) or 0) >= end
                    for partition, end in zip(partitions, self._ends, strict=True)
                )
