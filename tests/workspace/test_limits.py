"""What has no copy is reported, and a snapshot that fails stops the command."""

import errno
import os
import shutil
import stat
import tempfile
from pathlib import Path

import pytest

from rollback_ledger import Catalog, Ledger
from rollback_ledger.connectors.workspace import FileRefused, WorkspacePolicy
from rollback_ledger.testing import MemoryLedger
from rollback_producers import disk
from tests.workspace.projects import Project, verdicts

REPORTED = ["reversed", "needs_human/irreversible"]
NOBODY = 65534


@pytest.fixture
def limited(project):
    project.sh("mkdir -p node_modules/pkg/lib; echo 1 > node_modules/pkg/lib/index.js; head -c 200 /dev/zero > big")
    return Project(project.folder, project.ledger, policy=WorkspacePolicy(max_file_bytes=100))


@pytest.mark.usefixtures("each_way_of_looking")
@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("echo 2 > node_modules/pkg/lib/index.js", "node_modules/pkg, which the policy leaves out"),
        ("touch node_modules/pkg/lib/new", "node_modules/pkg,"),
        ("rm -r node_modules", "node_modules,"),
        ("mkdir src/node_modules", "src/node_modules,"),
        ("echo x | dd of=big conv=notrunc", "big, which is larger"),
        ("rm big", "big,"),
    ],
)
def test_a_change_to_what_has_no_copy_is_a_case(limited, change, named):
    report = limited.undo(limited.do(f"rm a.py; {change}"))
    assert verdicts(report) == REPORTED
    assert f"It changed {named}" in report.summary
    assert (limited / "a.py").read_text() == "a\n"


def test_what_has_no_copy_is_no_case_while_it_is_only_read(limited):
    assert verdicts(limited.undo(limited.do("cat big node_modules/*/*/* > /dev/null; rm a.py"))) == ["reversed"]


def test_a_file_that_grew_too_large_is_restored_and_reported(limited):
    before = limited.dump()
    assert verdicts(limited.undo(limited.do("cat big >> a.py; cp big new"))) == REPORTED
    assert limited.dump() == before


@pytest.mark.parametrize(
    ("change", "survivor"),
    [("mv big moved", "moved"), ("cp big copy; rm big", "copy"), ("mv node_modules kept", "kept/pkg/lib/index.js")],
)
def test_an_undo_does_not_delete_all_that_is_left_of_what_has_no_copy(limited, change, survivor):
    assert limited.undo(limited.do(change)).status == "needs_human"
    assert (limited / survivor).exists()


def test_a_change_of_policy_is_no_change_to_the_folder(project, limited):
    runs = [project.do("rm a.py"), limited.do("rm b.py"), project.do("rm big")]
    assert [verdicts(project.undo(run)) for run in runs] == [["reversed"]] * 3


@pytest.mark.parametrize("limit", [{"max_files": 3}, {"max_total_bytes": 11}])
def test_a_folder_over_a_limit_runs_nothing(project, limit):
    small = Project(project.folder, project.ledger, policy=WorkspacePolicy(**limit))
    with pytest.raises(FileRefused, match=next(iter(limit))):
        small.run("rm a.py")
    project.sh("rm a.py")
    assert verdicts(small.undo(small.do("touch {1..9}; echo far too much > b.py"))) == ["reversed"]


def test_a_missing_folder_runs_nothing(project):
    with pytest.raises(FileRefused, match="is not a folder"):
        Project(project / "nowhere", project.ledger).run("true")


def test_a_full_disk_runs_nothing_and_does_no_harm(project, monkeypatch):
    def no_room(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    earlier = project.do("echo 1 > a.py")
    with monkeypatch.context() as patch, pytest.raises(FileRefused, match=r"site's folder .* is full"):
        patch.setattr(disk, "write_at", no_room)
        project.run("rm a.py")
    assert verdicts(project.undo(project.do("rm a.py"))) + verdicts(project.undo(earlier)) == ["reversed"] * 2
    assert (project / "a.py").read_text() == "a\n"


@pytest.mark.parametrize("damage", ["flipped", "cut", "copies removed", "journal removed", "journal cut"])
def test_a_damaged_site_is_a_case_and_removes_nothing(project, damage):
    run = project.do("mv a.py moved")
    (store,) = project.ledger._runtime.session.site.directory.glob("snapshots/folders/*")
    (copies,), journal = store.glob("copies-*"), store / "journal"
    {
        "flipped": lambda: copies.write_bytes(copies.read_bytes().replace(b"a", b"A")),
        "cut": lambda: copies.write_bytes(b""),
        "copies removed": copies.unlink,
        "journal removed": journal.unlink,
        "journal cut": lambda: os.truncate(journal, 100),
    }[damage]()
    assert verdicts(project.undo(run)) == ["needs_human/undo_failed"]
    assert (project / "moved").read_text() == "a\n"
    assert verdicts(project.undo(project.do("rm b.py"))) == ["reversed"]


@pytest.mark.parametrize(("url", "own"), [(None, ".rollback-ledger"), ("sqlite:///ledger.db", "ledger.db")])
def test_a_ledger_within_the_folder_is_private_unseen_and_safe(folder, monkeypatch, url, own):
    monkeypatch.chdir(folder)
    with Ledger(Catalog("coder"), url) as ledger:
        project = Project(folder, ledger)
        with pytest.raises(FileRefused, match="where the ledger keeps"):
            project.run(f"rm -rf a.py {own}")
        report = project.undo(project.run("rm a.py", "ls"))
    assert (verdicts(report), report.steps[0].result["paths"]) == (["reversed", "unchanged"], ["a.py"])
    stored = list(folder.glob("**/snapshots/**/*"))
    assert {stat.S_IMODE(path.stat().st_mode) for path in stored} == {0o600, 0o700}


@pytest.fixture
def unprivileged(project, monkeypatch):
    """Root may read and write anything, so it becomes nobody."""
    if os.geteuid():
        yield project
        return
    project.undo(project.do("rm a.py"))  # That user may be unable to import what has not been imported yet.
    folder = Path(tempfile.mkdtemp()).resolve()
    os.chown(folder, NOBODY, NOBODY)
    monkeypatch.chdir(folder)
    os.setresgid(NOBODY, NOBODY, 0)
    os.setresuid(NOBODY, NOBODY, 0)
    try:
        with MemoryLedger(Catalog("coder")) as ledger:
            theirs = Project(folder / "work", ledger)
            theirs.folder.mkdir()
            theirs.sh("mkdir src; echo a > a.py; echo c > src/c.py")
            yield theirs
    finally:
        os.setresuid(0, 0, 0)
        os.setresgid(0, 0, 0)
        shutil.rmtree(folder)


@pytest.mark.usefixtures("each_way_of_looking")
@pytest.mark.parametrize(
    ("setup", "change"),
    [
        ("chmod 555 src .", "echo x > src/c.py; echo x > a.py"),
        ("chmod -R a-w src", "chmod -R u+w src; rm -r src"),
        ("ln a.py twin", "echo x > a.py; chmod 400 a.py"),
        ("", "mkdir -p new/inner; touch new/inner/f; chmod -R a-w ."),
        ("", "echo x > src/c.py; chmod 000 src/c.py src a.py"),
    ],
)
def test_without_privileges_closed_files_and_folders_are_restored(unprivileged, setup, change):
    unprivileged.sh(setup)
    before = unprivileged.dump()
    assert verdicts(unprivileged.undo(unprivileged.do(change))) == ["reversed"]
    assert unprivileged.dump() == before


@pytest.mark.parametrize("closed", ["src", "src/c.py"])
def test_what_cannot_be_read_stops_the_command_unless_it_is_left_out(unprivileged, closed):
    unprivileged.sh(f"chmod 000 {closed}")
    with pytest.raises(FileRefused, match=f"{closed} cannot be read"):
        unprivileged.run("rm a.py")
    lenient = Project(unprivileged.folder, unprivileged.ledger, policy=WorkspacePolicy(leave_out=("src",)))
    assert verdicts(lenient.undo(lenient.run("rm a.py"))) == ["reversed"]
    unprivileged.sh(f"chmod 700 {closed}")
