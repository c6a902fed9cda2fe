"""Someone else's work is never overwritten, and no change is called reversed while it lives on."""

import re
from pathlib import Path

import pytest

from rollback_ledger.connectors.workspace.folder import foresee
from tests.workspace.projects import verdicts

CONFLICT = ["needs_human/conflict"]


def test_an_edited_file_is_named_and_left_and_the_rest_is_restored(project):
    run = project.do("echo x > a.py; rm b.py")
    project.sh("echo mine >> a.py")
    (step,) = project.undo(run).steps
    assert step.reason == "conflict"
    assert step.detail.startswith("Someone has changed a.py since, so it was left alone. The rest was restored.")
    assert project.sh("cat a.py b.py") == "x\nmine\nb\n"
    earlier = Path(re.search(r"are in (.*)\.$", step.detail)[1])
    assert (earlier / "a.py").read_text() == "a\n"

    project.sh("echo x > a.py; echo later > b.py")
    assert verdicts(project.retry(step)) == ["reversed"]
    assert project.sh("cat a.py b.py") == "a\nlater\n"


@pytest.mark.parametrize(
    ("change", "theirs", "named"),
    [
        ("echo x > new", "echo y > new", "new"),
        ("rm a.py", "echo y > a.py", "a.py"),
        ("echo x > a.py", "rm a.py", "a.py"),
        ("echo x > a.py", "chmod 600 a.py", "a.py"),
        ("echo x > a.py", "mv a.py real; ln -s real a.py", "a.py"),
        ("mkdir -p new/inner", "echo y > new/inner/theirs", "new/inner/theirs"),
        ("rm a.py; mkdir a.py", "echo y > a.py/theirs", "a.py/theirs"),
        ("rm -r src", "echo y > src", "src"),
        ("echo x > src/new", "mv src lib", "src/new"),
        ("echo x > src/new", "mv src lib; ln -s lib src", "src/new"),
        ("rm src/c.py", "mv src lib; ln -s lib src", "src/c.py"),
        ("mkdir new; echo x > new/f", "mv new lib; ln -s lib new", "new"),
    ],
)
def test_what_someone_did_since_stays_as_it_is(project, change, theirs, named):
    run = project.do(change)
    project.sh(theirs)
    left = project.dump()
    report = project.undo(run)
    assert verdicts(report) == CONFLICT
    assert f" {named}" in report.steps[0].detail
    assert project.dump() == left


def test_a_workspace_that_was_moved_is_not_taken_for_undone(project):
    run = project.do("echo x > new")
    project.folder.rename(project.folder.with_name("moved"))
    assert verdicts(project.undo(run)) == CONFLICT


def test_a_cache_is_never_a_conflict_and_goes_with_its_folder(project):
    project.sh("mkdir .mypy_cache; echo 1 > .mypy_cache/data")
    run = project.do("mkdir pkg; touch pkg/m.py; echo 2 > .mypy_cache/data")
    project.sh("mkdir pkg/__pycache__; touch pkg/__pycache__/m.pyc; echo 3 > .mypy_cache/data")
    assert verdicts(project.undo(run)) == ["reversed"]
    assert not (project / "pkg").exists()
    assert project.sh("cat .mypy_cache/data") == "3\n"


def test_a_change_that_someone_took_back_by_hand_is_reversed(project):
    run = project.do("echo x > a.py; touch new")
    project.sh("echo a > a.py; rm new")
    assert verdicts(project.undo(run)) == ["reversed"]


@pytest.mark.parametrize(
    ("older", "newer"),
    [
        ("echo 1 > a.py", "echo 2 > a.py"),
        ("echo 1 > a.py", "echo a > a.py"),
        ("echo 1 > new", "rm new"),
        ("echo 1 > new", "mv new moved"),
        ("mkdir new", "touch new/file"),
        ("rm src/c.py", "rm -r src"),
    ],
)
def test_a_newer_run_on_the_same_path_has_to_go_first(project, older, newer):
    before = project.dump()
    first, second = project.do(older), project.do(newer)
    left = project.dump()
    (step,) = project.undo(first).steps
    assert (step.reason, project.dump()) == ("conflict", left)
    assert f"Step {second}:1 has changed" in step.detail
    assert verdicts(project.undo(second)) + verdicts(project.retry(step)) == ["reversed", "reversed"]
    assert project.dump() == before


def test_a_newer_run_on_other_paths_is_not_in_the_way(project):
    first, _ = project.do("echo 1 > a.py"), project.do("echo 2 > b.py")
    assert verdicts(project.undo(first)) == ["reversed"]
    assert project.sh("cat a.py b.py") == "a\n2\n"


def test_runs_that_are_rolled_back_oldest_first_wait_for_each_other(project):
    before = project.dump()
    runs = [project.do(f"echo {number} >> a.py; touch {number}") for number in range(5)]
    for run in runs:
        project.ledger.rollback(run)
    assert {project.ledger.wait(run).status for run in runs} == {"rolled_back"}
    assert project.dump() == before


def test_a_retry_does_not_bring_back_what_an_older_undo_removed(project):
    run = project.do("echo 1 > a.py", "echo a > a.py; echo x > b.py")
    project.sh("echo mine > b.py")
    report = project.undo(run)
    assert verdicts(report) == ["reversed", *CONFLICT]
    project.sh("echo x > b.py")
    assert project.retry(report.steps[1]).status == "rolled_back"
    assert project.sh("cat a.py b.py") == "a\nb\n"


def test_a_retry_sees_a_change_that_has_come_back(project):
    run = project.do("echo x > a.py; echo x > b.py")
    project.sh("echo mine > b.py")
    (step,) = project.undo(run).steps
    project.sh("echo x > a.py; echo b > b.py")
    assert verdicts(project.retry(step)) == ["reversed"]
    assert project.sh("cat a.py b.py") == "a\nb\n"


def test_a_newer_change_that_was_taken_back_by_hand_is_not_in_the_way_and_does_not_return(project):
    first, second = project.do("echo 1 > a.py"), project.do("echo a > a.py")
    project.sh("echo 1 > a.py")
    assert verdicts(project.undo(first)) + verdicts(project.undo(second)) == ["reversed", "reversed"]
    assert project.sh("cat a.py") == "a\n"


def test_a_preview_says_what_the_undo_will_do_and_changes_nothing(project):
    project.init_git()
    run = project.do("mkdir new; echo 1 > new/f; echo 1 > b.py", "echo 2 > new/f; git commit -qam 2", "mv new old")
    project.sh("echo mine > b.py")
    left, site = project.dump(), project.ledger._runtime.session.site
    foreseen = foresee(project.folder, site, [f"{run}:{number}" for number in (1, 2, 3)])
    assert project.dump() == left
    assert list(foreseen.values()) == [
        (("new", "new/f", "old", "old/f"), (), ()),
        ((".git", "new/f"), (), ()),
        (("new", "new/f"), ("Someone has changed b.py since, so it was left alone.",), ()),
    ]
    assert verdicts(project.undo(run)) == [*CONFLICT, "reversed", "reversed"]
