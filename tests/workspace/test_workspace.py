"""`Workspace` as an agent uses it."""

import asyncio
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from rollback_ledger import Catalog, Ledger
from rollback_ledger.connectors.files import FileActions
from rollback_ledger.connectors.workspace import FileRefused, Workspace
from rollback_ledger.testing import DrillFailed, MemoryLedger, drill, sweep
from rollback_producers.errors import NoActiveRun, NotApplied, NotApproved, ResourceBusy
from rollback_schemas.errors import InvalidInput
from tests.support.helpdesk import failing
from tests.support.waiting import PATIENCE, until
from tests.workspace.projects import Project, dump, verdicts


def test_a_failed_run_gets_its_folder_and_repository_back(folder, url):
    with Ledger(Catalog("coder"), url) as ledger:
        project = Project(folder, ledger)
        project.sh("mkdir build; echo 1 > build/out")
        project.init_git()
        before = project.dump(skip={".git"}), project.git_state()
        with failing(ledger) as run:
            done = project.workspace.run("sed -i s/a/b/ *.py && rm -rf build .env && git commit -am wip")
        report = ledger.wait(run.id, PATIENCE)
    assert (done.returncode, "wip" in done.stdout) == (0, True)
    assert (report.status, verdicts(report)) == ("rolled_back", ["reversed"])
    paths = [".env", ".git", "a.py", "build", "build/out"]
    assert report.steps[0].result == {"exit_status": 0, "changed": 5, "paths": paths}
    assert (project.dump(skip={".git"}), project.git_state()) == before


def test_a_command_that_fails_is_a_step_all_the_same(project):
    before = project.dump()
    with project.ledger.run() as run:
        done = project.workspace.run("rm a.py; echo out; echo err >&2; exit 3")
        with pytest.raises(subprocess.CalledProcessError):
            project.workspace.run("rm b.py; false", check=True)
        with pytest.raises(subprocess.TimeoutExpired):
            project.workspace.run("rm .env; sleep 600", timeout=0.3)
    assert (done.returncode, done.stdout, done.stderr) == (3, "out\n", "err\n")
    assert project.undo(run.id).status == "rolled_back"
    assert project.dump() == before


def test_its_options_and_that_secrets_stay_out_of_the_record(project):
    env = {"PATH": "/usr/bin:/bin", "API_TOKEN": "hunter2hunter2"}
    with project.ledger.run() as run:
        done = project.workspace.run("cat - c.py; echo hunter2hunter2", cwd="src", input="given\n", env=env)
    assert done.stdout == "given\nc\nhunter2hunter2\n"
    assert "hunter2" not in project.undo(run.id).model_dump_json()


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"command": ["rm", "a.py"]}, "shlex.join"),
        ({"command": "rm a.py\0"}, "NUL"),
        ({"command": "rm a.py", "cwd": ".."}, "must be a folder within"),
        ({"command": "rm a.py", "env": {"A": 1}}, "must be text"),
        ({"command": "rm a.py", "timeout": -1}, "timeout"),
        ({"command": "rm a.py", "shell": True}, "no option 'shell'"),
    ],
)
def test_bad_input_runs_nothing(project, arguments, error):
    with project.ledger.run() as run, pytest.raises((InvalidInput, TypeError), match=error):
        project.workspace.run(**arguments)
    assert (project.ledger.report(run.id).steps, (project / "a.py").exists()) == ([], True)


def test_outside_a_run_nothing_is_run(project):
    with pytest.raises(NoActiveRun, match=r"workspace\.run was called outside a run"):
        project.workspace.run("rm a.py")
    with pytest.raises(NoActiveRun), project.workspace.step("remove"):
        (project / "a.py").unlink()
    assert (project / "a.py").exists()


@pytest.mark.parametrize("error", [ValueError, NotApplied, KeyboardInterrupt])
def test_a_block_that_raises_is_undone_whatever_it_raises(project, error):
    with pytest.raises(error), project.ledger.run() as run, project.workspace.step("edit"):
        (project / "a.py").write_text("x")
        raise error
    assert verdicts(project.ledger.wait(run.id)) == ["reversed"]
    assert (project / "a.py").read_text() == "a\n"


def test_commands_and_file_actions_within_a_block(project):
    files, before = FileActions(project.ledger.catalog), project.dump()
    with project.ledger.run() as run, project.workspace.step("outer"):
        project.workspace.run("echo 1 > a.py")
        with project.workspace.step("inner"):
            (project / "a.py").write_text("2")
        files.write(project / "b.py", "3")
        with run.attempt(), pytest.raises(FileRefused, match="could not be undone by itself"):
            project.workspace.run("rm a.py")
    assert verdicts(project.undo(run.id)) == ["reversed", "reversed"]
    assert project.dump() == before


def test_a_block_waits_for_a_command_that_was_begun_in_it(project):
    project.sh("mkfifo gate")
    with ThreadPoolExecutor(2) as pool, project.ledger.run() as run, project.workspace.step("outer"):
        pool.submit(run.bind(project.workspace.run), "cat gate; sleep 0.1; rm a.py")
        (project / "gate").write_text("")
    assert project.ledger.report(run.id).steps[0].result["paths"] == ["a.py"]


def test_what_someone_saves_while_a_command_only_reads_is_left_alone(project):
    def save():
        with (project / "gate").open("w"):
            (project / "a.py").write_text("mine")

    project.sh("mkfifo gate")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(save)
        run = project.run("cat gate")
    assert verdicts(project.undo(run)) == ["needs_human/conflict"]
    assert (project / "a.py").read_text() == "mine"


def test_a_rewind_undoes_only_its_part(project):
    with project.ledger.run() as run:
        project.workspace.run("echo 1 > a.py")
        with pytest.raises(ValueError), run.attempt():
            project.workspace.run("echo 2 > a.py")
            raise ValueError
        assert project.workspace.run("cat a.py; echo 3 > a.py").stdout == "1\n"
    assert project.undo(run.id).status == "rolled_back"
    assert (project / "a.py").read_text() == "a\n"


def test_two_workspaces_share_a_catalog_and_a_policy_can_be_a_file(project, tmp_path):
    (other := tmp_path / "other").mkdir()
    (tmp_path / "policy.toml").write_text('leave_out = ["logs"]')
    second = Workspace(project.ledger.catalog, other, policy=tmp_path / "policy.toml")
    third = Workspace(project.ledger.catalog, other, name="docs")
    with project.ledger.run() as run:
        project.workspace.run("rm a.py")
        second.run("touch x")
        third.run("touch y")
    report = project.undo(run.id)
    assert [step.action for step in report.steps] == ["workspace.run", "workspace.run", "docs.run"]
    assert (report.status, list(other.iterdir()), second.policy.leave_out) == ("rolled_back", [], ("logs",))


def test_threads_take_turns(folder, sqlite_url):
    before = dump(folder)
    with Ledger(Catalog("coder"), sqlite_url) as ledger:
        project = Project(folder, ledger)
        with ledger.run() as run, ThreadPoolExecutor(6) as pool:
            list(pool.map(run.bind(project.workspace.run), [f"echo {n} >> a.py; touch {n}" for n in range(6)]))
        report = project.undo(run.id)
    assert [step.result["changed"] for step in report.steps] == [2] * 6
    assert (report.status, dump(folder)) == ("rolled_back", before)


def test_waiting_for_a_turn_ends(folder, sqlite_url):
    with Ledger(Catalog("coder"), sqlite_url) as ledger, ThreadPoolExecutor(1) as pool, ledger.run() as run:
        workspace = Workspace(ledger.catalog, folder, timeout=0.1)
        impatient = run.bind(workspace.run)
        with workspace.step("long"), pytest.raises(ResourceBusy):
            pool.submit(impatient, "rm a.py").result()
    assert (folder / "a.py").exists()


async def test_async_code_goes_on_while_a_step_runs(folder, sqlite_url):
    before = dump(folder)
    async with Ledger(Catalog("coder"), sqlite_url) as ledger:
        workspace, has_begun = Workspace(ledger.catalog, folder), asyncio.Event()

        async def block():
            async with workspace.step("edit"):
                has_begun.set()
                await workspace.run_async("echo 1 >> a.py")
                (folder / "b.py").unlink()

        async def others():
            await has_begun.wait()
            with pytest.raises(FileRefused, match="run_async"):
                workspace.run("rm .env")
            cancelled = asyncio.create_task(workspace.step("never").__aenter__())
            await asyncio.sleep(0)
            cancelled.cancel()
            await asyncio.gather(*(workspace.run_async(f"echo {n} >> a.py") for n in range(3)))

        with pytest.raises(ValueError):
            async with ledger.run() as run:
                await asyncio.gather(block(), others())
                raise ValueError
        report = await asyncio.to_thread(ledger.wait, run.id, PATIENCE)
    assert (report.status, verdicts(report).count("reversed"), dump(folder)) == ("rolled_back", 4, before)


def test_a_command_that_may_do_more_is_a_case_and_the_folder_is_restored(project, tmp_path):
    before, command = project.dump(), f"rm a.py; touch {tmp_path}/outside"
    report = project.undo(project.run(command))
    assert (report.status, verdicts(report)) == ("needs_human", ["reversed", "needs_human/irreversible"])
    assert command in report.steps[1].next_steps[0]
    assert project.dump() == before


def test_such_a_command_needs_approval_where_that_is_asked_for(folder, tmp_path):
    with MemoryLedger(Catalog("coder"), approve=lambda step: False) as ledger:
        project = Project(folder, ledger)
        with pytest.raises(NotApproved), ledger.run() as run:
            project.workspace.run(f"rm a.py; touch {tmp_path}/outside")
        assert verdicts(ledger.wait(run.id)) == ["unchanged", "not_applied"]
    assert (folder / "a.py").exists()


def test_a_process_left_running_is_a_case(project, spawn):
    with project.ledger.run() as run:
        with project.workspace.step("serve"):
            child = spawn("sleep", 600)
        project.workspace.run("mkfifo pipe; cat pipe > /dev/null &")
    (project / "pipe").write_text("")  # Which ends that `cat`.
    report = project.undo(run.id)
    assert report.status == "needs_human"
    assert f"(process {child.pid}) running" in report.steps[1].next_steps[1]
    assert report.steps[-1].next_steps[1].endswith("running.")


def test_the_drill(project, tmp_path):
    project.init_git()
    before = project.dump(skip={".git"}), project.git_state()
    assert not drill(project.workspace.run, "rm -r src && git commit -qam wip").caveats
    with pytest.raises(InvalidInput, match="it was not run"):
        drill(project.workspace.run, f"touch {tmp_path}/outside")
    with pytest.raises(DrillFailed):
        drill(project.workspace.run, "ls")
    assert (project.dump(skip={".git"}), project.git_state()) == before


def test_the_sweep(project):
    def flow(run):
        project.workspace.run("mv a.py src")
        with project.workspace.step("edit"):
            (project / "src/a.py").write_text("x")

    reports = sweep(project.ledger.catalog, flow, view=project.dump)
    assert [report.status for report in reports.values()] == ["rolled_back"] * 7


def test_no_thread_outlives_a_step(project):
    project.run("touch x")
    until(lambda: not any(thread.name.startswith("rollback-ledger-workspace") for thread in threading.enumerate()))
