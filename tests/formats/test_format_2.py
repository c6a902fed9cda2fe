"""What format 2 wrote must open whole, for good. Never regenerate these files: add a folder for a new format."""

import json
import shutil
from pathlib import Path

import pytest

from rollback_ledger import Ledger, Subscription
from rollback_ledger.connectors.workspace.journal import directory_for
from rollback_ledger.hooks.journal import Journal
from rollback_producers.site import Site
from tests.formats import recorded_app_2
from tests.formats.recorded_app_2 import RECORDED_IN, App, Seat
from tests.formats.test_format_1 import kept_part
from tests.support.helpdesk import outcome
from tests.support.tools import ROOT, cli
from tests.support.waiting import PATIENCE

STORED = Path(__file__).with_name("v2")
REPORTS = json.loads((STORED / "reports.json").read_text())
URL = "sqlite:///v2/ledger.db"


@pytest.fixture(autouse=True)
def app(isolated):
    shutil.copytree(STORED, "v2")
    app = App(Path.cwd())
    app.seats = {Seat(2, "A"): "kept", Seat(2, "D"): "child", Seat(4, "A"): "late"}
    return app


def reports(app, url):
    with Ledger(app.catalog, url, worker=False) as ledger:
        return kept_part({run: ledger.report(run).model_dump(mode="json") for run in REPORTS}, REPORTS)


def test_the_ledger_file_gives_the_reports_and_the_export_that_it_gave_then(app):
    assert reports(app, URL) == REPORTS
    lines = [list(map(json.loads, text.splitlines())) for text in (cli("export", "--url", URL).stdout, events_text())]
    assert kept_part(*lines) == lines[1]
    cli("rebuild", "--url", URL)
    assert reports(app, URL) == REPORTS


def events_text():
    return (STORED / "events.jsonl").read_text()


def test_the_exported_events_give_the_same_reports(app, sqlite_url):
    cli("import", "v2/events.jsonl", "--url", sqlite_url)
    assert reports(app, sqlite_url) == REPORTS


def test_the_same_events_give_the_same_reports_on_kafka(app, kafka):
    kafka.create_topics(partitions=1)
    for line in events_text().splitlines():
        kafka.publish(kafka.topics.events, json.loads(line)["subject"], line)
    assert reports(app, kafka.url) == REPORTS


def test_its_unfinished_rollback_is_finished_and_a_run_takes_its_child_back_with_it(app):
    with Ledger(app.catalog, URL) as ledger:
        ledger.rollback("rewound")
        assert [ledger.wait(run, PATIENCE).status for run in ("unfinished", "rewound", "child")] == ["rolled_back"] * 3
    assert set(app.seats.values()) == {None}


def test_its_file_and_its_workspace_are_restored(app, sqlite_url, monkeypatch):
    here, site = Path.cwd().resolve(), Site(Path("v2/ledger.db-site"))
    Path("moved.jsonl").write_text(events_text().replace(RECORDED_IN, str(here)))
    directory_for(site, Path(RECORDED_IN, "project")).rename(directory_for(site, here / "project"))
    (here / "project").mkdir()
    (settings := here / "settings.txt").write_text("new\n")
    settings.chmod(0o644)
    monkeypatch.setenv("ROLLBACK_LEDGER_SITE", str(site.directory))
    cli("import", "moved.jsonl", "--url", sqlite_url)
    with Ledger(app.catalog, sqlite_url) as ledger:
        ledger.rollback("completed")
        assert outcome(ledger, "completed") == ["reversed"] * 2
    assert (settings.read_text(), Path("project/notes.txt").read_text()) == ("old\n", "a day of work\n")


def test_its_runs_are_found_by_label(app):
    with Ledger(app.catalog, URL, worker=False) as ledger:
        assert [run.run_id for run in ledger.runs(labels={"version": "7"})] == ["resolved", "open-case"]


def test_its_subscription_resumes_where_it_was():
    with Subscription("tickets", URL) as changes:
        assert changes.receive(PATIENCE).case.id == "resolved:3"


def test_a_coding_agents_turns_are_read():
    assert [(turn.run_id, turn.savepoint) for turn in Journal(Path("v2/hooks")).turns()] == [("rewound", "booked")]


def test_its_lock_file_still_matches():
    catalog = f"{recorded_app_2.__name__}:actions"
    assert "LOOSENED" not in cli("catalog", "check", catalog, "--file", STORED / "recorded.lock.json", cwd=ROOT).stdout
