"""Faults of kafka-python that `Cluster` works around."""

from contextlib import closing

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
