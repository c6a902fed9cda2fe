"""What is logged of rollbacks and cases, and where."""

import logging
import subprocess
from contextlib import suppress

import pytest

from rollback_ledger import Catalog, Ledger
from rollback_ledger.casework import Casework
from rollback_ledger.testing import MemoryLedger
from tests.observing import traced_app
from tests.support.helpdesk import Cancelled, Helpdesk, failing, outcome
from tests.support.inside import log_of
from tests.support.kafka import start_command, until_said
from tests.support.systems import check
from tests.support.tools import COMMAND
from tests.support.waiting import PATIENCE, until

STARTED, OPENED = "INFO rollback_started", "WARNING case_opened"
ROLLED_BACK, NEEDS_HUMAN = "INFO rollback_ended rolled_back", "WARNING rollback_ended needs_human"


def test_an_agent_logs_its_runs_its_rewinds_and_its_children(url, news):
    desk = Helpdesk(settle=0)
    with Ledger(desk.catalog, url) as ledger:
        with ledger.run("fine"):
            desk.provision("LT-0")
        with failing(ledger, "hire") as run:
            with suppress(KeyError), run.attempt():
                desk.write_audit("a first try")
                raise KeyError("no stock")
            with ledger.run("child", parent=run.handle):
                desk.assign_policy("LT-1")
            desk.ship_laptop("1 Main St")
        outcome(ledger, "hire")

    assert news("fine") == []
    assert news("child") == [STARTED, ROLLED_BACK]
    assert [(one.parent_run_id, one.app) for one in news.records("child")] == [("hire", "helpdesk")] * 2
    assert news("hire") == [STARTED, ROLLED_BACK, STARTED, OPENED, NEEDS_HUMAN]
    assert [record.getMessage() for record in news.records("hire")] == [
        "Rollback of attempt 1 of run 'hire' (app helpdesk) started. Cause: KeyError: 'no stock'",
        "Rollback of attempt 1 of run 'hire' (app helpdesk) ended as rolled_back. Cause: KeyError: 'no stock'",
        "Rollback of run 'hire' (app helpdesk) started. Cause: Cancelled: the hire was cancelled",
        "Case 'hire:2' (app helpdesk) opened for ship_laptop: irreversible. Cause: Cancelled: the hire was cancelled",
        "Rollback of run 'hire' (app helpdesk) ended as needs_human. Cause: Cancelled: the hire was cancelled",
    ]


@pytest.mark.parametrize("level", [logging.INFO, logging.WARNING])
def test_a_rollback_that_nobody_waits_for_is_logged_once_though_two_ledgers_see_it(url, news, caplog, level):
    caplog.set_level(level, "rollback_ledger")
    desk = Helpdesk(settle=0)
    with Ledger(desk.catalog, url), Ledger(desk.catalog, url, worker=False) as agent:
        with failing(agent, "hire"):
            desk.provision()
        until(lambda: NEEDS_HUMAN in news())
    assert news() == [STARTED, OPENED, NEEDS_HUMAN][level != logging.INFO :]


def test_a_case_is_logged_when_it_is_overdue_or_closed_and_a_verdict_when_it_is_withdrawn(direct_url, news):
    desk = Helpdesk(settle=0, respond_within=0.1, watch_for=600, poll_every=0.05)
    with Ledger(desk.catalog, direct_url) as ledger:
        with failing(ledger, "r"):
            desk.assign_policy("LT-1")
        outcome(ledger, "r")
        desk.policies.add("LT-1")
        check(ledger, "r:1")
        until(lambda: "WARNING case_overdue" in news())
        Casework(ledger._runtime.client, "ana").waive("r:1", "a private note")

    withdrawn, closed = "WARNING verdict_withdrawn needs_human", "INFO case_closed waived"
    resolved = "INFO rollback_ended resolved"
    assert news() == [STARTED, ROLLED_BACK, withdrawn, OPENED, NEEDS_HUMAN, "WARNING case_overdue", closed, resolved]
    assert not any(word in str(vars(record)) for record in news.records() for word in ("LT-1", "private"))


def test_a_rewind_that_a_later_one_takes_over_is_logged_as_ended_too(sqlite_url, news):
    desk = Helpdesk()
    with Ledger(desk.catalog, sqlite_url, worker=False, drain=0) as ledger:
        with ledger.run("r") as run:
            for name in ("first", "second"):
                run.savepoint(name)
                desk.write_audit(name)
        ledger.rollback("r", to="second")
        ledger.rollback("r", to="first")
    with Ledger(desk.catalog, sqlite_url) as ledger:
        outcome(ledger, "r")

    assert news() == [STARTED, STARTED, ROLLED_BACK, ROLLED_BACK]
    assert [record.part[-7:] for record in news.records()] == ["second'", "'first'"] * 2


def test_a_line_stays_one_line_and_survives_a_record_factory_that_uses_its_fields(sqlite_url, news, spans):
    standard = logging.getLogRecordFactory()

    def with_app(*args, **kwargs):
        record = standard(*args, **kwargs)
        record.app = "the program's"
        return record

    logging.setLogRecordFactory(with_app)
    try:
        with Ledger(Catalog("100%s"), sqlite_url) as ledger, suppress(Cancelled), ledger.run("%d"):
            raise Cancelled("a\nWARNING: b\x1b[2J\u2028" + "x" * 5000)
    finally:
        logging.setLogRecordFactory(standard)

    started = news.records()[0]
    assert started.getMessage().startswith(r"Rollback of run '%d' (app 100%s) started. Cause: Cancelled: a\nWARNING")
    assert started.getMessage().isprintable() and started.cause.isprintable() and len(started.getMessage()) < 600
    assert (started.app, int(started.run_trace_id, 16)) == ("100%s", spans.one("run 100%s").context.trace_id)


def test_the_test_kit_logs_no_rollback(news):
    desk = Helpdesk()
    with MemoryLedger(desk.catalog) as ledger:
        with failing(ledger, "r"):
            desk.provision()
        assert ledger.wait("r").status == "needs_human"
    assert news() == []


def test_a_rebuild_logs_nothing(sqlite_url, news, caplog):
    desk = Helpdesk(settle=0)
    with (
        caplog.at_level(logging.ERROR, "rollback_ledger"),
        Ledger(desk.catalog, sqlite_url) as ledger,
        failing(ledger, "old"),
    ):
        desk.provision()
    with Ledger(desk.catalog, sqlite_url) as ledger:
        log_of(ledger).rebuild()
        with failing(ledger, "new"):
            pass
    assert (news("old"), news("new")) == ([], [STARTED, ROLLED_BACK])


def fail_a_run(url, run_id, *, worker):
    with Ledger(traced_app.catalog, url, worker=worker) as ledger:
        with failing(ledger, run_id):
            traced_app.grant(run_id)
            traced_app.mail(run_id)
        outcome(ledger, run_id)


def lines_once_ended(log, run_id):
    until(lambda: f"run {run_id!r} (app doors) ended" in log.read_text())
    return [line.partition(" Cause:")[0] for line in log.read_text().splitlines() if "(app " in line]


LINES = [
    "INFO: Rollback of run 'new' (app doors) started.",
    "WARNING: Case 'new:2' (app doors) opened for mail: irreversible.",
    "WARNING: Rollback of run 'new' (app doors) ended as needs_human.",
]


def test_a_worker_logs_its_apps_news_and_no_history(url, spawn, tmp_path, news):
    fail_a_run(url, "old", worker=True)
    log = tmp_path / "worker.log"
    until_said(start_command(spawn, log, "worker", "tests.observing.traced_app:catalog", "--url", url), log, "ready")
    fail_a_run(url, "new", worker=False)
    assert lines_once_ended(log, "new") == LINES
    assert news("new") == [STARTED, OPENED, NEEDS_HUMAN]


def test_a_server_logs_what_other_processes_do_but_not_an_import(sqlite_url, spawn, tmp_path):
    log, elsewhere = tmp_path / "serve.log", f"sqlite:///{tmp_path}/elsewhere.db"
    server = start_command(spawn, log, "serve", "--url", sqlite_url, "--port", "0")
    fail_a_run(elsewhere, "old", worker=True)
    until_said(server, log, "Serving")
    for command in (["export", "old.jsonl", "--url", elsewhere], ["import", "old.jsonl", "--url", sqlite_url]):
        done = subprocess.run([*COMMAND, *command], capture_output=True, text=True, timeout=PATIENCE, check=True)
        assert "(app doors)" not in done.stderr
    fail_a_run(sqlite_url, "new", worker=True)
    assert lines_once_ended(log, "new") == LINES


def test_the_kafka_processor_logs_news_and_not_what_its_predecessor_dealt_with(kafka, spawn, tmp_path):
    kafka.create_topics()
    first = start_command(spawn, tmp_path / "first.log", "processor", "--url", kafka.url)
    fail_a_run(kafka.url, "old", worker=True)
    until(lambda: kafka.group_lag(f"{kafka.topics.prefix}.processor", kafka.topics.events) == 0)
    first.terminate()
    first.wait(PATIENCE)
    log, no_copy = tmp_path / "processor.log", {"ROLLBACK_LEDGER_KAFKA_STATE_DIR": str(tmp_path / "new-state")}
    until_said(start_command(spawn, log, "processor", "--url", kafka.url, **no_copy), log, "ready")
    fail_a_run(kafka.url, "new", worker=True)
    assert lines_once_ended(log, "new") == LINES
