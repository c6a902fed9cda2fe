import json

from typer.testing import CliRunner

from rollback_ledger.cli.app import app
from tests.support.helpdesk import failing, outcome
from tests.support.queue import STUCK, open_desk
from tests.support.tools import cli
from tests.support.waiting import until


def cases(url, *arguments, answer=None, expect=0):
    result = CliRunner().invoke(app, ["cases", *arguments, "--url", url], input=answer, catch_exceptions=False)
    assert result.exit_code == expect, result.output
    return result


def open_ids(url, *filters):
    return [case["id"] for case in json.loads(cases(url, "list", "--json", *filters).stdout)]


def test_filters_are_previewed_confirmed_and_reported(url):
    with open_desk(url) as desk:
        for run_id, version in {"a": "7", "b": "7", "c": "8"}.items():
            with failing(desk.ledger, run_id, labels={"version": version}):
                desk.app.ship_laptop(f"Straße {run_id}")
            outcome(desk.ledger, run_id)
    assert open_ids(url, "--search", "STRASSE B") == ["b:1"]
    assert open_ids(url, "--until", "1h") == []
    waive = ["waive", "--label", "version=7", "--since", "2h", "--reason", "Test parcels"]
    preview = cases(url, *waive, "--dry-run")
    assert "This would waive 2 cases." in preview.stdout
    assert "Read since '2h' as " in preview.stderr
    assert "Waive 2 cases?" in cases(url, *waive, answer="n\n", expect=1).stdout
    assert open_ids(url) == ["a:1", "b:1", "c:1"]
    assert "Waived 2 of 2 cases." in cases(url, *waive, answer="y\n").stdout
    assert open_ids(url) == ["c:1"]

    reopened = json.loads(cases(url, "reopen", "--run", "a", "--note", "A real one", "--yes", "--json").stdout)
    assert [(each["id"], each["result"]) for each in reopened] == [("a:1", "done")]
    claimed = cases(url, "claim", "a:1", "b:1", "c:1", "d:1", expect=1).stdout
    assert "Claimed 2 of 4 cases. Not done: 1 already closed, 1 unknown." in claimed


def test_a_case_that_opens_while_the_question_is_asked_is_not_touched(sqlite_url, monkeypatch):
    with open_desk(sqlite_url) as desk:
        desk.shipped("shown")
        monkeypatch.setattr("typer.confirm", lambda *_, **__: desk.shipped("later"))
        cases(sqlite_url, "resolve", "--status", "open", "--note", "Intercepted")
    assert open_ids(sqlite_url) == ["later:1"]


def test_what_would_take_more_than_was_meant_is_refused(sqlite_url):
    with open_desk(sqlite_url) as desk:
        desk.shipped("a")
    for arguments, cause in [
        (["--reason", "Cheap"], "either the ids of cases or filters"),
        (["--reason", "conflict", "--app", "helpdesk"], "Use --case-reason conflict"),
        (["--reason", "Cheap", "--search", ""], "search"),
    ]:
        assert cause in cli("cases", "waive", *arguments, "--yes", "--url", sqlite_url, expect=2).stderr
    assert open_ids(sqlite_url) == ["a:1"]


def test_compensated_while_the_probe_reads_applied_is_warned_of_and_stays_visible(sqlite_url):
    with open_desk(sqlite_url, **STUCK) as desk:
        alone, fixed, left = map(desk.stuck, ["alone", "fixed", "left"])
        desk.app.policies.discard("fixed")
        assert "the change is still there" in cases(sqlite_url, "resolve", alone, "--note", "Done").stderr
        assert "the change is still there" in cases(sqlite_url, "resolve", fixed, left, "--note", "Done").stderr
        until(lambda: "still there" not in cases(sqlite_url, "show", fixed).stdout)
    assert "Warning: the latest read shows" in cases(sqlite_url, "show", left).stdout
    assert cases(sqlite_url, "list", "--status", "closed").stdout.count("but still applied") == 2


def test_a_retry_reads_as_under_way_and_then_as_a_success(sqlite_url):
    with open_desk(sqlite_url, **STUCK) as desk:
        case_id = desk.stuck("hire")
    cases(sqlite_url, "retry", case_id, "--note", "Unlocked it")
    assert cases(sqlite_url, "show", case_id).stdout.startswith("Case hire:1 is being retried.\n")
    with open_desk(sqlite_url, settle=0) as desk:
        assert outcome(desk.ledger, "hire") == ["reversed"]
    shown = cases(sqlite_url, "show", case_id).stdout
    assert shown.startswith("Case hire:1 is reversed after a retry.\nThe retry succeeded")
    assert "Unlocked it" in shown
    assert "reversed after a retry" in cases(sqlite_url, "list", "--status", "closed").stdout
