"""A worker's membership of one consumer group on a command topic."""

import threading
from collections import deque
from contextlib import suppress
from time import monotonic, time
from typing import Protocol
from urllib.parse import quote

from kafka import OffsetAndMetadata, TopicPartition
from kafka.errors import KafkaError

from rollback_processors.kafka.records import Received, notice_in
from rollback_producers.kafka.cluster import Cluster, is_passing
from rollback_producers.kafka.consumer import Consumer
from rollback_producers.kafka.writer import partition_of
from rollback_schemas.commands import Command
from rollback_schemas.errors import LedgerError
from rollback_schemas.topics import Topics

_POLL_MS = 200
_COMMIT_SECONDS = 1.0
_SECONDS_BETWEEN_READS_BESIDE_A_COPY = 0.1
"""Such a member starts its commands from the copy, and needs their records only to commit them or after a rebalance."""
_SECONDS_AFTER_AN_ERROR = 5.0
_LEAVE_MS = 1_000


class Member(Protocol):
    def assign(self, lane: "Lane", records: list[Received]) -> None:
        """The group has given this member their commands."""

    def before_joining(self) -> None: ...

    def is_unfinished(self, command_id: str) -> bool: ...

    def note_shut_out(self, group: str, why: str) -> None: ...


def lane_for(topics: Topics, command: Command) -> tuple[str, str]:
    """The topic and the group. Those in one group have the same app and kind, and for file state the same site."""
    return topics.commands(command.reversibility), group_for(topics, command.kind, command.app, command.site)


def group_for(topics: Topics, kind: str, app: str, site: str | None) -> str:
    return "/".join([f"{topics.prefix}.{kind}", *(quote(part, safe="") for part in (app, site) if part)])


class Lane:
    def __init__(
        self, cluster: Cluster, topic: str, group: str, member: Member, *, seconds_looked_back: float = 0
    ) -> None:
        """A member that has a copy finds older commands there, and need not look back."""
        self.place = topic, group
        self.joined = False
        """From now on, each new command reaches some member of the group."""
        self._cluster = cluster
        self._seconds_looked_back = seconds_looked_back
        self._topic = topic
        self._group = group
        self._member = member
        self._stopped = threading.Event()
        self._unfinished: dict[TopicPartition, deque[tuple[int, str]]] = {}
        """Offsets and ids of the commands that the committed offset may not pass yet."""
        self._committed: dict[TopicPartition, int] = {}
        self._share: tuple[set[int], int] = (set(), 1)
        """This member's partitions, and how many the topic has."""
        self._thread = threading.Thread(target=self._stay_in_group, name="rollback-ledger-commands", daemon=True)
        self._thread.start()

    def will_get(self, command: Command) -> bool:
        """Whether the group would give this member the command, which then need not wait for its record."""
        ours, count = self._share
        return partition_of(command.run_id.encode(), count) in ours

    def stop(self) -> None:
        self._stopped.set()

    def join(self, timeout: float) -> None:
        self._thread.join(timeout)

    def _stay_in_group(self) -> None:
        while not self._stopped.is_set():
            try:
                consumer = self._cluster.consumer(self._group, auto_offset_reset="latest", max_poll_interval_ms=60_000)
                try:
                    self._consume(consumer)
                finally:
                    consumer.close(autocommit=False, timeout_ms=_LEAVE_MS)
            except (KafkaError, LedgerError) as error:
                self.joined = False
                if not self._stopped.is_set() and not is_passing(error):
                    self._member.note_shut_out(self._group, str(self._cluster.explain(error)))
                self._stopped.wait(_SECONDS_AFTER_AN_ERROR)

    def _consume(self, consumer: Consumer) -> None:
        self._unfinished.clear()
        self._committed.clear()
        consumer.subscribe([self._topic])
        # A leader that joins before it knows the topic assigns nothing to anyone.
        count = len(consumer.partitions_for_topic(self._topic) or [0])
        commit_at = 0.0
        sought: set[TopicPartition] = set()
        while not self._stopped.is_set():
            fetched = consumer.poll_sparingly(_POLL_MS)
            if self._seconds_looked_back and (new := consumer.assignment() - sought):
                self._look_back(consumer, new, self._seconds_looked_back)
                fetched = {partition: records for partition, records in fetched.items() if partition not in new}
            sought = consumer.assignment()
            self._share = ({each.partition for each in consumer.assignment()}, count)
            self._deliver(fetched)
            if fetched and not self._seconds_looked_back:
                self._stopped.wait(_SECONDS_BETWEEN_READS_BESIDE_A_COPY)
            if not self.joined or monotonic() >= commit_at:
                commit_at = monotonic() + _COMMIT_SECONDS
                if self._commit(consumer) and not self.joined:
                    self._member.before_joining()
                    self.joined = True
        if self.joined:
            self._commit(consumer)

    def _deliver(self, fetched: dict[TopicPartition, list[Received]]) -> None:
        for partition, records in fetched.items():
            notices = ((record.offset, notice_in(record)) for record in records)
            unfinished = self._unfinished.setdefault(partition, deque())
            unfinished.extend((offset, notice.command_id) for offset, notice in notices if notice)
        if fetched:
            self._member.assign(self, [record for records in fetched.values() for record in records])

    def _look_back(self, consumer: Consumer, partitions: set[TopicPartition], seconds: float) -> None:
        """Go to the first command of the last `seconds` that the group has not finished."""
        since = round((time() - seconds) * 1000)
        recent, ends = consumer.offsets_for_times(dict.fromkeys(partitions, since)), consumer.end_offsets(partitions)
        for partition in partitions:
            start = ends[partition] if recent[partition] is None else recent[partition].offset
            consumer.seek(partition, max(start, consumer.committed(partition) or 0))

    def _commit(self, consumer: Consumer) -> bool:
        """Up to the first unfinished command of each partition. False while the group is forming."""
        if consumer.group_metadata().generation_id < 0:
            return False
        assigned = consumer.assignment()
        self._unfinished = {partition: self._unfinished.get(partition, deque()) for partition in assigned}
        with suppress(KafkaError):
            offsets = {partition: self._finished_before(consumer, partition) for partition in assigned}
            known = {partition: offset for partition, offset in offsets.items() if offset is not None}
            if known and known != self._committed:
                consumer.commit({key: OffsetAndMetadata(at, "", -1) for key, at in known.items()}, _LEAVE_MS)
                self._committed = known
            return len(known) == len(assigned)
        return False

    def _finished_before(self, consumer: Consumer, partition: TopicPartition) -> int | None:
        unfinished = self._unfinished[partition]
        while unfinished and not self._member.is_unfinished(unfinished[0][1]):
            unfinished.popleft()
        return unfinished[0][0] if unfinished else consumer.position(partition, timeout_ms=_POLL_MS)
