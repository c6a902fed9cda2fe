"""One test for each way in which Faust would lose an event or hide a fault, and for each private API that we use."""

import asyncio
from contextlib import asynccontextmanager, closing

import pytest
from aiokafka.client import AIOKafkaClient
from aiokafka.errors import GroupLoadInProgressError
from kafka import TopicPartition
from kafka.admin import ConfigResource

from rollback_ledger import Ledger
from rollback_processors.kafka import watchdog
from rollback_processors.kafka.partitions import LedgerPartition
from rollback_processors.kafka.processor import Processor
from rollback_processors.kafka.topics import Inspector
from rollback_producers.errors import LedgerUnavailable
from rollback_producers.kafka.writer import Writer
from tests.support.helpdesk import Helpdesk, failing, outcome
from tests.support.kafka import cloud_event
from tests.support.waiting import PATIENCE, until


@asynccontextmanager
async def running(kafka, kind=Processor):
    """A processor in this process, where a test can break it."""
    with closing(Inspector(kafka.cluster)) as inspector, closing(Writer(kafka.cluster)) as writer:
        processor = kind(inspector, inspector.ledger(), writer, lambda: None, None)
        task = asyncio.create_task(processor.run())
        try:
            async with asyncio.timeout(PATIENCE):
                yield task
        finally:
            processor.stop()
            await asyncio.wait([task])


def ship_and_fail(kafka, address="1 Main St"):
    app = Helpdesk()
    with Ledger(app.catalog, kafka.url, drain=0) as ledger, failing(ledger, "run"):
        app.ship_laptop(address)


def cases(kafka):
    return [record.key for record in kafka.records(kafka.topics.human_compensation)]


def lag(kafka):
    return kafka.group_lag(f"{kafka.topics.prefix}.processor", kafka.topics.events)


async def test_an_error_in_the_agent_ends_the_processor_and_loses_nothing(kafka, monkeypatch, tmp_path):
    ship_and_fail(kafka.create_topics(partitions=1))
    with monkeypatch.context() as broken:
        broken.setattr(LedgerPartition, "_fold", lambda self, turn, records: records and 1 / 0)
        async with running(kafka) as task:
            with pytest.raises(ZeroDivisionError):
                await task
    assert lag(kafka) == len(kafka.records(kafka.topics.events))
    async with running(kafka):
        assert await asyncio.to_thread(until, lambda: cases(kafka)) == [b"run:1"]
    assert [path.name for path in tmp_path.iterdir()] == ["kafka-state"], "Faust made a folder in the working directory"


class DropsItsFirstBatch(Processor):
    dropped = False

    def fetched(self, batch):
        if self.dropped:
            super().fetched(batch)
        self.dropped = True


async def test_a_batch_that_faust_drops_is_fetched_again(kafka):
    ship_and_fail(kafka.create_topics(partitions=1))
    async with running(kafka, DropsItsFirstBatch):
        assert await asyncio.to_thread(until, lambda: cases(kafka)) == [b"run:1"]


class DropsEveryBatch(Processor):
    def fetched(self, batch):
        pass


async def test_lag_without_progress_ends_the_processor(kafka, monkeypatch):
    monkeypatch.setattr(watchdog, "_INSPECTION_SECONDS", 0.1)
    monkeypatch.setattr(watchdog, "_STALL_SECONDS", 1)
    ship_and_fail(kafka.create_topics(partitions=1))
    async with running(kafka, DropsEveryBatch) as task:
        with pytest.raises(LedgerUnavailable, match="has been stuck for 1 s while Kafka answers"):
            await task


async def test_a_fatal_error_of_the_group_ends_the_processor(kafka, monkeypatch):
    monkeypatch.setenv("ROLLBACK_LEDGER_KAFKA_SESSION_TIMEOUT", "3600")  # Above the broker's limit.
    async with running(kafka.create_topics()) as task:
        with pytest.raises(LedgerUnavailable, match="refused a session timeout of 3600 s"):
            await task


def test_an_offset_is_committed_only_after_its_messages_were_acknowledged(kafka, tmp_path):
    first = kafka.create_topics(partitions=1).start_processor()
    with closing(kafka.cluster.admin()) as admin:
        admin.delete_topics([kafka.topics.human_compensation])
    ship_and_fail(kafka)
    until(lambda: kafka.messages(kafka.topics.events)[-1]["type"] == "rollback.verdict" and lag(kafka) == 1)
    first.terminate()
    first.join()
    assert lag(kafka) == 1
    kafka.create_topics(partitions=1).start_processor(ROLLBACK_LEDGER_KAFKA_STATE_DIR=str(tmp_path / "empty"))
    assert until(lambda: cases(kafka)) == [b"run:1"]


def test_a_message_that_its_topic_refuses_as_too_large_becomes_a_dead_letter(kafka):
    kafka.create_topics(partitions=1)
    with closing(kafka.cluster.admin()) as admin:
        admin.alter_configs([ConfigResource("topic", kafka.topics.human_compensation, {"max.message.bytes": "20000"})])
    kafka.start_processor()
    ship_and_fail(kafka, "a long address " * 5_000)
    (letter,) = until(lambda: kafka.records(kafka.topics.dead_letter))
    assert (letter.key, b"max.message.bytes" in dict(letter.headers)["rollback-reason"]) == (b"run:1", True)
    until(lambda: lag(kafka) == 0)


def test_confirmations_that_expired_unread_are_passed_over(kafka):
    topic, app = kafka.create_topics(partitions=1).topics.confirmations, Helpdesk()
    kafka.publish(topic, "old", cloud_event("old", "confirmation", step=1, command="c", seen="reversed"))
    with closing(kafka.cluster.admin()) as admin:
        admin.delete_records({TopicPartition(topic, 0): 1})
    kafka.start_processor()
    with Ledger(app.catalog, kafka.url) as ledger:
        with failing(ledger) as run:
            app.assign_policy("LT-1")
        assert outcome(ledger, run) == ["reversed"]


@pytest.mark.parametrize("request_kind", ["JoinGroupRequest", "SyncGroupRequest", "HeartbeatRequest"])
async def test_a_coordinator_that_is_still_loading_is_waited_for(request_kind, kafka, monkeypatch):
    """The answers are simulated, since a restarted broker gives them for only a moment."""
    send, answered = AIOKafkaClient.send, []

    async def loading_at_first(self, node, request, **options):
        answer = await send(self, node, request, **options)
        if type(request).__name__ == request_kind:
            answered.append(request)
            if len(answered) <= 2:
                answer.error_code = GroupLoadInProgressError.errno
        return answer

    monkeypatch.setattr(AIOKafkaClient, "send", loading_at_first)
    async with running(kafka.create_topics()) as processor:
        await asyncio.to_thread(until, lambda: len(answered) > 2 or processor.done())
        await asyncio.to_thread(ship_and_fail, kafka)
        await asyncio.to_thread(until, lambda: processor.done() or cases(kafka))
        assert not processor.done(), processor.exception()
    assert set(cases(kafka)) == {b"run:1"}
