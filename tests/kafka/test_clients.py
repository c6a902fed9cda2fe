"""Faults of kafka-python that `Cluster` works around."""

import logging
from contextlib import closing

import pytest
from kafka import KafkaConsumer, TopicPartition

from rollback_ledger.cli.common import connect
from rollback_producers.kafka import cluster
from rollback_producers.kafka import consumer as consumer_module
from tests.support.waiting import until


def test_a_join_that_outlasts_a_poll_is_still_completed(kafka):
    topic = kafka.create_topics().topics.human_compensation
    with closing(kafka.cluster.consumer(f"{kafka.topics.prefix}.readers")) as consumer:
        consumer.subscribe([topic])
        until(lambda: consumer.poll(timeout_ms=200) or len(consumer.assignment()) == 2)
        # The leader joins again by itself when the topic changes. Let that join end between two polls.
        with closing(kafka.cluster.admin()) as admin:
            admin.create_partitions({topic: 3})
        until(lambda: len(consumer.topics() and consumer.partitions_for_topic(topic)) == 3)
        consumer.poll(timeout_ms=0)
        until(lambda: not consumer._coordinator._join_task or consumer._coordinator._join_task.is_done)
        until(lambda: consumer.poll(timeout_ms=200) or len(consumer.assignment()) == 3)


def read_past_the_end(consumer, topic):
    """kafka-python logs that from the caller's thread, and its connections from its own."""
    with closing(consumer):
        consumer.assign([TopicPartition(topic, 0)])
        consumer.seek(TopicPartition(topic, 0), 1_000)
        until(lambda: consumer.poll(timeout_ms=200) or consumer.position(TopicPartition(topic, 0)) == 0)


def test_our_clients_log_only_when_asked_and_the_apps_own_as_ever(kafka, caplog):
    topic = kafka.create_topics().topics.events
    caplog.set_level(logging.INFO)
    caplog.clear()
    with connect(kafka.url):
        pass
    assert [record.getMessage() for record in caplog.records if record.name.startswith("kafka")] == []

    read_past_the_end(KafkaConsumer(bootstrap_servers=kafka.address, auto_offset_reset="earliest"), topic)
    assert {record.threadName == "MainThread" for record in caplog.records} == {True, False}

    caplog.clear()
    caplog.set_level(logging.INFO, "kafka")
    kafka.cluster.admin().close()
    assert "Bootstrap complete" in caplog.text


@pytest.fixture
def idle(kafka, monkeypatch):
    """A consumer of partition 0, whose fetch the broker holds for longer than a test waits."""
    monkeypatch.setattr(consumer_module, "_SECONDS_UNTIL_IDLE", 0)
    monkeypatch.setattr(consumer_module, "_IDLE_FETCH_WAIT_MS", 150_000)
    monkeypatch.setattr(cluster, "_LONGEST_REQUEST_SECONDS", 300)
    monkeypatch.setenv("ROLLBACK_LEDGER_KAFKA_TIMEOUT", "600")
    with closing(kafka.create_topics().cluster.consumer()) as consumer:
        consumer.assign([TopicPartition(kafka.topics.events, 0)])
        until(lambda: consumer.poll_sparingly(100) or consumer.position(TopicPartition(kafka.topics.events, 0)) == 0)
        polls, poll = [], consumer.poll
        monkeypatch.setattr(consumer, "poll", lambda **options: polls.append(options) or poll(**options))

        def has_stopped_polling():
            polls.clear()
            consumer.poll_sparingly(1_000)
            return not polls

        until(has_stopped_polling)
        yield consumer


@pytest.mark.parametrize("partition", [0, 1], ids=["its own", "a new one"])
def test_an_idle_consumer_gets_a_record_without_waiting_out_its_fetch(kafka, idle, partition):
    key = TopicPartition(kafka.topics.events, partition)
    if key not in idle.assignment():
        idle.assign([*idle.assignment(), key])
        idle.seek(key, 0)
    kafka.publish(kafka.topics.events, b"key", b"news", partition)
    assert [record.value for record in until(lambda: idle.poll_sparingly(100))[key]] == [b"news"]
