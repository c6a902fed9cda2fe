"""A subscription on Kafka: a consumer group on the human-compensation topic."""

import threading
from collections.abc import Callable, Iterable
from contextlib import closing, suppress

from kafka import ConsumerRebalanceListener, OffsetAndMetadata, TopicPartition
from kafka import errors as kafka_errors
from kafka.coordinator.assignors.range import RangePartitionAssignor

from rollback_ledger.subscriptions.direct_feed import DirectFeed
from rollback_processors.case_queues.kafka import GROUP_IS_CHANGING, RECORDS_PER_PAGE, change_in, group_of
from rollback_processors.kafka.topics import Inspector
from rollback_producers.kafka.cluster import Cluster
from rollback_schemas.errors import LedgerError

_POLL_MS = 100
_SECONDS_BETWEEN_IDLE_POLLS = 1.0


class KafkaFeed(DirectFeed):
    def __init__(self, cluster: Cluster, name: str) -> None:
        super().__init__()
        self._cluster = cluster
        self._topic = cluster.topics.human_compensation
        with closing(Inspector(cluster)) as inspector:
            inspector.require([self._topic])
        self._consumer = cluster.consumer(
            group_of(cluster, name),
            max_poll_records=RECORDS_PER_PAGE,
            partition_assignment_strategy=(RangePartitionAssignor,),  # It tells the listener the whole assignment.
        )
        self._consumer.subscribe([self._topic], listener=_OnNewAssignment(self._keep_only))
        threading.Thread(target=self._stay_in_group, name="rollback-ledger-subscription", daemon=True).start()

    def _fetch(self) -> None:
        consumer = self._consumer
        (consumer.pause if self._ready else consumer.resume)(*consumer.assignment())
        for records in self._cluster.ask(lambda: consumer.poll(timeout_ms=_POLL_MS)).values():
            for change in filter(None, map(change_in, records)):
                self._offer(change)
        self._commit_acknowledged()

    def _commit(self, partition: int, resume_at: int) -> bool:
        offsets = {TopicPartition(self._topic, partition): OffsetAndMetadata(resume_at, "", -1)}
        try:
            self._consumer.commit(offsets, timeout_ms=self._cluster.settings.timeout * 1000)
        except GROUP_IS_CHANGING:
            return False
        except kafka_errors.KafkaError as error:
            raise self._cluster.explain(error) from error
        return True

    def _disconnect(self) -> None:
        self._consumer.close(autocommit=False)

    def _stay_in_group(self) -> None:
        """Kafka expels a consumer that stops polling, and a ticket system may take hours over one case."""
        while not self._closed.wait(_SECONDS_BETWEEN_IDLE_POLLS):
            with self._io_lock, suppress(LedgerError):  # Whoever receives next is told.
                if not self.closed:
                    self._fetch()


class _OnNewAssignment(ConsumerRebalanceListener):  # type: ignore[misc]
    """kafka-python keeps its place in a partition that it is given again, so a revocation alone forgets nothing."""

    def __init__(self, keep_only: Callable[[set[int]], None]) -> None:
        self._keep_only = keep_only

    def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        pass

    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        self._keep_only({partition.partition for partition in assigned})

    def on_partitions_lost(self, lost: Iterable[TopicPartition]) -> None:
        self._keep_only(set())
