"""A cluster with three replicas of everything, which loses a partition's leader."""

import logging
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count

import pytest

from rollback_ledger import Ledger
from rollback_ledger.cli.common import connect
from rollback_processors.kafka.doctor import examine
from rollback_processors.kafka.topics import Inspector, create_topics
from rollback_producers.kafka.outages import BrokersAway
from tests.support.helpdesk import Helpdesk, failing, outcome
from tests.support.kafka import KafkaLedger, new_broker, start_command, until_said
from tests.support.waiting import until
from tools.kafka.broker import Broker


@pytest.fixture
def brokers(tmp_path):
    brokers = [new_broker(tmp_path / f"broker-{number}") for number in range(3)]
    try:
        Broker.start_together(brokers)
        yield brokers
    finally:
        for broker in brokers:
            broker.stop(signal.SIGKILL)


def leader_of_the_first_partition(kafka, brokers):
    with closing(Inspector(kafka.cluster)) as inspector:
        (topic,) = inspector.require([kafka.topics.events]).values()
    leaders = {partition["partition_index"]: partition["leader_id"] for partition in topic["partitions"]}
    return next(broker for broker in brokers if broker.node_id == leaders[0])


@pytest.mark.timeout(600)
def test_a_leader_killed_under_load_loses_nothing_and_is_told_once(brokers, spawn, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("ROLLBACK_LEDGER_KAFKA_TIMEOUT", "120")
    kafka = KafkaLedger(",".join(broker.address for broker in brokers)).create_topics(partitions=3)
    until(lambda: ("ok", "replication") in [finding[:2] for finding in examine(kafka.cluster)])
    processor = start_command(spawn, log := tmp_path / "processor.log", "processor", "--url", kafka.url)
    until_said(processor, log, "Processor is ready")
    unreplicated = KafkaLedger(kafka.address)
    create_topics(unreplicated.cluster, partitions=3, replication=1)
    leader = leader_of_the_first_partition(kafka, brokers)
    app, serial, failed, completed, enough = Helpdesk(), count(), [], [], threading.Event()

    def keep_running():
        while not enough.wait(0.2):
            with failing(ledger, run_id := f"failed-{next(serial)}"):
                app.provision(run_id)
            failed.append(run_id)
            with ledger.run(run_id := f"completed-{next(serial)}"):
                app.write_audit(run_id)
            completed.append(run_id)

    def let_some_runs_finish():
        target = len(failed) + 12
        until(lambda: len(failed) >= target or any(agent.done() for agent in agents), 180)

    caplog.clear()
    with Ledger(app.catalog, kafka.url) as ledger, ThreadPoolExecutor() as pool:
        with ledger.run("alive"):
            agents = [pool.submit(keep_running) for _ in range(3)]
            try:
                let_some_runs_finish()
                acknowledged = {body for *_, body in ledger._runtime.log.queries.events()}
                leader.stop(signal.SIGKILL)
                let_some_runs_finish()
            finally:
                enough.set()
            assert [agent.result() for agent in agents] == [None] * 3
        outcomes = Counter(tuple(outcome(ledger, run_id)) for run_id in failed)
        acknowledged |= {body for *_, body in ledger._runtime.log.queries.events()}
    assert outcomes == {("reversed", "reversed", "needs_human/irreversible"): len(failed)}
    assert (sorted(app.lines), app.policies) == (sorted(completed), set())

    about_the_log = [record for record in caplog.records if not hasattr(record, "ledger_event")]
    warnings = [record.getMessage() for record in about_the_log if record.levelno >= logging.WARNING]
    told = f"Cannot connect to the Kafka broker {leader.address}"
    assert [told in warning for warning in warnings] == [True], warnings
    assert (processor.poll(), log.read_text().count(told)) == (None, 1)

    monkeypatch.setenv("ROLLBACK_LEDGER_KAFKA_STATE_DIR", str(tmp_path / "read-anew"))
    with connect(kafka.url) as survivors:
        assert acknowledged <= {body for *_, body in survivors.log.queries.events()}
        assert {survivors.report(run_id).status for run_id in ("alive", *completed)} == {"completed"}

    # A partition that has no leader at all is an outage to wait for, not a failure.
    with closing(Inspector(unreplicated.cluster)) as inspector, pytest.raises(BrokersAway, match="UnknownBrokerId"):
        inspector.cluster.settings = inspector.cluster.settings.model_copy(update={"timeout": 1})
        inspector.ledger()
