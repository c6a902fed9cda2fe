"""Processors that die, move and lose their state, and a broker that goes away."""

import os
import shutil
import signal
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from rollback_ledger import Ledger
from rollback_ledger.casework import Casework
from rollback_ledger.cli.common import connect
from rollback_producers.errors import LedgerUnavailable
from tests.support.helpdesk import Helpdesk, failing, outcome
from tests.support.kafka import KafkaLedger, cloud_event, running_broker
from tests.support.tools import COMMAND
from tests.support.waiting import PATIENCE, until

STATE_DIR = "ROLLBACK_LEDGER_KAFKA_STATE_DIR"


@pytest.fixture(autouse=True)
def quick_takeover(isolated, monkeypatch):
    monkeypatch.setenv("ROLLBACK_LEDGER_KAFKA_SESSION_TIMEOUT", "3")


@pytest.fixture(scope="module")
def own_broker(tmp_path_factory):
    with running_broker(tmp_path_factory.mktemp("restarted")) as broker:
        yield broker


@pytest.fixture
def fragile(own_broker):
    """A ledger whose broker the test may stop, if it starts it again."""
    ledger = KafkaLedger(own_broker.address)
    yield ledger.create_topics(partitions=4)
    ledger.stop_processors()


def processors(kafka):
    return kafka.members(f"{kafka.topics.prefix}.processor")


def all_is_sent(kafka):
    return kafka.group_lag(f"{kafka.topics.prefix}.processor", kafka.topics.events) == 0


@pytest.mark.timeout(400)
def test_two_processors_under_load_lose_and_repeat_nothing(fragile, own_broker, tmp_path, monkeypatch):
    monkeypatch.setenv("ROLLBACK_LEDGER_KAFKA_TIMEOUT", "120")
    app, serial, started, enough = Helpdesk(), count(), [], threading.Event()

    def start(name):
        return fragile.start_processor(**{STATE_DIR: str(tmp_path / name)})

    def keep_failing():
        while not enough.wait(0.2):
            with failing(ledger, run_id := f"run-{next(serial)}"):
                app.provision(run_id)
            started.append(run_id)

    def let_some_runs_finish():
        target = len(app.undone) + 20
        until(lambda: len(app.undone) >= target)

    first, second = start("first"), start("second")
    with Ledger(app.catalog, fragile.url, lease=120) as ledger, ThreadPoolExecutor() as pool:
        agents = [pool.submit(keep_failing) for _ in range(3)]
        try:
            let_some_runs_finish()
            first.kill()
            let_some_runs_finish()
            first = start("first")  # A rebalance, and a store that is out of date.
            let_some_runs_finish()
            second.kill()
            second.join()
            shutil.rmtree(tmp_path / "second")
            second = start("second")
            let_some_runs_finish()
            # From under a processor that is running, and at a stroke, since it soon makes its files again.
            shutil.rmtree((tmp_path / "first").rename(tmp_path / "deleted"))
            until((tmp_path / "first").exists)
            let_some_runs_finish()
            own_broker.stop(signal.SIGKILL)
            own_broker.start()
            let_some_runs_finish()
        finally:
            enough.set()
        assert [agent.result() for agent in agents] == [None] * 3
        outcomes = Counter(tuple(outcome(ledger, run_id)) for run_id in started)
    assert outcomes == {("reversed", "reversed", "needs_human/irreversible"): len(started)}
    assert (app.lines, app.policies) == ([], set())
    assert Counter(app.undone) == {"write_audit": len(started), "assign_policy": len(started)}
    assert (first.exitcode, second.exitcode) == (None, None)

    until(lambda: all_is_sent(fragile))
    # A message may be sent twice, and then has the same id.
    cases = {message["id"]: message["data"] for message in fragile.messages(fragile.topics.human_compensation)}
    opened = [(update["case"]["id"], update["change"]) for update in cases.values()]
    assert sorted(opened) == sorted((f"{run_id}:3", "opened") for run_id in started)


def test_a_survivor_takes_over_the_timers_of_a_frozen_processor(kafka):
    frozen = kafka.create_topics().start_processor()
    for number in range(4):
        kafka.publish(
            kafka.topics.events,
            f"run-{number}",
            cloud_event(f"run-{number}", "run.started", app="a", owner="o", lease=4),
        )
    until(lambda: all_is_sent(kafka))
    os.kill(frozen.pid, signal.SIGSTOP)
    kafka.start_processor()  # In the same folder, where the other still holds its files.
    with Ledger(Helpdesk().catalog, kafka.url) as ledger:
        assert [ledger.wait(f"run-{number}", PATIENCE).status for number in range(4)] == ["rolled_back"] * 4
    os.kill(frozen.pid, signal.SIGCONT)
    until(lambda: processors(kafka) == 2)


def test_a_processor_without_a_store_sends_what_is_unsent_and_no_history(kafka, tmp_path, spawn):
    app, cases = Helpdesk(), kafka.topics.human_compensation
    processor = spawn(*COMMAND, "processor", "--url", kafka.create_topics().url, stdout=subprocess.PIPE, text=True)
    assert processor.stdout.readline().startswith("Processor is ready")
    with Ledger(app.catalog, kafka.url) as ledger, connect(kafka.url) as client:
        with failing(ledger, "old"):
            app.provision()
        outcome(ledger, "old")
        kafka.publish(kafka.topics.events, None, b"junk")
        until(lambda: all_is_sent(kafka))
        processor.terminate()
        assert processor.wait(PATIENCE) == 0
        sent = {topic: len(kafka.records(topic)) for topic in kafka.topics.all}

        Casework(client, "desk").claim("old:3")
        kafka.start_processor(**{STATE_DIR: str(tmp_path / "empty")})
        until(lambda: all_is_sent(kafka))
    added = {topic: len(kafka.records(topic)) - before for topic, before in sent.items()}
    assert added == dict.fromkeys(sent, 0) | {kafka.topics.events: 1, cases: 1}


def test_an_outage_refuses_new_actions_and_fails_no_live_run(fragile, own_broker, monkeypatch):
    app, lease = Helpdesk(), 4
    fragile.start_processor()
    monkeypatch.setenv("ROLLBACK_LEDGER_KAFKA_TIMEOUT", "5")
    with Ledger(app.catalog, fragile.url, lease=lease) as ledger, ledger.run("alive"):
        app.write_audit("before")
        own_broker.stop(signal.SIGKILL)
        try:
            with pytest.raises(LedgerUnavailable, match="did not answer within 5 s"):
                app.write_audit("during")
            with pytest.raises(LedgerUnavailable, match="did not answer within 5 s"):
                ledger.report("alive")
            with pytest.raises(LedgerUnavailable, match="Cannot reach Kafka"), Ledger(app.catalog, fragile.url):
                pass
        finally:
            own_broker.start()
        # This one's agent is dead. Its lease began later, so once it lapses the processor's timers are firing again.
        fragile.publish(fragile.topics.events, "dead", cloud_event("dead", "run.started", app="a", owner="o", lease=1))
        until(lambda: any(event["type"] == "rollback.run.expired" for event in fragile.messages(fragile.topics.events)))
        app.write_audit("after")
    assert app.lines == ["before", "after"]
    with connect(fragile.url) as client:
        assert (client.report("alive").status, client.report("dead").status) == ("completed", "rolled_back")


def test_a_processor_can_be_stopped_while_the_broker_is_down(fragile, own_broker):
    processor = fragile.start_processor()
    own_broker.stop(signal.SIGKILL)
    try:
        processor.terminate()
        processor.join(PATIENCE)
        assert processor.exitcode == 0
    finally:
        own_broker.start()


def test_processor_downtime_fails_no_live_run(kafka):
    app, lease = Helpdesk(), 3
    processor = kafka.create_topics().start_processor()
    with Ledger(app.catalog, kafka.url, lease=lease) as ledger:
        with ledger.run("alive"):
            until(lambda: all_is_sent(kafka))
            processor.kill()
            renewals = len(kafka.records(kafka.topics.events)) + 5
            until(lambda: len(kafka.records(kafka.topics.events)) >= renewals)
            kafka.start_processor()
            kafka.publish(kafka.topics.events, "dead", cloud_event("dead", "run.started", app="a", owner="o", lease=1))
            until(lambda: any(event["type"] == "rollback.run.expired" for event in kafka.messages(kafka.topics.events)))
            app.write_audit("after")
        assert ledger.report("alive").status == "completed"
