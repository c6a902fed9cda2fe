"""Who gets which command."""

import threading
from contextlib import ExitStack, closing
from itertools import count

from rollback_ledger import Catalog, Ledger, Seen
from rollback_ledger.cli.common import connect
from rollback_ledger.reaching.locations import locate
from rollback_processors.workers import Worker
from rollback_producers.kafka.writer import partition_of
from rollback_producers.threads import HandlerThreads
from tests.support.helpdesk import Helpdesk, failing, outcome
from tests.support.kafka import cloud_event
from tests.support.tools import COMMAND
from tests.support.waiting import PATIENCE, until


def test_apps_on_one_cluster_never_take_each_others_commands(kafka_url):
    ours, theirs = Helpdesk("ours"), Helpdesk("theirs")
    with Ledger(theirs.catalog, kafka_url) as other, Ledger(ours.catalog, kafka_url, worker=False) as agent:
        with failing(agent) as run:
            ours.assign_policy("LT-1")
        with failing(other) as other_run:
            theirs.assign_policy("LT-2")
        assert outcome(other, other_run) == ["reversed"]
        assert (ours.policies, theirs.undone) == ({"LT-1"}, ["assign_policy"])
        with Ledger(ours.catalog, kafka_url):
            assert outcome(agent, run) == ["reversed"]
    assert (ours.undone, theirs.undone) == (["assign_policy"], ["assign_policy"])


def test_a_file_is_undone_only_at_its_own_site(kafka_url, monkeypatch, tmp_path):
    here, there = Helpdesk(), Helpdesk()
    monkeypatch.setenv("ROLLBACK_LEDGER_SITE", str(tmp_path / "there"))
    with Ledger(there.catalog, kafka_url) as elsewhere:
        monkeypatch.setenv("ROLLBACK_LEDGER_SITE", str(tmp_path / "here"))
        with Ledger(here.catalog, kafka_url, worker=False) as agent, failing(agent) as run:
            here.write_audit("hired")
        with failing(elsewhere) as later:
            there.write_audit("moved")
        assert outcome(elsewhere, later) == ["reversed"]
        with Ledger(here.catalog, kafka_url):
            assert outcome(elsewhere, run) == ["reversed"]
    assert (here.undone, there.undone) == (["write_audit"], ["write_audit"])


def test_a_superseded_or_forged_command_is_not_run(kafka, kafka_url):
    app, topic = Helpdesk(), kafka.topics.commands("file_state")
    with Ledger(app.catalog, kafka_url) as ledger:
        with failing(ledger, "first"):
            app.write_audit("first")
        assert outcome(ledger, "first") == ["reversed"]
        (old,) = until(lambda: kafka.records(topic))
        group = f"{kafka.topics.prefix}.undo/helpdesk/{kafka.messages(topic)[0]['data']['site']}"
        until(lambda: kafka.members(group) and kafka.group_lag(group, topic) == 0)

        producer = kafka.cluster.producer()
        producer.send(topic, old.value, old.key, old.headers).get(PATIENCE)
        producer.close()
        forged = kafka.messages(topic)[0]["data"] | {"id": "forged"}
        kafka.publish(topic, "first", cloud_event("first", "command", **forged))
        kafka.publish(topic, None, b"junk")
        until(lambda: kafka.group_lag(group, topic) == 0)
    assert app.undone == ["write_audit"]


WORKER_THAT_HANGS = """
import pathlib, time
from rollback_ledger import Catalog

actions = Catalog("helpdesk")

def hang(step):
    pathlib.Path("undoing").touch()
    time.sleep(600)

@actions.file_state(undo=hang)
def write_audit(line: str) -> None: ...
"""


def test_a_killed_workers_command_and_later_ones_go_to_another(kafka, kafka_url, spawn, tmp_path, monkeypatch):
    (tmp_path / "hanging.py").write_text(WORKER_THAT_HANGS)
    monkeypatch.setenv("ROLLBACK_LEDGER_KAFKA_SESSION_TIMEOUT", "600")  # So the dead member keeps its partitions.
    worker = spawn(*COMMAND, "worker", "hanging.py:actions", "--url", kafka_url, "--lease", 3)
    app = Helpdesk()
    with Ledger(app.catalog, kafka_url, worker=False) as agent, failing(agent, "interrupted"):
        app.write_audit("first")
    until((tmp_path / "undoing").exists)
    until(lambda: kafka.members(f"{kafka.topics.prefix}.undo/helpdesk/{locate(kafka_url).site.id}"))
    worker.kill()
    with Ledger(app.catalog, kafka_url) as ledger:
        with failing(ledger, "later"):
            app.write_audit("second")
        assert [outcome(ledger, run_id) for run_id in ("interrupted", "later")] == [["reversed"]] * 2
    assert (app.lines, app.undone) == ([], ["write_audit"] * 2)


def test_pollers_share_the_probes_and_commit_only_finished_commands(kafka, kafka_url):
    reads, release = [], threading.Event()

    def declare(poller):
        catalog = Catalog("fleet")

        def read(step):
            reads.append((poller, step.run_id))
            if step.run_id == "slow" and poller != "worker":
                release.wait(PATIENCE)
            # The worker's own read is unknown, so each step needs a probe command.
            return None if poller == "worker" else Seen.CHANGED

        @catalog.stateful_external(reverse=lambda step: None, probe=read, settle=0, creates=True, timeout=300)
        def enrol(device: str) -> None: ...

        return catalog, enrol

    def serve(catalog, kind):
        client, threads = stack.enter_context(connect(kafka_url)), stack.enter_context(closing(HandlerThreads()))
        worker = Worker(catalog, client.log, client.author, locate(kafka_url).site, threads, kinds=[kind], lease=300)
        worker.open()
        stack.callback(worker.close, 0)

    def roll_back(run_id):
        with failing(agent, run_id):
            enrol(run_id)

    def pollers_of(run_id):
        return [poller for poller, read in reads if read == run_id and poller != "worker"]

    group, topic = f"{kafka.topics.prefix}.probe/fleet", kafka.topics.commands("stateful_external")
    catalog, enrol = declare("worker")
    with Ledger(catalog, kafka_url, worker=False) as agent, ExitStack() as stack:
        serve(catalog, "undo")
        serve(declare("first")[0], "probe")
        serve(declare("second")[0], "probe")
        serial = count()

        def is_read_once():
            roll_back(run_id := f"warm-up-{next(serial)}")
            outcome(agent, run_id)
            return kafka.members(group) == 2 and len(pollers_of(run_id)) == 1

        until(is_read_once)
        runs = [f"run-{number}" for number in range(12)]
        for run_id in runs:
            roll_back(run_id)
        assert [outcome(agent, run_id) for run_id in runs] == [["needs_human/conflict"]] * 12
        assert {tuple(pollers_of(run_id)) for run_id in runs} == {("first",), ("second",)}
        assert len(kafka.records(kafka.topics.confirmations)) >= 12

        roll_back("slow")
        until(lambda: pollers_of("slow"))
        roll_back("later")
        outcome(agent, "later")
        same_partition = [r for r in kafka.records(topic) if r.partition == partition_of(b"slow", 2)]
        held = [record.key for record in same_partition][::-1].index(b"slow") + 1
        until(lambda: kafka.group_lag(group, topic) == held)
        release.set()
        until(lambda: kafka.group_lag(group, topic) == 0)
