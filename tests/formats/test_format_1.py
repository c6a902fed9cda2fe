"""What format 1 wrote must open whole, for good. Never regenerate these files: add a folder for a new format."""

import json
import shutil
from pathlib import Path

import pytest

from rollback_ledger import Ledger, Subscription
from tests.formats import recorded_app
from tests.support.helpdesk import outcome
from tests.support.tools import ROOT, cli
from tests.support.waiting import PATIENCE

STORED = Path(__file__).with_name("v1")
REPORTS = json.loads((STORED / "reports.json").read_text())
URL = "sqlite:///v1/ledger.db"


@pytest.fixture(autouse=True)
def copy(isolated, monkeypatch):
    shutil.copytree(STORED, "v1")
    monkeypatch.setattr(recorded_app, "managed", {"LT-4", "LT-5"})


def kept_part(new, old):
    """`new`, without the fields that later versions have added."""
    if isinstance(old, dict):
        return {key: kept_part(new[key], value) for key, value in old.items()}
    return [kept_part(*pair) for pair in zip(new, old, strict=True)] if isinstance(old, list) else new


def reports(url):
    with Ledger(recorded_app.actions, url, worker=False) as ledger:
        return kept_part({run: ledger.report(run).model_dump(mode="json") for run in REPORTS}, REPORTS)


def test_the_ledger_file_gives_the_reports_that_it_gave_then():
    assert reports(URL) == REPORTS
    assert cli("export", "--url", URL).stdout == (STORED / "events.jsonl").read_text()
    cli("rebuild", "--url", URL)
    assert reports(URL) == REPORTS


def test_the_exported_events_give_the_same_reports(sqlite_url):
    cli("import", "v1/events.jsonl", "--url", sqlite_url)
    assert reports(sqlite_url) == REPORTS


def test_the_same_events_give_the_same_reports_on_kafka(kafka):
    kafka.create_topics(partitions=1)
    for line in (STORED / "events.jsonl").read_text().splitlines():
        kafka.publish(kafka.topics.events, json.loads(line)["subject"], line)
    assert reports(kafka.url) == REPORTS


def test_its_unfinished_rollback_is_finished():
    with Ledger(recorded_app.actions, URL) as ledger:
        assert (outcome(ledger, "unfinished"), recorded_app.managed) == (["reversed"], {"LT-4"})


def test_its_file_snapshot_is_restored(sqlite_url, tmp_path, monkeypatch):
    events = Path("v1/events.jsonl")
    events.write_text(events.read_text().replace("/srv/helpdesk", str(tmp_path.resolve())))
    settings = Path("settings.txt")
    settings.write_text("new\n")
    settings.chmod(0o644)
    monkeypatch.setenv("ROLLBACK_LEDGER_SITE", "v1/ledger.db-site")
    cli("import", events, "--url", sqlite_url)
    with Ledger(recorded_app.actions, sqlite_url) as ledger:
        ledger.rollback("completed")
        assert (outcome(ledger, "completed"), settings.read_text()) == (["reversed"] * 2, "old\n")


def test_its_subscription_resumes_where_it_was():
    with Subscription("tickets", URL) as changes:
        assert changes.receive(PATIENCE).case.id == "resolved:3"


def test_its_lock_file_still_matches():
    checked = cli(
        "catalog", "check", f"{recorded_app.__name__}:actions", "--file", STORED / "recorded.lock.json", cwd=ROOT
    )
    assert "LOOSENED" not in checked.stdout
