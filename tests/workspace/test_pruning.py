import json

import pytest

from rollback_ledger import Catalog, Ledger, NotRolledBack
from rollback_ledger.connectors.files.pruning import prune
from rollback_ledger.connectors.workspace.folder import Folder
from rollback_ledger.connectors.workspace.policy import WorkspacePolicy
from rollback_producers.step import Step
from tests.support.tools import cli
from tests.workspace.projects import Project, verdicts


def stored(site):
    return b"".join(path.read_bytes() for path in site.directory.rglob("*") if path.is_file())


def test_prune_keeps_what_an_open_case_or_an_unfinished_run_needs(folder, sqlite_url):
    with Ledger(Catalog("coder"), sqlite_url) as ledger:
        project, site = Project(folder, ledger), ledger._runtime.session.site
        finished, stuck = project.do("rm .env"), project.do("echo x > a.py; touch new")
        project.sh("echo mine > a.py")
        (case,) = project.undo(stuck).steps
        with ledger.run() as running:
            project.workspace.run("rm b.py")
            printed = json.loads(cli("prune", "--url", sqlite_url, "--json").stdout)
            assert (printed["pruned"]["snapshots"], printed["kept"]["snapshots"]) == (1, 2)
            assert b"KEY=1" not in stored(site)
            project.workspace.run("rm -r src")
        project.sh("echo x > a.py; touch new2")
        assert verdicts(project.retry(case)) + verdicts(project.undo(running.id)) == ["reversed"] * 3
        assert project.sh("cat a.py b.py src/c.py") == "a\nb\nc\n"
        (step,) = project.undo(finished).steps
        assert (step.reason, "was pruned" in step.detail) == ("undo_failed", True)


def test_once_no_step_is_left_nothing_is_kept(project):
    client, site = project.ledger._runtime.client, project.ledger._runtime.session.site
    with project.ledger.run(), project.workspace.step("in use"):
        (project / "a.py").unlink()
        assert prune(client, site).pruned.snapshots == 0
    assert prune(client, site, older_than=3600).pruned.snapshots == 0
    foretold = prune(client, site, dry_run=True)
    assert b"KEY=1" in stored(site)
    assert prune(client, site) == foretold
    assert (foretold.pruned.snapshots, list(site.directory.glob("snapshots/folders/*"))) == (1, [])
    assert verdicts(project.undo(project.do("rm .env"))) == ["reversed"]


def test_a_step_that_is_open_keeps_its_snapshot(project):
    client, site = project.ledger._runtime.client, project.ledger._runtime.session.site
    project.do("rm a.py")
    folder = Folder(project.folder, site, WorkspacePolicy())
    folder.begin(Step("other:1", "other", "hook", {}, "key"), before := folder.look())
    for change in ("rm b.py", "echo 1 > new", "echo 2 > new; rm .env"):
        project.sh(change)
        folder.look()
    assert prune(client, site).pruned.snapshots == 1
    assert folder.record("key", before, folder.look(keep=False)).paths == (".env", "b.py", "new")
    assert b"KEY=1" in stored(site)


def test_a_conversation_never_finishes_so_its_steps_go_by_their_age(folder, sqlite_url):
    def pruned(*options):
        return json.loads(cli("prune", "--url", sqlite_url, "--json", *options).stdout)["pruned"]["snapshots"]

    with Ledger(Catalog("coding-agents"), sqlite_url) as ledger, ledger.run() as run:
        project = Project(folder, ledger)
        project.workspace.run("rm .env")
        run.savepoint("turn")
        project.workspace.run("echo x > a.py")
        project.sh("echo mine > a.py")
        with pytest.raises(NotRolledBack):
            run.rollback_to("turn")
        assert (pruned(), pruned("--older-than", "1e-9")) == (0, 1)
        assert b"KEY=1" not in stored(ledger._runtime.session.site)
