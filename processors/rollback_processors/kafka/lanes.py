"""A worker's membership of one consumer group on a command topic."""

import logging
import threading
from collections import deque
from contextlib import suppress
from time import monotonic
from typing import Protocol
from urllib.parse import quote

from kafka import KafkaConsumer, OffsetAndMetadata, TopicPartition
from kafka.errors import KafkaError

from rollback_processors.kafka.records import Received, notice_in
from rollback_processors.kafka.replica import Replica
from rollback_producers.kafka.cluster import Cluster, is_passing
from rollback_producers.kafka.writer import partition_of
from rollback_schemas.commands import Command
from rollback_schemas.errors import LedgerError
from rollback_schemas.topics import Topics

logger = logging.getLogger("rollback_ledger")

_POLL_MS = 200
_COMMIT_SECONDS = 1.0
_SECONDS_FOR_THE_REPLICA = 2.0
_SECONDS_AFTER_AN_ERROR = 5.0
_LEAVE_MS = 1_000


class Member(Protocol):
    def assign(self, lane: "Lane", command_id: str) -> None: ...

    def is_unfinished(self, command_id: str) -> bool: ...


def lane_for(topics: Topics, command: Command) -> tuple[str, str]:
    """The topic and the group. Those in one group have the same app and kind, and for file state the same site."""
    parts = (command.app, command.site) if command.site else (command.app,)
    group = "/".join([f"{topics.prefix}.{command.kind}", *(quote(part, safe="") for part in parts)])
    return topics.commands(command.reversibility), group


class Lane:
    def __init__(self, cluster: Cluster, replica: Replica, topic: str, group: str, member: Member) -> None:
        self.joined = False
        """From now on, each new command reaches some member of the group."""
        self._cluster = cluster
        self._replica = replica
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
                # Older commands are in the replica, so a new group has no need of the topic's history.
                consumer = self._cluster.consumer(self._group, auto_offset_reset="latest", max_poll_interval_ms=60_000)
                try:
                    self._consume(consumer)
                finally:
                    consumer.close(autocommit=False, timeout_ms=_LEAVE_MS)
            except (KafkaError, LedgerError) as error:
                self.joined = False
                if not self._stopped.is_set() and not is_passing(error):
                    logger.warning("Left the group %s for now. %s", self._group, self._cluster.explain(error))
                self._stopped.wait(_SECONDS_AFTER_AN_ERROR)

    def _consume(self, consumer: KafkaConsumer) -> None:
        self._unfinished.clear()
        self._committed.clear()
        consumer.subscribe([self._topic])
        # A leader that joins before it knows the topic assigns nothing to anyone.
        count = len(consumer.partitions_for_topic(self._topic) or [0])
        commit_at = 0.0
        while not self._stopped.is_set():
            fetched = consumer.poll(timeout_ms=_POLL_MS)
            self._share = ({each.partition for each in consumer.assignment()}, count)
            self._deliver(fetched)
            if not self.joined or monotonic() >= commit_at:
                commit_at = monotonic() + _COMMIT_SECONDS
                if self._commit(consumer) and not self.joined:
                    self._replica.sync()
                    self.joined = True
        if self.joined:
            self._commit(consumer)

    def _deliver(self, fetched: dict[TopicPartition, list[Received]]) -> None:
        command_ids: list[str] = []
        needed: dict[int, int] = {}
        for partition, records in fetched.items():
            for record in records:
                if notice := notice_in(record):
                    command_ids.append(notice.command_id)
                    needed[notice.partition] = max(notice.offset + 1, needed.get(notice.partition, 0))
                    self._unfinished.setdefault(partition, deque()).append((record.offset, notice.command_id))
        # Only then does a command that the replica does not show as open count as superseded.
        self._replica.reach(needed, _SECONDS_FOR_THE_REPLICA)
        for command_id in command_ids:
            self._member.assign(self, command_id)

    def _commit(self, consumer: KafkaConsumer) -> bool:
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

    def _finished_before(self, consumer: KafkaConsumer, partition: TopicPartition) -> int | None:
        unfinished = self._unfinished[partition]
        while unfinished and not self._member.is_unfinished(unfinished[0][1]):
            unfinished.popleft()
        return unfinished[0][0] if unfinished else consumer.position(partition, timeout_ms=_POLL_MS)
