"""Random operations on random trees, judged by a dump."""

import os
import random
import shutil
from contextlib import suppress

import pytest

from rollback_ledger.connectors.workspace import WorkspacePolicy, scanning
from rollback_ledger.connectors.workspace.folder import Folder
from tests.workspace.projects import dump

NAMES = ["a", "b", "c d", "new\nline", os.fsdecode(b"\xff"), "a.b"]
SEEDS = int(os.environ.get("WORKSPACE_SEEDS", "12"))


def remove(path):
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink()


def operate(root, chance, times):
    """No operation follows a link, so all stay within the folder."""
    for _ in range(times):
        found = sorted(dump(root).items())
        folders, files = ([root / name for name, entry in found if entry[0][0] == kind] for kind in "d-")
        old = root / chance.choice([name for name, _ in found[1:] if name != "."] or ["a"])
        new, folder = chance.choice(folders) / chance.choice(NAMES), chance.choice(folders)
        file, content = chance.choice(files or [root / "none"]), chance.choice([b"", b"x", b"y", chance.randbytes(9)])
        kind = chance.randrange(12)
        with suppress(OSError):
            if kind < 5 and os.path.lexists(new):
                remove(new)
            match kind:
                case 0:
                    new.write_bytes(content)
                case 1:
                    new.mkdir()
                    (new / chance.choice(NAMES)).write_bytes(content)
                case 2:
                    new.symlink_to(os.path.relpath(old, new.parent))
                case 3:
                    os.link(file, new, follow_symlinks=False)
                case 4:
                    os.mkfifo(new)
                case 5:
                    remove(old)
                case 6 | 7:
                    old.rename(new)
                case 8:
                    file.write_bytes(content)
                case 9:
                    file.chmod(chance.choice([0o400, 0o644, 0o755]))
                case 10:
                    folder.chmod(chance.choice([0o555, 0o700, 0o755]))
                case 11:
                    new.mkdir()


@pytest.mark.usefixtures("each_way_of_looking")
@pytest.mark.parametrize("seed", range(SEEDS))
def test_each_rewind_gives_the_tree_that_was_there(project, seed):
    chance, trees = random.Random(seed), []
    operate(project.folder, chance, 25)
    with project.ledger.run() as run:
        for _ in range(12):
            if trees and chance.random() < 0.25:
                name, tree = trees[index := chance.randrange(len(trees))]
                del trees[index:]
                run.rollback_to(name)
                assert project.dump() == tree
            trees.append((f"point-{chance.random()}", project.dump()))
            run.savepoint(trees[-1][0])
            with project.workspace.step():
                operate(project.folder, chance, chance.randrange(1, 8))
    assert project.undo(run.id).status == "rolled_back"
    assert project.dump() == trees[0][1]


@pytest.mark.parametrize("seed", range(SEEDS * 2))
def test_someones_later_work_survives_and_reversed_is_true(project, seed):
    def look():
        return {name: entry[:4] for name, entry in project.dump().items()}

    chance = random.Random(seed)
    operate(project.folder, chance, 25)
    before = look()
    with project.ledger.run() as run, project.workspace.step():
        operate(project.folder, chance, 6)
    after = look()
    operate(project.folder, chance, 2)
    theirs = look()
    is_clean = project.undo(run.id).status == "rolled_back"
    now = look()
    for name in {*before, *after, *theirs, *now}:
        if theirs.get(name) != after.get(name) or before.get(name) == after.get(name):
            assert now.get(name) == theirs.get(name), name
        if is_clean and before.get(name) != after.get(name):
            assert now.get(name) == before.get(name), name


@pytest.mark.parametrize("seed", range(SEEDS))
def test_quick_looks_see_what_a_dump_sees(project, monkeypatch, seed):
    monkeypatch.setattr(scanning, "LARGE_FOLDER", 0)
    monkeypatch.setattr(scanning, "has_settled", lambda ctime, now: True)  # So that nothing is read without a hint.
    chance, folder = (
        random.Random(seed),
        Folder(project.folder, project.ledger._runtime.session.site, WorkspacePolicy()),
    )
    for _ in range(20):
        look, tree = folder.look(quick=True), project.dump()
        operate(project.folder, chance, chance.randrange(1, 8))
        now = project.dump()
        differing = {name for name in {*tree, *now} if tree.get(name, ())[:4] != now.get(name, ())[:4]}
        assert set(folder.changed(look, folder.look(quick=True))) >= differing
