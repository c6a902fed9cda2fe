"""An agent that is killed in a step, and an undo that is cut short."""

import os
import sys
from itertools import count

import pytest

from rollback_ledger import Catalog, Ledger
from rollback_ledger.connectors.workspace import abandoned, journal, undoing
from rollback_ledger.testing import MemoryLedger
from tests.support.waiting import PATIENCE, until
from tests.workspace.projects import Project, dump, verdicts

AGENT = """
import sys
from rollback_ledger import Catalog, Ledger
from rollback_ledger.connectors.workspace import Workspace

url, folder, run_id, *commands = sys.argv[1:]
actions = Catalog("coder")
workspace = Workspace(actions, folder)
with Ledger(actions, url, worker=False, lease=1 if run_id == "killed" else 60) as ledger, ledger.run(run_id):
    for command in commands:
        workspace.run(command)
"""


@pytest.fixture
def project(folder, sqlite_url):
    with Ledger(Catalog("coder"), sqlite_url) as ledger:
        yield Project(folder, ledger)


@pytest.fixture
def kill_during(project, sqlite_url, spawn, tmp_path):
    """Returns what lets the command end, since it outlives its agent."""

    def kill_during(command):
        os.mkfifo(project / "gate")
        agent = spawn(sys.executable, "-c", AGENT, sqlite_url, project.folder, "killed", f"{command}; cat gate")
        gate = (project / "gate").open("w")
        (reached := tmp_path / "reached").touch()
        (sign,) = tmp_path.glob("ledger.db-site/snapshots/folders/*/alive-*")
        until(lambda: sign.stat().st_ctime_ns > reached.stat().st_ctime_ns)
        agent.kill()
        agent.wait()
        return gate

    return kill_during


def test_what_a_killed_agent_changed_is_restored_once_its_command_has_ended(project, kill_during):
    before = project.dump()
    kill_during("rm -r src; echo x > a.py; mkdir new; touch new/file").close()
    (step,) = project.undo("killed").steps
    assert (step.status, step.in_doubt) == ("reversed", True)
    assert project.dump(skip={"gate"}) == before


def test_what_changed_after_its_death_is_left_alone(project, kill_during):
    with kill_during("echo x > a.py; echo x > b.py"):
        project.sh("echo mine >> b.py; echo mine > new; mv src lib; rm .env")
    left = project.dump()
    (step,) = project.undo("killed").steps
    assert step.reason == "conflict"
    assert step.detail.startswith("The change to .env, b.py, lib, lib/c.py, lib/empty, new, src, src/c.py and 1 more")
    assert project.dump() == left | {"a.py": (*left["a.py"][:3], b"a\n", {}, {"a.py"})}


def test_a_killed_step_that_changed_what_has_no_copy_is_a_case(project, kill_during):
    kill_during("rm a.py; mkdir node_modules").close()
    (step,) = project.undo("killed").steps
    assert (step.reason, (project / "a.py").exists()) == ("conflict", True)
    assert "node_modules" in step.detail


def test_a_command_that_goes_on_after_its_agent_stays_a_case(project, kill_during, monkeypatch):
    monkeypatch.setattr(abandoned, "_NANOSECONDS_OF_GRACE", 0)
    with kill_during("rm a.py"):
        (step,) = project.undo("killed").steps
    assert (step.reason, "running." in step.detail, (project / "a.py").exists()) == ("conflict", True, True)
    assert project.retry(step).status == "needs_human"


def test_processes_take_turns(project, sqlite_url, spawn):
    before, names = project.dump(), ["one", "two"]
    agents = [
        spawn(sys.executable, "-c", AGENT, sqlite_url, project.folder, name, *[f"echo x >> {name}; sleep 0.02"] * 4)
        for name in names
    ]
    assert [agent.wait(PATIENCE) for agent in agents] == [0, 0]
    for name in names:
        report = project.undo(name)
        assert [(step.status, step.result["paths"]) for step in report.steps] == [("reversed", [name])] * 4
    assert project.dump() == before


def test_an_undo_that_is_cut_short_anywhere_can_be_repeated(folder):
    with MemoryLedger(Catalog("coder")) as ledger:
        project = Project(folder, ledger)
        project.sh("ln a.py twin; ln a.py ../outside; mkdir closed; echo 1 > closed/f; chmod 555 closed; chmod 750 src")
        before = dump(folder)
        change = "echo x >> a.py; echo 2 > closed/f; rm -r src b.py; touch src; mkdir -p b.py/in; mv .env b.py"
        site = ledger._runtime.session.site
        for survived in count():
            run = project.do(change)
            if not _dies_in_its_undo(project, site, survived):
                break
            assert verdicts(project.undo(run)) == ["reversed"], survived
            assert dump(folder) == before, survived
    assert survived > 15


def _dies_in_its_undo(project, site, survived):
    """The newest step's undo runs in a child, which exits at its nth change to the file system."""
    if (child := os.fork()) == 0:
        changes = count()

        def die(event, arguments):
            writes = event == "open" and arguments[2] & os.O_WRONLY
            changing = {"os.remove", "os.rename", "os.mkdir", "os.rmdir", "os.chmod", "os.link"}
            if (writes or event in changing) and next(changes) == survived:
                os._exit(9)

        try:
            with journal.opened(site, journal.directory_for(site, project.folder)) as opened:
                sys.addaudithook(die)
                undoing.undo(opened, bytes(project.folder), list(opened.steps.values())[-1])
        finally:
            os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
