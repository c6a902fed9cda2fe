import socket
import subprocess
import sys
import threading
import time
from contextlib import closing

import pytest

from rollback_ledger import Catalog, InvalidInput, Ledger, LedgerError, LedgerUnavailable, NotRolledBack
from rollback_ledger.cli.common import connect
from rollback_ledger.reaching.locations import locate
from rollback_processors.changes import Change
from rollback_processors.core.run.state import OpenCommand, replace
from rollback_processors.metrics import Metrics, counts, exporter, tally
from rollback_processors.metrics.gauges import embedded_progress, read_gauges
from rollback_processors.storage import Queries
from rollback_processors.storage.clock import SteadyClock
from rollback_processors.storage.database import Database
from rollback_producers.clock import Clock
from rollback_schemas.events import CommandIssued, Confirmation
from tests.support.helpdesk import Helpdesk, failing, outcome
from tests.support.metrics import Scrape, scrape
from tests.support.ports import free_port
from tests.support.queue import STUCK, open_desk
from tests.support.scenes import outage
from tests.support.story import EXTERNAL, Story
from tests.support.tools import require
from tests.support.waiting import PATIENCE, until


def read(log):
    """What a process that has just started reports."""
    with Metrics(log) as metrics:
        return until(lambda: (found := Scrape(metrics.render())).total("caught_up") and found)


def test_the_numbers_are_the_ledgers_whichever_process_is_asked(direct_url):
    with open_desk(direct_url, settle=0) as desk:
        with desk.ledger.run():
            desk.app.provision("LT-0")
        for name in ("a", "b"):
            with failing(desk.ledger, name):
                desk.app.provision(name)
            outcome(desk.ledger, name)
        desk.person("ana").waive("a:3", "Keep it")
        with pytest.raises(LedgerError):
            desk.person("ben").resolve("a:3", "Too late, so it must not count")
        found = read(desk.client.log)
        evidence = [fact for name in "ab" for step in desk.ledger.report(name).steps for fact in step.evidence]

    assert [sample.value for sample in found.having("steps_total")] == [3, 3, 3]
    verdicts = {(s.labels["action"], s.labels["outcome"]): s.value for s in found.having("verdicts_total") if s.value}
    assert verdicts == {
        ("write_audit", "reversed"): 2,
        ("assign_policy", "reversed"): 2,
        ("ship_laptop", "needs_human"): 2,
    }
    assert found.total("undo_attempts_total") == found.total("undo_attempts_total", outcome="returned") == 4
    for result in ("applied", "reversed"):
        assert found.total("probes_total", result=result) == sum(
            f.kind == "read" and f.outcome == result for f in evidence
        )
    assert found.total("time_to_confirm_seconds_count", reversibility="stateful_external") == 2
    assert (
        found.total("time_to_resolve_seconds_count") == found.total("time_to_resolve_seconds_bucket", le="900.0") == 1
    )
    assert (found.total("open_cases", reason="irreversible"), found.total("overdue_cases")) == (1, 0)
    assert found.total("oldest_open_case_age_seconds") > 0
    promtool = require("promtool", "install Prometheus")
    subprocess.run([promtool, "check", "metrics"], input=found.text, text=True, check=True)


def test_gauges_follow_a_step_from_pending_to_overdue_to_closed(sqlite_url):
    names, release = ("pending_confirmations", "open_cases", "overdue_cases"), threading.Event()

    def refuse_later(step):
        release.wait(PATIENCE)
        STUCK["reverse"](step)

    slow = STUCK | {"reverse": refuse_later, "respond_within": 0.01}
    with open_desk(sqlite_url, **slow) as desk, Metrics(desk.client.log) as metrics:

        def gauges():
            return list(map(Scrape(metrics.render()).total, names))

        with failing(desk.ledger, "hire"):
            desk.app.assign_policy("LT-1")
        until(lambda: gauges() == [1, 0, 0])
        release.set()
        until(lambda: gauges() == [0, 1, 1])
        desk.person("ana").waive("hire:1", "It may stay")
        assert gauges() == [0, 0, 0]
        assert Scrape(metrics.render()).total("oldest_open_case_age_seconds") == 0


def test_a_held_action_has_a_gauge_while_it_lasts_and_only_real_calls_are_counted(direct_url, caplog):
    with outage(direct_url) as scene, connect(direct_url) as client, Metrics(client.log) as metrics:
        until(lambda: Scrape(metrics.render()).total("held_undos", app="helpdesk", action="assign_policy"))
        scene.end()
        client.log.sync()
        found = read(client.log)
    assert found.total("held_undos") is None
    assert found.total("undo_attempts_total", outcome="raised") == len(scene.refused)
    assert found.total("undo_attempts_total") == len(scene.refused) + len(scene.runs)
    assert found.total("probes_total", result="unknown") == 0
    assert [message for message in caplog.messages if "assign_policy" in message] == [
        "The undos of 'assign_policy' are failing, so its rollbacks are held. Last: 'ConnectionError: 503 <b>down</b>'",
        "The undos of 'assign_policy' are no longer held, so its rollbacks go on.",
    ]


@pytest.mark.parametrize(
    ("kind", "purpose", "answer", "reads"),
    [
        ("probe", "rollback", {"seen": "unknown"}, 1),
        ("probe", "rollback", {"seen": "unknown", "obstacle": "outage"}, 0),
        ("probe", "watch", {"seen": "unknown", "obstacle": "covered"}, 0),
        ("probe", "watch", {"seen": "applied", "obstacle": "busy"}, 1),
        ("probe", "check", {"seen": "unknown", "obstacle": "covered"}, 1),
        ("look", "watch", {"seen": "applied", "looked": True}, 0),
    ],
)
def test_only_answers_that_follow_a_read_count_as_probes(kind, purpose, answer, reads):
    story, counted = Story(), counts.Counts()
    story.step(EXTERNAL)
    order = OpenCommand("c", CommandIssued(step=1, kind=kind, purpose=purpose, within=10), story.now + 10)
    story.state = story.state.with_step(replace(story.state.steps[1], command=order))
    before, event = story.state, story.event(Confirmation(step=1, command=story.command(1), **answer))
    assert story.fold(event) is None
    counted.add(Change(1, event, before, story.state))
    assert sum(total for key, total in counted.totals.items() if key[0] == "probes") == reads


def test_a_retraction_is_counted_and_makes_its_tag_suspect(sqlite_url):
    with open_desk(sqlite_url, settle=0, watch_for=600, poll_every=0.05) as desk:
        with failing(desk.ledger, "hire"):
            desk.app.assign_policy("LT-1")
        assert outcome(desk.ledger, "hire") == ["reversed"]
        desk.app.policies.add("LT-1")
        until(desk.ledger.cases)
        with Metrics(desk.client.log) as metrics:
            until(lambda: Scrape(metrics.render()).total("suspect_tags", action="assign_policy", suspicion="retracted"))
            found = Scrape(metrics.render())
    assert found.total("retractions_total") == found.total("verdicts_total", reason="drifted") == 1


def test_a_restart_a_checkpoint_and_a_rebuild_change_no_counter(direct_url, monkeypatch):
    monkeypatch.setattr(tally, "_EVENTS_PER_CHECKPOINT", 1)
    with open_desk(direct_url) as desk:
        log, case_id = desk.client.log, desk.shipped("a")
        with Metrics(log) as running:
            until(lambda: log.queries.select("SELECT 1 FROM sqlite_master WHERE name = 'metrics_checkpoint'"))
            desk.shipped("b")
            desk.person("ana").waive(case_id, "Keep it")
            before = Scrape(running.render())
            assert (before.total("verdicts_total"), before.total("time_to_resolve_seconds_count")) == (2, 1)
            assert read(log).counters() == before.counters()
            log.rebuild()
            until(lambda: Scrape(running.render()).counters() == before.counters())
            assert read(log).counters() == before.counters()


def test_no_total_is_reported_until_all_of_history_is_counted(sqlite_url, monkeypatch):
    monkeypatch.setattr(tally, "_PAGE", 1)
    monkeypatch.setattr(exporter, "_SECONDS_TO_CATCH_UP", 0)
    monkeypatch.setattr(Metrics, "_keep_counting", lambda self: None)
    with open_desk(sqlite_url) as desk:
        desk.shipped("a"), desk.shipped("b")
        with Metrics(desk.client.log) as metrics:
            scrapes = [Scrape(metrics.render()) for _ in range(20)]
    assert {(found.total("caught_up"), found.total("steps_total")) for found in scrapes} == {(0, None), (1, 2)}


def test_a_copy_that_has_lost_its_log_reports_no_stale_gauge(sqlite_url, monkeypatch):
    def unreachable():
        raise LedgerUnavailable("The brokers are away.")

    monkeypatch.setattr(exporter, "_SECONDS_BETWEEN_COUNTS", 0.01)
    with open_desk(sqlite_url) as desk, Metrics(desk.client.log) as metrics:
        desk.shipped("a")
        with monkeypatch.context() as outage:
            outage.setattr(desk.client.log, "sync", unreachable)
            until(lambda: Scrape(metrics.render()).total("open_cases") is None)
        until(lambda: Scrape(metrics.render()).total("open_cases") == 1)


def test_a_partition_that_was_taken_away_leaves_nothing_behind(sqlite_url):
    with open_desk(sqlite_url) as desk, Metrics() as metrics:
        desk.shipped("a")
        metrics.add_partition(3, desk.client.log.queries.database)
        metrics.note_progress(3, lag=7)
        found = Scrape(metrics.render())
        assert (found.total("open_cases", scope="partition", partition="3"), found.total("processor_lag")) == (1, 7)
        metrics.drop_partition(3)
        assert Scrape(metrics.render()).samples == []


def test_invented_action_names_share_one_label_past_the_limit(sqlite_url, monkeypatch):
    monkeypatch.setattr(counts, "MAX_ACTIONS", 2)
    catalog, names = Catalog("inventive"), ['say "hi" \\', "b", "c", "d", "e"]
    tools = [catalog.true_side_effect(name=name, next_steps=["Look."])(lambda: None) for name in names]
    port = free_port()
    with Ledger(catalog, sqlite_url, metrics_port=port) as ledger:
        with failing(ledger) as run:
            for tool in tools:
                tool()
        outcome(ledger, run)
        verdicts = {sample.labels["action"]: sample.value for sample in scrape(port).having("verdicts_total")}
    assert verdicts == {'say "hi" \\': 1, "b": 1, "(other)": 3}
    assert scrape(port).samples == []


def test_on_sqlite_work_that_nobody_processes_shows_as_lag(sqlite_url):
    app, port = Helpdesk(), free_port()
    with Ledger(app.catalog, sqlite_url, worker=False, drain=0, metrics_port=port) as ledger:
        with failing(ledger, "hire"):
            app.ship_laptop("1 Main St")
        first_scrape_at = time.time()
        stalled = [scrape(port), scrape(port)]
        assert [found.total("processor_lag") for found in stalled] == [1, 1]
        # It is converted from the steady clock at each scrape, so its last digits vary.
        stalled_at = max(found.total("last_progress_timestamp_seconds") for found in stalled)
        assert stalled_at < first_scrape_at
        with Ledger(app.catalog, sqlite_url):
            until(lambda: scrape(port).total("processor_lag") == 0)
            assert scrape(port).total("last_progress_timestamp_seconds") > stalled_at


def test_a_port_that_cannot_be_used_is_explained(sqlite_url):
    catalog = Helpdesk().catalog
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(LedgerError, match="a free port"):
        Ledger(catalog, sqlite_url, metrics_port=taken.getsockname()[1]).__enter__()
    with pytest.raises(InvalidInput, match="metrics port"):
        Ledger(catalog, sqlite_url, metrics_port="9464").__enter__()


def test_a_scrape_does_no_more_work_when_there_are_more_finished_runs(sqlite_url):
    def instructions(database):
        """Counted by SQLite itself, on the connection that a lone reader gets."""
        counted = []
        with database.reading() as connection:
            connection.set_progress_handler(lambda: counted.append(1), 1)
            read_gauges(Queries(database), time.time())
            embedded_progress(Queries(database), SteadyClock(Clock()))
            connection.set_progress_handler(None, 0)
        return len(counted)

    def work_after(runs):
        with open_desk(sqlite_url) as desk:
            for _ in range(runs):
                with desk.ledger.run():
                    desk.app.provision()
        with closing(Database(locate(sqlite_url).path)) as database:
            return instructions(database)

    assert 0 < work_after(1) == work_after(30)


def test_an_agent_without_metrics_does_not_load_them(sqlite_url):
    program = f"""
import sys, rollback_ledger as r
with r.Ledger(r.Catalog("a"), {sqlite_url!r}) as ledger, ledger.run():
    assert "prometheus_client" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_rewind_in_a_run_that_goes_on_counts_as_pending(sqlite_url):
    release = threading.Event()
    slow = {"reverse": lambda step: release.wait(PATIENCE)}
    with open_desk(sqlite_url, **slow) as desk, Metrics(desk.client.log) as metrics, desk.ledger.run() as run:
        with pytest.raises(NotRolledBack), run.attempt(timeout=0):
            desk.app.assign_policy("LT-1")
            raise LookupError
        assert until(lambda: Scrape(metrics.render()).total("pending_confirmations")) == 1
        desk.app.policies.clear()
        release.set()
