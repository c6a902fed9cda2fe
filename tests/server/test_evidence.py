"""What people are shown of a case's values and of a wait: in the report, the commands, the API and the console."""

import csv
import io
import json
import shlex
from pathlib import Path

import pytest
from pydantic import SecretStr
from typer.testing import CliRunner

from rollback_ledger import Catalog, Ledger
from rollback_ledger.cli.app import app
from rollback_ledger.connectors.files import FileActions
from tests.server.test_pages import words
from tests.support.helpdesk import failing, outcome
from tests.support.http import HttpRun, ok, sign_in
from tests.support.scenes import conflict, never_seen, outage
from tests.support.waiting import until

SECRET = "hunter2-correct-horse"


def command(url, *arguments):
    return CliRunner().invoke(app, [*arguments, "--url", url], catch_exceptions=False).stdout


def test_a_conflict_shows_its_values_everywhere(either_server):
    server, url = either_server, either_server.url
    case_id = conflict(url)
    values = ok(server.viewer.get(f"/cases/{case_id}"))["values"]
    assert [values[name]["etag"] for name in ("before", "after", "read")] == [1, 2, 3]
    assert values["differences"] == [
        {"path": "people.owner", "before": '"ana"', "after": '"ana"', "read": '"ben"'},
        {"path": "priority", "before": '"low"', "after": '"high"', "read": '"high"'},
    ]
    assert ok(server.viewer.get("/runs/edit"))["steps"][0]["values"] == values
    assert ok(server.viewer.get("/cases"))["items"][0]["values"] == values
    assert json.loads(command(url, "show", "edit", "--json"))["steps"][0]["values"] == values
    assert json.loads(command(url, "cases", "show", case_id, "--json"))["values"] == values

    line = 'people.owner: before "ana", after "ana", read "ben"'
    assert line in command(url, "show", "edit")
    assert line in next(csv.DictReader(io.StringIO(command(url, "cases", "list", "--csv"))))["differences"]
    shown = " ".join(command(url, "cases", "show", case_id).split())
    assert 'At people.owner: before "ana" after "ana" last read "ben"' in shown
    sign_in(server.browser, "viewer")
    for page in ("/", f"/case?id={case_id}", "/run?id=edit"):
        assert 'people.owner "ana" "ana" "ben" priority "low" "high" "high"' in words(server.browser.get(page))


def test_a_files_values_are_words_in_text_and_stay_as_recorded_in_json(server):
    catalog, path = Catalog("desk"), Path("motd")
    files = FileActions(catalog)
    with Ledger(catalog, server.url) as ledger:
        with failing(ledger, "r"):
            files.write(path, "new", mode=0o644)
            path.chmod(0o600)
        assert outcome(ledger, "r") == ["needs_human/conflict"]
    run, case = (" ".join(command(server.url, *line.split()).split()) for line in ("show r", "cases show r:1"))
    assert "permissions: before (absent), after rw-r--r--, read rw-------" in run
    assert "Permissions: before (absent) after rw-r--r-- last read rw-------" in case
    assert "mode" not in run + case and "sha256" not in run + case
    timeline = [entry["text"] for entry in ok(server.viewer.get("/runs/r/timeline"))]
    assert timeline[1] == "files.write started (file state); beforehand: the change is not there"
    assert timeline[-2].startswith("Read: someone else's change;")
    recorded = ok(server.viewer.get("/cases/r:1"))["values"]["differences"][0]
    assert recorded == {"path": "0.mode", "before": "0", "after": "420", "read": "384"}


def test_what_was_read_stays_text(server):
    case_id = conflict(server.url, owner={"<img src=x>\x1b[2J\n": "[bold]\u202e\x9b<img src=x>"})
    sign_in(server.browser, "viewer")
    pages = [server.browser.get(page).text for page in ("/", f"/case?id={case_id}", "/run?id=edit")]
    outputs = [command(server.url, "show", "edit"), command(server.url, "cases", "show", case_id)]
    assert not any("<img src=x" in page for page in pages)
    for text in (*pages, *outputs):
        assert "[bold]" in text and not set(text) & set("\x1b\u202e\x9b")


@pytest.mark.parametrize("hidden_by", ["redact", "type"])
@pytest.mark.parametrize("settle", [0, 0.2])
def test_a_secret_that_turns_up_in_a_later_read_is_nowhere(server, tmp_path, caplog, hidden_by, settle):
    account, catalog = {"state": "locked"}, Catalog("desk")
    options = {"snapshot": lambda step: dict(account), "restore": lambda step: None, "settle": settle}

    @catalog.stateful_external(**options, redact=["password"])
    def unlock(password: str) -> None:
        account["state"] = "open"

    @catalog.stateful_external(**options)
    def unlock_typed(password: SecretStr) -> None:
        account["state"] = "open"

    with Ledger(catalog, server.url) as ledger:
        with failing(ledger, "r"):
            unlock(SECRET) if hidden_by == "redact" else unlock_typed(SecretStr(SECRET))
            account.update({"state": "reset", "note": f"The password is {SECRET}.", SECRET: [SECRET]})
        assert outcome(ledger, "r") == ["needs_human/conflict"]
        ok(server.dana.post("/steps/r:1/check"), 202)
        until(lambda: not ok(server.viewer.get("/runs/r/comparison"))[0]["checking"])
        report = ledger.report("r")
    assert report.steps[0].values.read["state"] == "**********"

    sign_in(server.browser, "dana")
    routes = ("/cases", "/cases/r:1", "/runs/r", "/runs/r/timeline", "/runs/r/comparison")
    commands = ("show r", "show r --json", "cases show r:1", "cases show r:1 --json", "cases list --csv")
    shown = [
        report.model_dump_json(),
        caplog.text,
        *(json.dumps(ok(server.viewer.get(route))) for route in routes),
        *(words(server.browser.get(page)) for page in ("/", "/case?id=r:1", "/run?id=r")),
        *(command(server.url, *line.split()) for line in commands),
    ]
    assert [text for text in shown if SECRET in text] == []
    files = [path for path in Path(tmp_path).rglob("*") if path.is_file()]
    assert tmp_path / "ledger.db" in files
    assert [path for path in files if SECRET.encode() in path.read_bytes()] == []


def test_a_change_that_never_showed_says_so_and_the_printed_command_closes_it(server):
    case_id = never_seen(server.url, "it's mine")
    sign_in(server.browser, "dana")
    page = words(server.browser.get("/"))
    assert "If the change from add_member is not there, waive the case." in page
    assert "Probe the change is not there never seen the change is not there" in page
    assert "so this one proves nothing" in page and "A retry can confirm" not in page

    assert 'before "the change is not there", after (unknown)' in command(server.url, "show", "it's mine")
    shown = command(server.url, "cases", "show", case_id)
    assert "Either the action changed nothing" in shown
    [closing] = [shlex.split(line) for line in shown.splitlines() if "rollback-ledger cases waive" in line]
    assert "closed as waived" in command(server.url, *closing[1:])
    assert ok(server.viewer.get("/runs"))["items"][0]["status"] == "resolved"


def test_a_held_action_shows_until_its_outage_ends(server):
    sign_in(server.browser, "viewer")
    reason = "The undos of assign_policy are failing, so it is held until one works. ConnectionError: 503 <b>down</b>"
    with outage(server.url) as scene:
        until(lambda: reason in words(server.browser.get("/overview")))
        until(lambda: f"Its undo waits {reason}" in words(server.browser.get(f"/run?id={scene.held_run()}")))
        run_id = scene.held_run()
        scene.end()
    assert "Held through an outage" not in words(server.browser.get("/overview"))
    page = words(server.browser.get(f"/run?id={run_id}"))
    assert "Its undo waits" not in page and f"The undo is held: {reason}" in page


def test_an_undo_that_waits_for_its_turn_names_the_step_ahead(server):
    catalog = Catalog("helpdesk")
    catalog.stateful_external(name="assign", reverse=lambda step: None, probe=lambda step: 1 / 0)(lambda: None)
    older = HttpRun(server.agent, "older").step("assign", "stateful_external", resource="device/1", turn=1)
    HttpRun(server.agent, "newer").step("assign", "stateful_external", resource="device/1", turn=2).fail()
    older.fail()
    sign_in(server.browser, "viewer")
    with Ledger(catalog, server.url, drain=0):
        until(lambda: "Its undo waits Step newer:1 is newer" in words(server.browser.get("/run?id=older")))
    assert "The undo waits for its turn: Step newer:1" in command(server.url, "show", "older")
