"""Processes that start while the broker is away, or lose it while they start."""

import asyncio
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from kafka.net.manager import KafkaConnectionManager

from rollback_ledger import Ledger
from rollback_processors.kafka.faust_app import _ConsumerThread
from rollback_processors.kafka.processor import Processor
from rollback_processors.kafka.topics import Inspector
from rollback_producers.kafka import cluster, outages
from rollback_producers.kafka.writer import Writer
from tests.support.helpdesk import Helpdesk, failing, outcome
from tests.support.kafka import KafkaLedger, running_broker, start_command, until_said
from tests.support.waiting import PATIENCE, until

WAITING = "Waiting for the brokers"
IMPATIENT = {"ROLLBACK_LEDGER_KAFKA_TIMEOUT": "2"}


@pytest.fixture(autouse=True)
def nothing_told_yet(monkeypatch):
    monkeypatch.setattr(outages, "_told", {})


@pytest.fixture(scope="module")
def own_broker(tmp_path_factory):
    module = "org.apache.kafka.common.security.plain.PlainLoginModule"
    properties = {
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_plaintext.plain.sasl.jaas.config": f'{module} required user_agent="right";',
    }
    with running_broker(tmp_path_factory.mktemp("late"), ("SASL_PLAINTEXT",), properties) as broker:
        yield broker


@pytest.mark.timeout(400)
def test_those_that_start_in_an_outage_wait_for_its_end(own_broker, spawn, tmp_path, monkeypatch, caplog):
    kafka, app = KafkaLedger(own_broker.address).create_topics(), Helpdesk()
    monkeypatch.setenv("ROLLBACK_LEDGER_KAFKA_TIMEOUT", "180")
    monkeypatch.setattr(cluster, "_LONGEST_REQUEST_SECONDS", 2)
    wrong = {"SECURITY_PROTOCOL": "SASL_PLAINTEXT", "SASL_USERNAME": "agent", "SASL_PASSWORD": "wrong"}
    kinds = {
        "patient": (kafka.url, {}),
        "stopped": (kafka.url, {}),
        "without-topics": (f"{kafka.url}-none", {}),
        "wrong-password": (
            f"kafka://127.0.0.1:{own_broker.ports['SASL_PLAINTEXT']}",
            {f"ROLLBACK_LEDGER_KAFKA_{name}": value for name, value in wrong.items()},
        ),
    }

    def agent():
        with Ledger(app.catalog, kafka.url) as ledger:
            with failing(ledger) as run:
                app.write_audit("line")
            return outcome(ledger, run)

    own_broker.stop(signal.SIGKILL)
    with ThreadPoolExecutor() as pool:
        try:
            rolled_back = pool.submit(agent)
            processors = {
                name: start_command(spawn, tmp_path / name, "processor", "--url", url, **IMPATIENT | settings)
                for name, (url, settings) in kinds.items()
            }
            for name, processor in processors.items():
                until_said(processor, tmp_path / name, WAITING)
            until(lambda: WAITING in caplog.text)
            processors["stopped"].terminate()
            assert processors["stopped"].wait(PATIENCE) == 0
        finally:
            own_broker.start()
        assert rolled_back.result() == ["reversed"]
    assert [text.count(WAITING) for text in (caplog.text, (tmp_path / "patient").read_text())] == [1, 1]
    assert "Traceback" not in (tmp_path / "stopped").read_text()
    for name, cause in (("without-topics", "has no topic"), ("wrong-password", "refused the PLAIN login")):
        assert (processors[name].wait(PATIENCE), cause in (tmp_path / name).read_text()) == (1, True)


async def test_a_broker_that_dies_just_before_faust_connects_is_waited_for(own_broker, monkeypatch):
    kafka, ready, consumers = KafkaLedger(own_broker.address).create_topics(), asyncio.Event(), []
    create = _ConsumerThread._create_worker_consumer
    monkeypatch.setattr(_ConsumerThread, create.__name__, lambda *given: consumers.append(given) or create(*given))
    with closing(Inspector(kafka.cluster)) as inspector, closing(Writer(kafka.cluster)) as writer:
        processor = Processor(inspector, inspector.ledger(), writer, ready.set, None)
        own_broker.stop(signal.SIGKILL)
        task = asyncio.create_task(processor.run())
        try:
            await asyncio.to_thread(until, lambda: len(consumers) > 1 or task.done())
        finally:
            await asyncio.to_thread(own_broker.start)
        await asyncio.to_thread(until, lambda: ready.is_set() or task.done())
        processor.stop()
        await task
    assert ready.is_set()


def test_an_opening_that_was_frozen_past_its_deadline_tries_again(kafka, monkeypatch, caplog):
    url, bootstrap = kafka.create_topics().url, KafkaConnectionManager._do_bootstrap

    async def too_late_once(self, deadline):
        monkeypatch.setattr(KafkaConnectionManager, "_do_bootstrap", bootstrap)
        return await bootstrap(self, 0)

    monkeypatch.setattr(KafkaConnectionManager, "_do_bootstrap", too_late_once)
    with Ledger(Helpdesk().catalog, url):
        assert "did not answer in time, though it does now" in caplog.text
