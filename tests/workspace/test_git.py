"""A repository's HEAD, refs, stash and index, with real git."""

import pytest

from rollback_ledger.connectors.workspace import WorkspacePolicy
from tests.workspace.projects import Project, verdicts

COMMIT = "echo x >> a.py; git commit -qam wip"
CHANGES = {
    "commit": ("", COMMIT),
    "amend": ("", "git commit -q --amend -m other"),
    "add": ("echo new > new", "git add new"),
    "new branch": ("", f"git checkout -qb feature/x; {COMMIT}"),
    "packed branch deleted": ("git branch old/one; git pack-refs --all", "git branch -qD old/one"),
    "packed branch moved": ("git pack-refs --all", COMMIT),
    "tags": ("git tag -a v1 -m v1", "git tag -d v1; git tag -a v2 -m v2"),
    "hard reset": (f"{COMMIT}; echo dirty > b.py", "git reset -q --hard HEAD~1"),
    "detached": (COMMIT, "git checkout -q HEAD~1"),
    "stash": ("echo 1 > a.py; git stash -q; echo 2 > a.py", "git stash -q"),
    "older stash dropped": ("echo 1 > a.py; git stash -q; echo 2 > a.py; git stash -q", "git stash drop -q stash@{1}"),
    "merge conflict": (
        f"git branch b; {COMMIT}; git checkout -q b; echo y > a.py; git commit -qam y",
        "! git merge main",
    ),
    "history pruned": (
        COMMIT,
        "git reset -q --hard HEAD~1; git reflog expire --expire=now --all; git gc -q --prune=now",
    ),
    "config": ("", "git remote add other ../other"),
    "removed": ("", "rm -rf .git"),
    "made anew": ("", "rm -rf .git; git init -qb other; git add -A; git commit -qm anew"),
}
HOUSEKEEPING = "touch *.py; git status -s; git fetch -q ../origin main:refs/remotes/origin/main; git gc -q"


@pytest.fixture
def repository(project):
    project.init_git()
    return project


def without_objects(dumped):
    return {name: entry for name, entry in dumped.items() if ".git/objects/" not in name}


@pytest.mark.parametrize(("setup", "change"), CHANGES.values(), ids=CHANGES)
def test_it_is_restored_byte_for_byte_but_for_new_objects(repository, setup, change):
    repository.sh(setup)
    state, files = repository.git_state(), repository.dump()
    assert verdicts(repository.undo(repository.do(change))) == ["reversed"]
    now = repository.dump()
    assert files.keys() <= now.keys()
    # An index whose entries the step did not change is not part of it.
    assert without_objects(now) | {".git/index": None} == without_objects(files) | {".git/index": None}
    assert repository.git_state() == state


@pytest.mark.parametrize("name", sorted(CHANGES.keys() - {"removed", "made anew"}))
def test_status_fetch_and_gc_since_are_no_conflict(repository, name):
    setup, change = CHANGES[name]
    repository.sh(f"git clone -q . ../origin; {setup}")
    state = repository.git_state()
    run = repository.do(change)
    repository.sh(HOUSEKEEPING)
    assert verdicts(repository.undo(run)) == ["reversed"]
    repository.sh("git update-ref -d refs/remotes/origin/main")
    assert repository.git_state() == state


@pytest.mark.usefixtures("each_way_of_looking")
def test_several_steps_unwind_though_git_status_ran_between_them(repository):
    state = repository.git_state()
    steps = ["git checkout -qb x", "echo 1 > a.py", "git add -A", "touch b.py; git status", "git commit -qm 1", COMMIT]
    assert verdicts(repository.undo(repository.do(*steps))) == [*["reversed"] * 3, "unchanged", *["reversed"] * 2]
    assert repository.git_state() == state


@pytest.mark.parametrize(
    ("change", "theirs"),
    [
        ("git commit -q --allow-empty -m ours", "git commit -q --allow-empty -m theirs"),
        ("git commit -q --allow-empty -m ours", "git commit -q --allow-empty -m theirs; git gc -q"),
        ("git checkout -qb x", "git commit -q --allow-empty -m theirs"),
        ("git add -f .env", "git commit -qm theirs"),
        ("git add -f .env", "git rm -q --cached a.py"),
        ("git branch x", "git checkout -q x"),
    ],
)
def test_work_on_top_keeps_the_whole_repository_as_it_is(repository, change, theirs):
    run = repository.do(f"{change}; mkdir new")
    repository.sh(theirs)
    left = repository.dump()
    (step,) = repository.undo(run).steps
    assert step.reason == "conflict"
    assert "the whole state of the repository .git was left alone" in step.detail
    del left["new"]
    assert repository.dump() == left


@pytest.mark.parametrize("change", ["git tag v1", "git init -q src"])
def test_a_repository_that_was_moved_is_not_taken_for_undone(repository, change):
    run = repository.do(change)
    repository.folder.rename(repository.folder.with_name("moved"))
    assert verdicts(repository.undo(run)) == ["needs_human/conflict"]


def test_a_branch_is_not_pointed_at_a_commit_that_gc_has_removed(repository):
    repository.sh(COMMIT)
    run = repository.do("git commit -q --amend -m other")
    repository.sh("git reflog expire --expire=now --all; git gc -q --prune=now")
    state = repository.git_state()
    (step,) = repository.undo(run).steps
    assert "Git has since deleted commits" in step.detail
    assert repository.git_state() == state


@pytest.mark.parametrize("since", ["", "touch a.py; git status -s; git gc -q"])
def test_a_new_repository_goes(project, since):
    before = project.dump()
    run = project.do("git init -q; git add -A; git commit -qm first; git clone -q . src/nested")
    project.sh(since)
    assert verdicts(project.undo(run)) == ["reversed"]
    assert project.dump() == before


@pytest.mark.parametrize("theirs", ["git commit -q --allow-empty -m theirs", "git branch theirs; git gc -q"])
def test_a_new_repository_with_someones_work_stays_whole(project, theirs):
    run = project.do("git init -q; git add -A; git commit -qm first")
    project.sh(theirs)
    left = project.dump()
    assert verdicts(project.undo(run)) == ["needs_human/conflict"]
    assert project.dump() == left


def test_nested_repositories_and_submodules(repository):
    repository.sh(
        "git clone -q . ../origin; git -c protocol.file.allow=always submodule add -q ../origin sub; "
        "git commit -qm sub; git clone -q --no-hardlinks . nested; git init -q unborn"
    )
    before = without_objects(repository.dump(skip={"objects"}))
    run = repository.do(f"(cd sub; {COMMIT}); (cd nested; {COMMIT}); git add sub; rm -rf unborn", "rm -rf nested sub")
    assert verdicts(repository.undo(run)) == ["reversed", "reversed"]
    assert repository.dump(skip={"objects"}) == before
    repository.sh("git -C nested fsck; git -C sub fsck")


def test_no_hook_filter_or_monitor_runs(repository, tmp_path):
    repository.sh("echo '* filter=mark' > .gitattributes; git add -A; git commit -qm filter")
    script = tmp_path / "mark"
    script.write_text(f'#!/bin/sh\n[ -n "$BY_THE_STEP" ] || touch {tmp_path}/ran\n[ "$1" = filter ] && cat\nexit 0\n')
    script.chmod(0o755)
    repository.sh(
        f"for hook in reference-transaction post-index-change post-checkout; do cp {script} .git/hooks/$hook; done; "
        f"git config filter.mark.clean '{script} filter'; git config filter.mark.smudge '{script} filter'; "
        f"git config core.fsmonitor {script}"
    )
    run = repository.do(f"export BY_THE_STEP=1; {COMMIT}")
    repository.sh("export BY_THE_STEP=1; touch b.py; git status -s; git gc -q")
    assert verdicts(repository.undo(run)) == ["reversed"]
    assert not (tmp_path / "ran").exists()


def test_a_pack_too_large_to_copy_is_no_case_when_git_touches_it(repository):
    repository.sh("for n in 1 2 3; do head -c 9000 /dev/urandom > $n; done; git add .; git commit -qm more; git gc -q")
    limited = Project(repository.folder, repository.ledger, policy=WorkspacePolicy(max_file_bytes=10_000))
    assert verdicts(limited.undo(limited.do("cp 1 again; git add again; git commit -qm again"))) == ["reversed"]


def test_a_lock_that_someone_held_does_not_come_back(repository):
    repository.sh("touch .git/index.lock")
    assert verdicts(repository.undo(repository.do(f"rm .git/index.lock; {COMMIT}"))) == ["reversed"]
    assert not (repository / ".git/index.lock").exists()


def test_a_repository_that_git_has_locked_is_left_until_a_retry(repository):
    state, run = repository.git_state(), repository.do(COMMIT)
    repository.sh("touch .git/index.lock")
    (step,) = repository.undo(run).steps
    assert ".git/index.lock" in step.detail
    repository.sh("rm .git/index.lock")
    assert verdicts(repository.retry(step)) == ["reversed"]
    assert repository.git_state() == state


@pytest.mark.parametrize("folder_of_the_workspace", ["../linked", "src"])
def test_a_git_directory_outside_the_folder_is_reported(repository, folder_of_the_workspace):
    repository.sh("git worktree add -q ../linked")
    inner = Project(repository / folder_of_the_workspace, repository.ledger)
    assert verdicts(inner.undo(inner.do("touch *.py new; git status -s"))) == ["reversed"]
    report = inner.undo(inner.do("touch new; git add new; git commit -qm new"))
    assert verdicts(report) == ["reversed", "needs_human/irreversible"]
    assert f"the git directory {repository / '.git'}" in report.summary
