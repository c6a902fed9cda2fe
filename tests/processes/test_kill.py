"""Real `kill -9`, at each point between intent, effect, result, undo and verdict."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from rollback_ledger import Catalog, Ledger
from tests.processes import crashing_app
from tests.support.helpdesk import failing, outcome
from tests.support.tools import COMMAND
from tests.support.waiting import PATIENCE, until

APP = crashing_app.__file__
ALL_STEPS = ["reversed", "reversed", "needs_human/irreversible"]


def run_until_killed(point, *command):
    done = subprocess.run(command, env={**os.environ, "DIE_AT": point}, timeout=PATIENCE)
    assert done.returncode == -signal.SIGKILL


def standing():
    return [name for name in ("file", "policy", "parcel") if Path(name).exists()]


@pytest.mark.parametrize("moment", ["after-intent", "after-effect", "after-result"])
@pytest.mark.parametrize(("name", "steps"), [("file", 1), ("policy", 2), ("parcel", 3)])
def test_a_killed_agents_run_is_rolled_back(sqlite_url, name, steps, moment):
    run_until_killed(f"{name}:{moment}", sys.executable, APP, "fail", sqlite_url)
    with Ledger(crashing_app.actions, sqlite_url) as ledger:
        assert outcome(ledger, "job") == ALL_STEPS[:steps]
        assert ledger.report("job").steps[-1].in_doubt is (moment != "after-result")
    assert standing() == (["parcel"] if name == "parcel" and moment != "after-intent" else [])


@pytest.mark.parametrize(
    ("point", "undos"),
    [
        ("policy:before-undo", ["policy", "file"]),
        ("policy:after-undo", ["policy", "file"]),
        ("policy:confirming", ["policy", "file"]),
        ("file:before-undo", ["policy", "file"]),
        ("file:after-undo", ["policy", "file", "file"]),
    ],
)
def test_a_killed_workers_rollback_is_finished_by_the_next(sqlite_url, point, undos):
    subprocess.run([sys.executable, APP, "fail", sqlite_url], check=True)
    run_until_killed(point, *COMMAND, "worker", f"{APP}:actions", "--url", sqlite_url, "--lease", "2")
    with Ledger(crashing_app.actions, sqlite_url) as ledger:
        assert (outcome(ledger, "job"), len(ledger.cases())) == (ALL_STEPS, 1)
    assert (standing(), Path("undos").read_text().split()) == (["parcel"], undos)


def test_a_worker_killed_after_the_verdicts_repeats_nothing(sqlite_url, spawn):
    subprocess.run([sys.executable, APP, "fail", sqlite_url], check=True)
    worker = spawn(*COMMAND, "worker", f"{APP}:actions", "--url", sqlite_url)
    with Ledger(Catalog("observer"), sqlite_url, worker=False) as observer:
        assert outcome(observer, "job") == ALL_STEPS
    worker.kill()
    with Ledger(crashing_app.actions, sqlite_url) as ledger:
        with pytest.raises(LookupError):
            crashing_app.provision(ledger, "later", "-later")
        assert outcome(ledger, "later") == ALL_STEPS
    assert Path("undos").read_text().split() == ["policy", "file", "policy-later", "file-later"]


def test_a_deferred_side_effect_that_crashed_is_in_doubt_and_never_performed_again(url):
    run_until_killed("parcel:after-effect", sys.executable, APP, "defer", url)
    with Ledger(crashing_app.actions, url) as ledger:
        assert outcome(ledger, "job") == ["needs_human/irreversible"]
        assert ledger.cases()[0].in_doubt
    assert Path("parcel").read_text() == "applied\n"


def test_a_crash_during_a_partial_rollback_becomes_a_whole_one_and_repeats_no_undo(url):
    run_until_killed("file:before-undo", sys.executable, APP, "attempt", url)
    with Ledger(crashing_app.actions, url) as ledger:
        assert (outcome(ledger, "job"), ledger.report("job").status) == (["reversed"] * 3, "rolled_back")
    assert Path("undos").read_text().split() == ["policy", "file", "account"]


def test_children_in_other_processes_are_rolled_back_with_their_parent_alive_or_not(url, monkeypatch):
    with Ledger(crashing_app.actions, url) as ledger:
        with failing(ledger) as run:
            crashing_app.write("account")
            monkeypatch.setenv("PARENT", run.handle)
            run_until_killed("file:after-effect", sys.executable, APP, "child", url, "killed")
            assert (outcome(ledger, "killed"), ledger.report(run.id).status) == (["reversed"], "running")
            subprocess.run([sys.executable, APP, "child", url, "completed"], check=True)
        assert ledger.wait(run.id, PATIENCE).status == "rolled_back"
    assert Path("undos").read_text().split() == ["file", "policy", "file", "account"]


def test_a_run_paused_in_one_process_is_resumed_in_another(url):
    subprocess.run([sys.executable, APP, "pause", url], check=True)
    with Ledger(crashing_app.actions, url) as ledger:
        with ledger.resume("job"):
            assert standing() == []
        assert (outcome(ledger, "job"), standing()) == (["applied"], ["parcel"])


def test_four_processes_share_one_ledger_file(sqlite_url, spawn):
    agents = [spawn(sys.executable, APP, "many", sqlite_url, name, 25) for name in "abcd"]
    assert [agent.wait(150) for agent in agents] == [0] * 4
    runs = [f"{name}-{number}" for name in "abcd" for number in range(25)]
    with Ledger(crashing_app.actions, sqlite_url) as ledger:
        assert [outcome(ledger, run) for run in runs] == [ALL_STEPS] * 100
    assert sorted(Path("undos").read_text().split()) == sorted(
        f"{kind}-{run}" for run in runs for kind in ("file", "policy")
    )
    assert not Path("overlaps").exists()


def test_a_forked_child_publishes_to_the_same_ledger(url):
    with Ledger(crashing_app.actions, url) as ledger:
        with ledger.run("parent"):
            crashing_app.write("parent")
        child = os.fork()
        if child == 0:
            try:
                crashing_app.provision(ledger, "child")
            finally:
                os._exit(0)
        until(lambda: os.waitpid(child, os.WNOHANG)[0])
        assert (outcome(ledger, "child"), outcome(ledger, "parent")) == (ALL_STEPS, ["applied"])


def test_a_worker_stops_cleanly_on_sigterm(sqlite_url, spawn):
    worker = spawn(*COMMAND, "worker", f"{APP}:actions", "--url", sqlite_url, stdout=subprocess.PIPE, text=True)
    assert "ready" in worker.stdout.readline()
    worker.terminate()
    assert worker.wait(PATIENCE) == 0
