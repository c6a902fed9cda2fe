import json
import os
import time

from rollback_ledger import Ledger
from tests.support.helpdesk import failing, outcome
from tests.support.tools import cli


def prune(url, *options):
    printed = json.loads(cli("prune", "--url", url, "--json", *options).stdout)
    return printed["pruned"]["snapshots"], printed["kept"]["snapshots"]


def overwrite(files, path, old=None):
    path.write_text(old or path.name)
    files.write(path, "new")


def saved(tmp_path):
    return sorted(path.read_text() for path in tmp_path.glob("**/snapshots/*/content"))


def test_prune_keeps_what_unfinished_runs_need(catalog, files, folder, url, tmp_path):
    with Ledger(catalog, url) as ledger:
        with ledger.run():
            overwrite(files, folder / "completed")
            overwrite(files, folder / "twin", old="running")
        with failing(ledger) as undone:
            overwrite(files, folder / "rolled back")
        with failing(ledger) as stuck:
            overwrite(files, folder / "case")
            (folder / "case").write_text("theirs")
        with ledger.run() as paused:
            overwrite(files, folder / "paused")
            paused.pause(3600)
        assert outcome(ledger, undone) + outcome(ledger, stuck) == ["reversed", "needs_human/conflict"]
        with failing(ledger) as running:
            overwrite(files, folder / "running")
            assert prune(url) == (2, 3)
            assert saved(tmp_path) == ["case", "paused", "running"]
        assert (outcome(ledger, running), (folder / "running").read_text()) == (["reversed"], "running")


def test_a_rollback_after_a_prune_undoes_what_it_still_can_and_says_so(ledger, files, folder, sqlite_url):
    with ledger.run() as run:
        files.write(folder / "created", "x")
        files.append_line(folder / "log", "x")
        overwrite(files, folder / "overwritten")
    assert "Pruned 1 snapshot (11 bytes)" in cli("prune", "--url", sqlite_url).stdout
    ledger.rollback(run.id)
    assert outcome(ledger, run) == ["reversed", "reversed", "needs_human/undo_failed"]
    assert "The snapshot was pruned" in ledger.cases()[0].detail
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"overwritten": "new"}


def test_a_dry_run_and_an_age(ledger, files, folder, sqlite_url, tmp_path):
    with ledger.run():
        overwrite(files, folder / "old")
        two_days_ago = time.time() - 2 * 86_400
        os.utime(next(tmp_path.glob("**/snapshots/*/step-*")), (two_days_ago, two_days_ago))
        overwrite(files, folder / "recent")
    assert (prune(sqlite_url, "--dry-run"), saved(tmp_path)) == ((2, 0), ["old", "recent"])
    assert (prune(sqlite_url, "--older-than", "1.5"), saved(tmp_path)) == ((1, 1), ["recent"])


def test_another_ledgers_snapshots_at_the_same_site_are_kept(catalog, files, folder, tmp_path, monkeypatch):
    monkeypatch.setenv("ROLLBACK_LEDGER_SITE", str(tmp_path / "site"))
    for name in ("one", "two"):
        with Ledger(catalog, f"sqlite:///{name}.db") as ledger, ledger.run("same id"):
            overwrite(files, folder / name)
            overwrite(files, folder / "both")
    assert (prune("sqlite:///one.db"), saved(tmp_path)) == ((1, 2), ["both", "two"])
    assert (prune("sqlite:///two.db"), saved(tmp_path)) == ((2, 0), [])
