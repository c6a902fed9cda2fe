"""The `runs`, `show`, `rollback` and `worker` commands, and what bad input does to them and to a Ledger."""

import json
import os
import resource
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from rollback_ledger import Catalog, InvalidInput, Ledger, LedgerUnavailable, UnknownRun
from tests.processes import crashing_app
from tests.support.helpdesk import failing, outcome
from tests.support.notes import Notes
from tests.support.tools import COMMAND, ROOT, cli


def test_an_operator_previews_and_rolls_back_a_completed_run(url, spawn):
    with Ledger(crashing_app.actions, url, worker=False) as ledger, ledger.run("job"):
        crashing_app.write("file")
        crashing_app.ship("parcel")
    preview = json.loads(cli("rollback", "job", "--dry-run", "--json", "--url", url).stdout)
    assert [step["plan"] for step in preview["steps"]] == ["case", "undo"]
    assert [(run["run_id"], run["status"]) for run in json.loads(cli("runs", "--json", "--url", url).stdout)] == [
        ("job", "completed")
    ]
    assert "needs a worker" in cli("rollback", "job", "--wait", "--timeout", "0.1", "--url", url, expect=4).stderr
    spawn(*COMMAND, "worker", f"{crashing_app.__file__}:actions", "--url", url)
    assert "1. write: reversed." in cli("rollback", "job", "--wait", "--url", url, expect=3).stdout
    shown = json.loads(cli("show", "job", "--json", "--url", url).stdout)
    assert [fact["kind"] for fact in shown["steps"][0]["evidence"]] == ["undo", "verdict"]
    assert not Path("file").exists()


def test_an_operator_takes_a_completed_run_back_to_a_savepoint_and_then_further(url):
    def go_back(to, *options, expect=0):
        return cli("rollback", "job", "--to", to, "--url", url, *options, expect=expect)

    app = Notes()
    with Ledger(app.catalog, url) as ledger:
        with ledger.run("job") as run:
            app.write("kept")
            run.savepoint("early")
            app.announce("sent")
            run.savepoint("late")
            with ledger.run("helper", parent=run.handle):
                app.write("child")
        rows = go_back("early", "--dry-run").stdout.splitlines()[2:]
        assert [row.split()[:3] for row in rows] == [["helper", "1", "write"], ["job", "2", "announce"]]
        part = json.loads(go_back("late", "--wait", "--json").stdout)
        assert (part["status"], part["steps"], app.undone) == ("rolled_back", [], ["child"])
        assert "2. announce: needs a person" in go_back("early", "--wait", expect=3).stdout
        assert "the savepoint 'late' is gone" in go_back("late", expect=1).stderr
    assert app.notes == ["kept", "sent"]


def test_only_a_part_that_is_rolled_back_exits_with_0(sqlite_url):
    def run_command(*arguments, expect=0):
        return cli(*arguments, "--url", sqlite_url, expect=expect)

    app, other = Notes(), Notes("facilities")
    with Ledger(app.catalog, sqlite_url) as ledger, ledger.run("job") as run:
        run.savepoint("here")
        app.announce("sent")
        with Ledger(other.catalog, sqlite_url, worker=False) as theirs, theirs.run("desk", parent=run.handle):
            other.write("desk")
    go_back = ("rollback", "job", "--to", "here", "--wait")
    assert "savepoint name" in run_command("rollback", "job", "--to", "", expect=2).stderr
    assert "needs a worker for facilities:" in run_command(*go_back, "--timeout", "0.1", expect=4).stderr
    with Ledger(other.catalog, sqlite_url):
        run_command(*go_back, expect=3)
        case = run_command("cases", "show", "job:1").stdout
        assert ("Rewind:" in case, "failed" in case) == (True, False)
        run_command("cases", "waive", "job:1", "--reason", "It does no harm.")
        assert "a person has closed every case" in run_command(*go_back, expect=3).stdout
    assert "Child of facilities: Run desk was rolled back" in run_command("show", "job").stdout


def test_untrusted_text_cannot_steer_the_terminal(sqlite_url):
    with Ledger(Catalog("app"), sqlite_url) as ledger, pytest.raises(ValueError), ledger.run("[red]job"):
        raise ValueError("\x1b[2J\n1. ship: reversed.")
    shown = cli("show", "[red]job", "--url", sqlite_url).stdout
    assert "\x1b" not in shown
    assert "\n1. ship" not in shown
    assert "[red]job" in cli("runs", "--url", sqlite_url).stdout


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["runs"], 1, "There is no ledger at"),
        (["runs", "--url", "ledger.db"], 2, "is not a ledger URL"),
        (["worker", "nowhere:actions"], 2, "Cannot import nowhere"),
        (["worker", "json"], 2, "MODULE:CATALOG"),
        (["worker", "json:actions"], 2, "no Catalog named 'actions'"),
    ],
)
def test_a_wrong_command_line_names_the_cause_and_creates_nothing(arguments, code, message):
    assert message in cli(*arguments, expect=code).stderr
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    "url", ["", "postgres://user:hunter2@db/x", "sqlite://ledger.db", "sqlite:///:memory:", "kafka://"]
)
def test_a_wrong_url_is_refused_without_its_password(url):
    with pytest.raises(InvalidInput) as caught:
        Ledger(Catalog("app"), url)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("run_id", ["", " job", "a\nb", "x" * 201, 42])
def test_a_wrong_run_id_is_refused(sqlite_url, run_id):
    with Ledger(Catalog("app"), sqlite_url) as ledger, pytest.raises(InvalidInput, match="run id"):
        ledger.run(run_id)


def test_an_unknown_run_is_named_and_is_not_created_by_asking(url):
    with Ledger(Catalog("app"), url) as ledger:
        for ask in (ledger.report, ledger.rollback, ledger.wait):
            with pytest.raises(UnknownRun, match="no run 'typo'"):
                ask("typo")
        with ledger.run("typo"):
            pass


def sql(*statements):
    with closing(sqlite3.connect("ledger.db", isolation_level=None)) as connection:
        for statement in statements:
            connection.execute(statement)


def newer_ledger():
    with Ledger(Catalog("app"), "sqlite:///ledger.db"):
        pass
    sql("PRAGMA user_version = 99")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Path("ledger.db").write_text("shopping list\n" * 100), "not a ledger"),
        (lambda: sql("CREATE TABLE customers (name)"), "not a ledger"),
        (newer_ledger, "format 99, which is newer"),
    ],
)
def test_a_file_that_cannot_be_used_is_left_as_it_is(sqlite_url, make, message):
    make()
    before = Path("ledger.db").read_bytes()
    with pytest.raises(LedgerUnavailable, match=message), Ledger(Catalog("app"), sqlite_url):
        pass
    assert message in cli("runs", "--url", sqlite_url, expect=1).stderr
    assert Path("ledger.db").read_bytes() == before


def in_child(function):
    """For a limit that cannot be lifted again. Returns what the function printed."""
    code = f"from {__name__} import *; {function.__name__}()"
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout


def fill_the_disk():
    catalog, calls = Catalog("app"), []
    act = catalog.file_state(undo=lambda step: None, name="act")(lambda text: calls.append(text))
    with Ledger(catalog, "sqlite:///ledger.db") as ledger:
        with failing(ledger, "job"):
            act("fits")
            # The kernel refuses to let files grow, as on a full disk.
            resource.setrlimit(resource.RLIMIT_FSIZE, (Path("ledger.db-wal").stat().st_size, resource.RLIM_INFINITY))
            with pytest.raises(LedgerUnavailable) as caught:
                act("does not fit")
            resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
        print(calls, outcome(ledger, "job"), caught.value)


def test_on_a_full_disk_the_action_does_not_run_and_nothing_is_lost():
    printed = in_child(fill_the_disk)
    assert printed.startswith("['fits'] ['reversed'] act was not run")
    assert "free some space" in printed


def open_read_only():
    with Ledger(Catalog("app"), "sqlite:///ledger.db"):
        pass
    Path("ledger.db").chmod(0o444)
    if os.geteuid() == 0:  # Root may write to anything.
        os.chroot(".")
        Path("/").chmod(0o777)
        os.setuid(65534)
    with (
        pytest.raises(LedgerUnavailable) as caught,
        Ledger(Catalog("app"), "sqlite:///ledger.db") as ledger,
        ledger.run(),
    ):
        pytest.fail("the run started")
    print(caught.value)


def test_a_read_only_ledger_starts_no_run():
    assert "read-only. Make both writable" in in_child(open_read_only)


def test_an_agent_on_sqlite_loads_neither_kafka_nor_the_server():
    code = """
import sys
from rollback_ledger import Catalog, Ledger
with Ledger(Catalog("app")) as ledger, ledger.run():
    print(sorted({"faust", "kafka", "fastapi", "typer", "prometheus_client"} & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
    assert Path(".rollback-ledger/ledger.db").stat().st_mode & 0o777 == 0o600
