"""Creating the topics, and making sure that the ledger topic can still be trusted."""

from collections.abc import Callable, Collection
from contextlib import closing
from functools import partial
from time import monotonic
from typing import Any, NamedTuple, TypeVar

from kafka import KafkaAdminClient, OffsetSpec, TopicPartition
from kafka import errors as kafka_errors

from rollback_processors.kafka.records import partitions_when_written
from rollback_producers.errors import LedgerUnavailable
from rollback_producers.kafka.cluster import MAX_RECORD_BYTES, Cluster

T = TypeVar("T")

SAFE_REPLICATION = 3

_KEEP_EVERYTHING = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
_KEEP_A_WEEK = {"cleanup.policy": "delete", "retention.ms": str(7 * 86_400_000)}
_RECORDS_SAMPLED = 20


class LedgerDamaged(LedgerUnavailable):
    """Waiting will not help."""


class LedgerTopic(NamedTuple):
    id: str
    """Kafka's own. A topic that is deleted and created again gets another."""
    ends: list[int]
    """Each partition's end offset."""


class Inspector:
    """Questions to the cluster. Each ends within the timeout, or raises `LedgerUnavailable`."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.admin: KafkaAdminClient = cluster.admin()
        self._closed = False

    def close(self) -> None:
        self._closed = True
        self.admin.close()

    def ask(self, question: Callable[[], T]) -> T:
        try:
            return self.cluster.ask(question)
        except RuntimeError:
            if not self._closed:
                raise
            raise LedgerUnavailable(f"The ledger {self.cluster.url} was closed before Kafka answered.") from None

    def brokers(self) -> int:
        return len(self.ask(self.admin.describe_cluster)["brokers"])

    def describe(self, names: Collection[str]) -> dict[str, dict[str, Any]]:
        """Those of the topics that exist."""

        def question() -> dict[str, dict[str, Any]]:
            found = {}
            for topic in self.admin.describe_topics(list(names)):
                error = kafka_errors.for_code(topic["error_code"])
                if error is kafka_errors.NoError:
                    found[topic["name"]] = topic
                elif error is not kafka_errors.UnknownTopicOrPartitionError:
                    raise error(topic["name"])
            return found

        return self.ask(question)

    def require(self, names: Collection[str]) -> dict[str, dict[str, Any]]:
        found = self.describe(names)
        if missing := [name for name in names if name not in found]:
            url = self.cluster.url
            raise LedgerUnavailable(
                f"Kafka at {url} has no topic {', '.join(missing)}. Run `rollback-ledger topics create --url {url}`."
            )
        return found

    def offsets(self, topic: str, partitions: int, which: OffsetSpec = OffsetSpec.LATEST) -> list[int]:
        wanted = {TopicPartition(topic, number): which for number in range(partitions)}
        found = self.ask(lambda: self.admin.list_partition_offsets(wanted))
        return [found[partition].offset for partition in wanted]

    def ledger(self) -> LedgerTopic:
        """Refuses a topic that has lost its beginning."""
        name = self.cluster.topics.events
        topic = self.require([name])[name]
        partitions = len(topic["partitions"])
        if any(self.offsets(name, partitions, OffsetSpec.EARLIEST)):
            raise lost_events(self.cluster)
        return LedgerTopic(str(topic["topic_id"]), self.offsets(name, partitions))

    def check_partition_count(self, ledger: LedgerTopic) -> None:
        """Refuses a topic whose first events were spread over another number of partitions."""
        name, count = self.cluster.topics.events, len(ledger.ends)
        unread = {TopicPartition(name, number): end for number, end in enumerate(ledger.ends) if end}
        if not unread:
            return
        give_up_at = monotonic() + self.cluster.settings.timeout
        with closing(self.cluster.consumer(max_partition_fetch_bytes=16 * 1024)) as consumer:
            consumer.assign(list(unread))
            while unread:
                if monotonic() > give_up_at:
                    raise self.cluster.silence()
                for records in self.ask(lambda: consumer.poll(timeout_ms=200)).values():
                    for earlier in map(partitions_when_written, records):
                        if earlier not in (None, count):
                            raise changed_partitions(self.cluster, earlier, count)
                for partition, end in list(unread.items()):
                    position = self.ask(partial(consumer.position, partition, timeout_ms=0))
                    if (position or 0) >= min(end, _RECORDS_SAMPLED):
                        consumer.pause(partition)
                        del unread[partition]


def create_topics(cluster: Cluster, partitions: int, replication: int | None = None) -> list[str]:
    """Create those that are missing, and return their names. The others are left as they are."""
    topics = cluster.topics
    with closing(Inspector(cluster)) as inspector:
        replicas = replication or min(SAFE_REPLICATION, inspector.brokers())
        common = {
            "min.insync.replicas": str(2 if replicas >= SAFE_REPLICATION else 1),
            "unclean.leader.election.enable": "false",
            "max.message.bytes": str(MAX_RECORD_BYTES),
        }
        lasting = (topics.events, topics.human_compensation, topics.dead_letter)
        existing = inspector.describe(topics.all)
        wanted = {
            name: {
                "num_partitions": 1 if name == topics.dead_letter else partitions,
                "replication_factor": replicas,
                "configs": common | (_KEEP_EVERYTHING if name in lasting else _KEEP_A_WEEK),
            }
            for name in topics.all
            if name not in existing
        }
        if not wanted:
            return []
        for answer in inspector.ask(lambda: inspector.admin.create_topics(wanted, raise_errors=False))["topics"]:
            error = kafka_errors.for_code(answer["error_code"])
            if error not in (kafka_errors.NoError, kafka_errors.TopicAlreadyExistsError):
                cause = answer.get("error_message") or error.__name__
                raise LedgerUnavailable(f"Kafka at {cluster.url} did not create {answer['name']}: {cause}")
        # A new topic takes a moment to get its leaders, and only they can tell its offsets.
        for name in wanted:
            inspector.offsets(name, 1)
        return list(wanted)


def group_of_processors(cluster: Cluster) -> str:
    return f"{cluster.topics.prefix}.processor"


def lost_events(cluster: Cluster) -> LedgerDamaged:
    return LedgerDamaged(
        f"The topic {cluster.topics.events} at {cluster.url} has lost events, so no run's state can be trusted. "
        f"Restore it from a backup and delete the local copies in {cluster.settings.state_dir}, "
        "or start a new ledger under another topic prefix."
    )


def changed_partitions(cluster: Cluster, before: int | None, now: int) -> LedgerDamaged:
    return LedgerDamaged(
        f"The topic {cluster.topics.events} at {cluster.url} was written with {before} partitions and now has {now}, "
        "which would split runs' events. Start a new ledger under another topic prefix; docs/kafka.md says how."
    )
