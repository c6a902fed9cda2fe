"""A real Apache Kafka broker for each test process, and a fresh ledger on it for each test."""

import json
import multiprocessing
import os
import signal
import uuid
from contextlib import closing, contextmanager
from datetime import UTC, datetime

import pytest

from tests.support.ports import free_port
from tests.support.tools import COMMAND, ROOT, require
from tests.support.waiting import PATIENCE, until
from tools.kafka.broker import HOW_TO_INSTALL, Broker

# Each processor is a process of its own, forked from one that has already imported Faust.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(
    ["rollback_ledger.reaching.locations", "rollback_processors.kafka.processor", __name__]
)

_PROPERTIES = {
    "log.index.size.max.bytes": "65536",
    "log.segment.delete.delay.ms": "1000",
    "group.min.session.timeout.ms": "2000",
}


def new_broker(folder, secured=(), properties=None):
    require("java", HOW_TO_INSTALL)
    require("mvn", HOW_TO_INSTALL)
    return Broker(folder, port=free_port(), secured=secured, properties=_PROPERTIES | (properties or {}))


@contextmanager
def running_broker(folder, secured=(), properties=None):
    broker = new_broker(folder, secured, properties)
    broker.start()
    try:
        yield broker
    finally:
        broker.stop(signal.SIGKILL)


class KafkaLedger:
    """Topics under a prefix of their own."""

    def __init__(self, address):
        self.address = address
        self.url = f"kafka://{address}/t{uuid.uuid4().hex[:12]}"
        self.topics = self.cluster.topics
        self._processors = []

    @property
    def cluster(self):
        from rollback_ledger.reaching.locations import locate

        return locate(self.url).cluster

    def create_topics(self, partitions=2):
        from rollback_processors.kafka.topics import create_topics

        create_topics(self.cluster, partitions)
        return self

    def start_processor(self, **environment):
        """Returns the `multiprocessing.Process` once it is ready."""
        ready, announce = _processes.Pipe(duplex=False)
        process = _processes.Process(target=_run_processor, args=(self.url, os.environ | environment, announce))
        process.start()
        self._processors.append(process)
        until(lambda: ready.poll() or process.exitcode is not None, 2 * PATIENCE)
        assert process.exitcode is None, "the processor ended before it was ready"
        return process

    def records(self, topic):
        """All that is in the topic now."""
        from kafka import TopicPartition

        from rollback_processors.kafka.topics import Inspector

        with closing(Inspector(self.cluster)) as inspector:
            ends = inspector.offsets(topic, len(inspector.require([topic])[topic]["partitions"]))
        records = []
        with closing(self.cluster.consumer()) as consumer:
            consumer.assign([TopicPartition(topic, number) for number in range(len(ends))])
            while any(consumer.position(key) < ends[key.partition] for key in consumer.assignment()):
                records += [record for batch in consumer.poll(timeout_ms=200).values() for record in batch]
        return records

    def messages(self, topic):
        return [json.loads(record.value) for record in self.records(topic)]

    def publish(self, topic, key, value, partition=None, **options):
        """As another language's program would: with librdkafka, and its own partitioner."""
        from confluent_kafka import Producer

        producer = Producer({"bootstrap.servers": self.address, "message.max.bytes": 2**22, **options})
        errors = []
        value = json.dumps(value) if isinstance(value, dict) else value
        where = {} if partition is None else {"partition": partition}
        producer.produce(topic, value, key, on_delivery=lambda error, _: errors.append(error), **where)
        producer.flush(PATIENCE)
        assert errors == [None]

    def members(self, group):
        """Of a consumer group that is not rebalancing."""
        with closing(self.cluster.admin()) as admin:
            described = admin.describe_groups([group])[group]
        return len(described["members"]) if described["group_state"] == "Stable" else 0

    def group_lag(self, group, topic):
        from rollback_processors.kafka.topics import Inspector

        with closing(Inspector(self.cluster)) as inspector:
            ends = inspector.offsets(topic, len(inspector.require([topic])[topic]["partitions"]))
            committed = inspector.admin.list_group_offsets(group)[group]
        return sum(ends) - sum(max(0, at.offset) for key, at in committed.items() if key.topic == topic)

    def stop_processors(self):
        for process in self._processors:
            process.kill()
            process.join()


def start_command(spawn, log, *arguments, **environment):
    """A command in a process of its own, with all that it prints in the file `log`."""
    with log.open("w") as output:
        variables = os.environ | {"PYTHONPATH": str(ROOT)} | environment
        return spawn(*COMMAND, *arguments, stdout=output, stderr=output, env=variables)


def until_said(process, log, words):
    until(lambda: words in log.read_text() or process.poll() is not None, 2 * PATIENCE)
    assert words in log.read_text()


def cloud_event(run_id, kind, /, **data):
    """An event as a program that has none of our code writes it."""
    envelope = {"specversion": "1.0", "id": uuid.uuid4().hex, "source": "outsider", "subject": run_id}
    return envelope | {"type": f"rollback.{kind}", "time": datetime.now(UTC).isoformat(), "data": data}


def _run_processor(url, environment, announce):
    from rollback_ledger.reaching.locations import locate
    from rollback_processors.kafka.processor import run_processor

    os.environ.clear()
    os.environ.update(environment)
    run_processor(locate(url).cluster, lambda: announce.send("ready"))


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """Shared, so a test that stops or secures a broker starts its own with `running_broker`."""
    with running_broker(tmp_path_factory.mktemp("broker")) as broker:
        yield broker


@pytest.fixture
def kafka(broker, isolated):
    """A `KafkaLedger` with no topics and no processor yet."""
    ledger = KafkaLedger(broker.address)
    cluster = ledger.cluster
    yield ledger
    ledger.stop_processors()
    with closing(cluster.admin()) as admin:
        admin.delete_topics(list(ledger.topics.all), raise_errors=False)


@pytest.fixture
def kafka_url(kafka):
    """An empty ledger, with a Faust processor running."""
    kafka.create_topics().start_processor()
    return kafka.url
