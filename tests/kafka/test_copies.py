"""Agents' local copies of the ledger, threads and forks."""

import multiprocessing
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from rollback_ledger import Ledger
from rollback_ledger.cli.common import connect
from rollback_processors.kafka import follower, slow_opening
from rollback_processors.kafka.follower import Follower
from rollback_processors.transports.kafka import KafkaLog
from rollback_producers.errors import LedgerUnavailable
from tests.support.helpdesk import Helpdesk, failing, outcome
from tests.support.waiting import PATIENCE, until


def arrivals(client):
    """An event that was read from the topic again would have a later one."""
    return [arrived_at for _, _, arrived_at, _ in client.log.queries.events()]


def test_a_second_opening_reads_only_what_is_new(kafka, tmp_path):
    url = kafka.create_topics().url
    with Ledger(Helpdesk().catalog, url) as ledger, ledger.run("first"):
        pass
    with connect(url) as first:
        known = arrivals(first)
        with connect(url) as beside:
            assert arrivals(beside) == known
            assert beside.log.queries.database.path != first.log.queries.database.path
    with connect(url) as later:
        assert (len(known), arrivals(later)) == (2, known)
    assert {path.stat().st_mode & 0o077 for path in (tmp_path / "kafka-state").glob("*")} == {0}


@pytest.mark.parametrize("is_server", [False, True])
def test_a_slow_opening_shows_progress_and_all_but_the_server_recommend_it(kafka, monkeypatch, caplog, is_server):
    with Ledger(Helpdesk().catalog, kafka.create_topics().url) as ledger:
        for _ in range(20):
            with ledger.run():
                pass
    assert caplog.messages == []

    def read_on_once_reported(self, *arguments, read=Follower._read):
        if 0 < sum(self._offsets.values()) < 4:
            until(lambda: len(caplog.messages) >= sum(self._offsets.values()))
        read(self, *arguments)

    monkeypatch.setenv("ROLLBACK_LEDGER_KAFKA_STATE_DIR", "empty")
    monkeypatch.setattr(Follower, "_read", read_on_once_reported)
    monkeypatch.setattr(follower, "_RECORDS_PER_BATCH", 1)
    monkeypatch.setattr(slow_opening, "_SECONDS_UNTIL_SLOW", 0)
    monkeypatch.setattr(slow_opening, "_SECONDS_BETWEEN_REPORTS", 0)
    KafkaLog(kafka.cluster, is_server=is_server).close()
    assert caplog.messages[1] == f"Copying the ledger {kafka.url}: 2 of 40 events (5%)."
    assert caplog.text.count("rollback-ledger serve") == (0 if is_server else 1)


def test_a_state_folder_that_cannot_be_used_is_named(kafka, tmp_path):
    (tmp_path / "kafka-state").touch()
    with (
        pytest.raises(LedgerUnavailable, match="Set ROLLBACK_LEDGER_KAFKA_STATE_DIR"),
        connect(kafka.create_topics().url),
    ):
        pass


def test_many_threads_can_catch_up_at_once_and_each_sees_what_came_before(kafka):
    url = kafka.create_topics().url
    with Ledger(Helpdesk().catalog, url) as writer, connect(url) as reader, ThreadPoolExecutor(60) as pool:

        def write_then_read(number):
            with writer.run() as run:
                pass
            return reader.report(run.id).status

        assert set(pool.map(write_then_read, range(120))) == {"completed"}


def test_threads_and_forked_children_share_one_ledger(kafka_url):
    app = Helpdesk()

    def work(run_id):
        with failing(ledger, run_id):
            app.write_audit(run_id)

    with Ledger(app.catalog, kafka_url) as ledger, ThreadPoolExecutor(8) as pool:
        children = [multiprocessing.get_context("fork").Process(target=work, args=(f"child-{n}",)) for n in range(3)]
        threads = pool.map(work, [f"thread-{number}" for number in range(24)])
        for child in children:
            child.start()
        list(threads)
        for child in children:
            child.join(PATIENCE)
        assert [child.exitcode for child in children] == [0, 0, 0]
        runs = [f"child-{number}" for number in range(3)] + [f"thread-{number}" for number in range(24)]
        assert [outcome(ledger, run_id) for run_id in runs] == [["reversed"]] * 27
    assert len(app.undone) == 27


def test_a_forked_child_exits_cleanly_while_the_parent_has_records_in_flight(kafka):
    program = f"""if True:
        import os, sys
        from rollback_ledger.reaching.locations import locate
        from rollback_producers.kafka.writer import Record, Writer
        cluster = locate({kafka.create_topics().url!r}).cluster
        writer = Writer(cluster)
        writer._producer._accumulator.config["linger_ms"] = 60_000
        writer._producer.send(cluster.topics.events, b"held back")
        if os.fork() == 0:
            sys.exit()
        os.wait()
        writer.close()
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, done.stderr) == (0, "")
    assert kafka.records(kafka.topics.events) == [], "closing must drop what was not sent"


def test_closing_leaves_no_thread_behind(kafka_url):
    app, before = Helpdesk(), set(threading.enumerate())
    with Ledger(app.catalog, kafka_url) as ledger:
        with failing(ledger) as run:
            app.provision()
        outcome(ledger, run)
    until(lambda: set(threading.enumerate()) <= before)
