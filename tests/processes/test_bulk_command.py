"""`rollback` with a filter, and `bulk`, as real processes."""

import json
import shlex
import subprocess
from datetime import datetime, timedelta

import pytest

from rollback_ledger import Ledger
from rollback_ledger.cli.common import connect
from rollback_schemas.bulk import Bulks
from rollback_schemas.events.bulk import RUNS_PER_LIST
from tests.support.releases import BAD, GOOD, Quotas, request, settled
from tests.support.tools import COMMAND, cli
from tests.support.waiting import until

FILTER = ("--label", "version=7", "--since", "2h")


def test_a_bad_release_is_previewed_and_then_just_those_runs_are_rolled_back(url):
    app = Quotas()
    with Ledger(app.catalog, url) as ledger:
        app.run(ledger, "good", GOOD, red=1)
        app.run(ledger, "bad-1", red=2)
        with ledger.run("bad-2", labels=BAD):
            app.set_quota("red", 3)
            app.announce("red")
        preview = cli("rollback", "--url", url, *FILTER, "--dry-run", "--reason", "it's bad").stdout
        assert "To roll back, 2 runs: bad-2, bad-1." in preview
        assert next(line for line in preview.splitlines() if line.startswith("all steps")).split()[2:] == list("2100")
        assert app.values == {"red": 3}

        command = shlex.split(preview.splitlines()[-1])[1:]
        pinned = datetime.fromisoformat(command[command.index("--until") + 1])
        assert pinned - max(run.started_at for run in ledger.runs()) == timedelta(microseconds=2)

        app.run(ledger, "after-the-preview", blue=1)
        bulk = json.loads(cli(*command, "--wait", "--json", expect=3).stdout)
        assert (bulk["runs"], bulk["rolled_back"], bulk["needs_human"], bulk["reason"]) == (2, 1, 1, "it's bad")
        assert app.values == {"red": 1, "blue": 1}
        assert [case.id for case in ledger.cases(search=bulk["id"])] == ["bad-2:2"]


def test_nothing_is_rolled_back_without_a_filter_a_yes_or_the_same_runs(sqlite_url):
    app = Quotas()
    with Ledger(app.catalog, sqlite_url) as ledger:
        app.run(ledger, "bad", red=1)
        for arguments, typed, code, message in [
            (["--yes"], "", 2, "Name a run, or give a filter"),
            (["--yes", "--label", "", "--since", "2h"], "", 2, "label"),
            (["--yes", "--since", "2", "hours"], "", 2, "Error"),
            (["bad", *FILTER], "", 2, "not both"),
            (FILTER, "", 1, "Answer y, or pass --yes"),
            ([*FILTER, "--yes", "--previewed", "0123456789ab"], "", 1, "not the runs that were previewed"),
        ]:
            assert message in cli("rollback", "--url", sqlite_url, *arguments, input=typed, expect=code).stderr
        assert ledger.report("bad").status == "completed"


def test_what_is_agreed_to_is_what_was_shown_and_it_outlives_the_command(sqlite_url, spawn):
    app, runs = Quotas(), 3 * RUNS_PER_LIST
    with Ledger(app.catalog, sqlite_url, worker=False) as ledger:
        for number in range(runs):
            app.run(ledger, f"bad-{number}", **{f"team{number % 20}": number + 1})
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = spawn(*COMMAND, "rollback", "--url", sqlite_url, *FILTER, "--wait", **pipes)
        assert any(line.startswith(f"To roll back, {runs} runs") for line in command.stdout)
        app.run(ledger, "after-the-preview", blue=1)
        print("y", file=command.stdin, flush=True)
        with connect(sqlite_url) as client:
            (bulk,) = until(lambda: client.ask(Bulks()))
        command.kill()
        command.wait()
    with Ledger(app.catalog, sqlite_url):
        assert f"{runs} runs: {runs} rolled back." in cli("bulk", bulk.id, "--url", sqlite_url, "--wait").stdout
    assert {team: quota for team, quota in app.values.items() if quota} == {"blue": 1}
    assert bulk.id in cli("bulk", "--url", sqlite_url).stdout


@pytest.mark.parametrize("has_a_namesake", [False, True])
def test_an_unfinished_one_goes_on_after_an_import_and_reaches_no_other_run(sqlite_url, tmp_path, has_a_namesake):
    app, target = Quotas(), f"sqlite:///{tmp_path}/target.db"
    with Ledger(app.catalog, sqlite_url, worker=False) as ledger:
        app.run(ledger, "bad", red=1)
        bulk = request(ledger, ["bad"])
    (tmp_path / "all.jsonl").write_text(cli("export", "--url", sqlite_url).stdout)
    with Ledger(app.catalog, target) as ledger:
        if has_a_namesake:
            app.run(ledger, "bad", blue=1)
        cli("import", tmp_path / "all.jsonl", "--url", target, "--skip-different")
        if has_a_namesake:
            assert (ledger._runtime.client.ask(Bulks()), ledger.report("bad").status) == ([], "completed")
        else:
            assert (settled(ledger, bulk).rolled_back, app.values) == (1, {"red": 0})
