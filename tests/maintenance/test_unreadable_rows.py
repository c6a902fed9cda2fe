"""A ledger that holds an unreadable event sets it aside, and goes on."""

import json
import sqlite3
from base64 import b64decode
from contextlib import closing
from operator import itemgetter
from pathlib import Path

import httpx
import pytest

from rollback_ledger import Ledger, Subscription
from rollback_ledger.casework import Casework
from rollback_ledger.cli.common import connect, print_json
from rollback_ledger.history.exporting import export_lines
from rollback_ledger.history.importing import import_history
from rollback_ledger.history.staging import stage
from rollback_ledger.server import serving
from rollback_schemas.events import RollbackRequested
from rollback_schemas.limits import MAX_EVENT_BYTES
from rollback_schemas.packing import with_its_envelope
from tests.support.damage import DAMAGE, with_field
from tests.support.helpdesk import Helpdesk, failing, outcome
from tests.support.metrics import Scrape
from tests.support.tools import cli
from tests.support.waiting import PATIENCE, until


@pytest.fixture
def desk(sqlite_url):
    """With a run that was rolled back, and one that completed."""
    desk = Helpdesk(settle=0)
    with Ledger(desk.catalog, sqlite_url) as ledger:
        with failing(ledger, "undone"):
            desk.write_audit("undone")
            desk.assign_policy("LT-1")
        assert outcome(ledger, "undone") == ["reversed"] * 2
        with ledger.run("done"):
            desk.write_audit("done")
    desk.undone.clear()
    return desk


def spoil(run_id, kind, damage, *, unnoticed=False):
    """Damage the run's first event of that type. `unnoticed` is as a disk would do it, past the ledger's trigger."""
    with closing(sqlite3.connect("ledger.db", isolation_level=None)) as connection:
        query = "SELECT position, CAST(body AS BLOB) FROM events WHERE run_id = ? AND body ->> 'type' = ?"
        position, body = connection.execute(query, (run_id, f"rollback.{kind}")).fetchone()
        if unnoticed:
            connection.execute("DROP TRIGGER note_edits")
        connection.execute("UPDATE events SET body = CAST(? AS TEXT) WHERE position = ?", (damage(body), position))
    return damage(body)


def everything(url):
    with connect(url) as client:
        runs = [row[1:] for row in client.log.queries.runs()]
        return runs, [client.report(run[0]) for run in runs], client.open_cases()


def export(url):
    with connect(url) as client:
        Path("all.jsonl").write_bytes(b"".join(export_lines(client.log.queries)))
    return [json.loads(line) for line in Path("all.jsonl").read_bytes().splitlines()]


def import_into(url):
    with Path("all.jsonl").open("rb") as file, stage(file, "all") as staged, connect(url, create=True) as client:
        return import_history(staged, client.log)


def contents(exported):
    return [b64decode(event["data"]["content"]) for event in exported if event["type"] == "rollback.event.unreadable"]


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
@pytest.mark.parametrize("kind", ["run.started", "step.started", "verdict"])
def test_the_run_gets_a_case_and_survives_a_rebuild_an_export_and_an_import(desk, sqlite_url, kind, damage, caplog):
    body = spoil("undone", kind, damage)
    before = runs, (done, undone), cases = everything(sqlite_url)
    assert "Set aside as unreadable" in caplog.text and "Set aside as unreadable" in undone.summary
    assert [run[2] for run in runs] == [done.status, undone.status] != ["completed", "rolled_back"]
    assert [step.status for step in undone.steps[:2]] == ["reversed", "reversing" if kind == "verdict" else "reversed"]
    assert [(case.id, case.reason) for case in cases] == [("undone:0", "unreadable")]
    with connect(sqlite_url) as client:
        client.log.rebuild()
    assert everything(sqlite_url) == before
    assert contents(exported := export(sqlite_url)) == [body]
    assert import_into(sqlite_url).events == 0
    assert import_into("sqlite:///new.db").events == len(exported)
    assert everything("sqlite:///new.db") == before
    assert sorted(export("sqlite:///new.db"), key=itemgetter("subject")) == sorted(exported, key=itemgetter("subject"))


def test_the_largest_row_reaches_either_log_whole(desk, sqlite_url, direct_url):
    body = spoil("done", "step.finished", with_field(b'"%b"' % (b"\xff" * MAX_EVENT_BYTES)))
    export(sqlite_url)
    import_into(direct_url)
    assert contents(export(direct_url)) == [body]
    assert [case.id for case in everything(direct_url)[2]] == ["done:0"]


def test_a_row_past_the_limits_that_can_be_read_is_whole_and_its_export_can_be_imported(desk, sqlite_url):
    body = spoil("done", "step.finished", with_field(b"[" * 100 + b"]" * 100))
    with Ledger(desk.catalog, sqlite_url) as ledger:
        ledger.rollback("done")
        assert outcome(ledger, "done") == ["reversed"]
    assert contents(export(sqlite_url)) == [with_its_envelope("done", body)]
    assert import_into(sqlite_url).events == 0
    import_into("sqlite:///new.db")
    assert [step.status for step in everything("sqlite:///new.db")[1][0].steps] == ["reversed", "needs_human"]


def test_other_runs_go_on_and_a_person_closes_the_cases(desk, sqlite_url):
    spoil("done", "step.finished", DAMAGE["deep"])
    with Ledger(desk.catalog, sqlite_url) as ledger, connect(sqlite_url) as client:
        with failing(ledger, "other"):
            desk.assign_policy("LT-2")
        assert outcome(ledger, "other") == ["reversed"]
        with Subscription("tickets", sqlite_url) as changes:
            delivery = changes.receive(PATIENCE)
        assert (delivery.change, delivery.case.id) == ("opened", "done:0")
        Casework(client, "ana").waive("done:0", "The line is there.")
        assert ledger.report("done").status == "completed"


@pytest.mark.parametrize("reader", ["report", "writer", "export"])
def test_damage_that_nothing_announced_is_listed_once_it_has_been_met(desk, sqlite_url, reader):
    spoil("undone", "step.finished", DAMAGE["not UTF-8"], unnoticed=True)
    with connect(sqlite_url) as client:
        if reader == "report":
            assert client.report("undone").status == "needs_human"
        elif reader == "writer":
            client.log.append(client.author.event("undone", RollbackRequested(by="ana"))).result()
        else:
            list(export_lines(client.log.queries))
    with connect(sqlite_url) as client:
        assert client.log.queries.status("undone") == "needs_human"
        assert [case.id for case in client.open_cases()] == ["undone:0"]


def test_an_unreadable_row_at_the_end_is_found_on_opening(desk, sqlite_url):
    with closing(sqlite3.connect("ledger.db", isolation_level=None)) as connection:
        connection.execute("INSERT INTO events SELECT NULL, 'undone', max(arrived_at), '{' FROM events")
    with connect(sqlite_url) as client:
        assert [case.id for case in client.open_cases()] == ["undone:0"]


@pytest.mark.parametrize("levels", range(195, 201))
def test_cases_and_commands_can_hold_whatever_their_events_do(desk, sqlite_url, levels):
    """Around the depth at which an event can just be read, and what embeds its result could not."""
    with Ledger(desk.catalog, sqlite_url) as ledger, ledger.run("deep"):
        desk.write_audit("line")
        desk.ship_laptop("1 Main St")
    with closing(sqlite3.connect("ledger.db", isolation_level=None)) as connection:
        edit = "UPDATE events SET body = replace(body, ?1, ?2 || ?1) WHERE run_id = 'deep' AND instr(body, ?1)"
        assert connection.execute(edit, ('"outcome"', f'"result":{"[" * levels}{"]" * levels},')).rowcount == 2
    with Ledger(desk.catalog, sqlite_url) as ledger, Subscription("tickets", sqlite_url) as changes:
        ledger.rollback("deep")
        assert outcome(ledger, "deep")[1] == "needs_human/irreversible"
        print_json([ledger.report("deep"), changes.receive(PATIENCE).case])
    with connect(sqlite_url) as client, serving(client.log, port=0) as address:
        for page in ("/", "/run?id=deep", "/api/v1/runs/deep", "/api/v1/cases"):
            assert httpx.get(address + page, follow_redirects=True, trust_env=False).status_code == 200
    export(sqlite_url)
    assert import_into("sqlite:///new.db").runs == 3


def test_the_commands_say_so(desk, sqlite_url):
    spoil("undone", "step.started", DAMAGE["huge integer"])
    for command in (["show", "undone"], ["rebuild"], ["export", "all.jsonl"], ["cases", "show", "undone:0"]):
        done = cli(*command, "--url", sqlite_url)
        assert done.returncode == 0 and "rollback.step.started of step 1, at row 2" in done.stdout + done.stderr
    assert cli("cases", "waive", "undone:0", "--reason", "Seen.", "--url", sqlite_url).returncode == 0
    assert everything(sqlite_url)[1][1].status == "resolved"


def test_so_does_a_server_that_was_already_running(desk, sqlite_url):
    with (
        connect(sqlite_url, decides=True) as client,
        serving(client.log, port=0) as address,
        httpx.Client(base_url=address, timeout=PATIENCE, follow_redirects=True, trust_env=False) as http,
    ):
        assert http.get("/api/v1/runs/undone").json()["status"] == "rolled_back"
        spoil("undone", "run.started", DAMAGE["junk"])
        until(lambda: http.get("/api/v1/runs/undone").json()["status"] == "needs_human")
        assert "Set aside as unreadable" in http.get("/run?id=undone").text
        for page in ("/", "/case?id=undone:0", "/runs", "/overview", "/audit", "/api/v1/runs/undone/comparison"):
            assert http.get(page).status_code == 200
        until(lambda: Scrape(http.get("/metrics").content).total("open_cases", reason="unreadable") == 1)
        assert http.post("/api/v1/cases/undone:0/waive", json={"reason": "Seen."}).json()["outcome"] == "waived"
