"""A look misses no change, and reads and stores only what changed."""

import mmap
import os
from pathlib import Path

import pytest

from rollback_ledger.connectors.workspace import WorkspacePolicy, entries, scanning, watching
from rollback_ledger.connectors.workspace.folder import Folder
from rollback_producers.site import Site
from tests.support.waiting import until
from tests.workspace.projects import verdicts


@pytest.fixture
def looked_at(folder, tmp_path):
    return Folder(folder, Site(tmp_path / "site"), WorkspacePolicy())


@pytest.fixture
def watched(monkeypatch):
    monkeypatch.setattr(scanning, "LARGE_FOLDER", 0)


def let_settle(looked_at):
    """Return a look after which no file is read again merely for being new."""
    clock = looked_at.root.parent / "clock"
    newest = max(path.lstat().st_ctime_ns for path in looked_at.root.rglob("*"))
    until(lambda: clock.touch() or entries.has_settled(newest, clock.stat().st_ctime_ns))
    return looked_at.look()


@pytest.mark.parametrize("name", ["a.py", "node_modules/index.js"])
def test_a_rewrite_within_one_tick_of_a_coarse_clock(looked_at, monkeypatch, name):
    real, tick = os.lstat, looked_at.root.stat().st_ctime_ns + 1

    def frozen(*arguments, **options):
        return os.stat_result(tuple(real(*arguments, **options)), {"st_ctime_ns": tick, "st_mtime_ns": tick})

    monkeypatch.setattr(os, "lstat", frozen)
    (path := looked_at.root / name).parent.mkdir(exist_ok=True)
    path.write_text("1")
    looked_at.look()
    before = looked_at.look()
    path.write_text("2")
    assert looked_at.changed(before, looked_at.look()) == (name,)


@pytest.mark.usefixtures("each_way_of_looking")
def test_a_rewrite_that_puts_the_time_back(looked_at):
    before, path = let_settle(looked_at), looked_at.root / "a.py"
    times = path.stat().st_atime_ns, path.stat().st_mtime_ns
    path.write_text("z\n")
    os.utime(path, ns=times)
    assert looked_at.changed(before, looked_at.look()) == ("a.py",)


@pytest.mark.usefixtures("each_way_of_looking")
def test_a_second_write_through_a_memory_map(looked_at):
    with (looked_at.root / "a.py").open("r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[0] = ord("1")
        before = let_settle(looked_at)
        memory[0] = ord("2")
    assert looked_at.changed(before, looked_at.look()) == ("a.py",)


@pytest.mark.usefixtures("watched")
@pytest.mark.parametrize(
    "change",
    [
        "ln a.py twin; echo x >> twin",
        "ln a.py twin; echo x >> twin; rm twin",
        "ln a.py twin; echo x >> twin; mv twin other; mv b.py other",
        "mkdir new; ln a.py new/twin; echo x >> new/twin; rm -r new",
    ],
)
def test_a_quick_look_sees_a_write_through_a_new_hard_link(project, looked_at, change):
    before = let_settle(looked_at)
    project.sh(change)
    assert "a.py" in looked_at.changed(before, looked_at.look(quick=True))


@pytest.mark.usefixtures("watched")
def test_someones_write_that_inotify_missed_is_not_taken_for_the_steps(project, looked_at, tmp_path):
    let_settle(looked_at)
    project.do("true")
    os.link(project / "a.py", tmp_path / "outside")
    (tmp_path / "outside").write_text("theirs")
    let_settle(looked_at)
    assert verdicts(project.undo(project.do("rm b.py"))) == ["needs_human/conflict"]
    assert project.sh("cat a.py b.py") == "theirsb\n"


@pytest.mark.usefixtures("watched")
def test_more_events_than_the_kernel_queues(looked_at):
    limit = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    if limit > 100_000:
        pytest.skip("the queue is too long to fill here")
    before = let_settle(looked_at)
    for _ in range(limit):
        os.utime(looked_at.root / "a.py")
        os.utime(looked_at.root / "b.py")
    (looked_at.root / "src/empty/new").touch()
    assert looked_at.changed(before, looked_at.look(quick=True)) == ("src/empty/new",)


@pytest.mark.usefixtures("watched")
def test_a_file_system_that_cannot_be_watched(looked_at, monkeypatch):
    monkeypatch.setattr(watching, "_LOCAL_FILE_SYSTEMS", ())
    before = let_settle(looked_at)
    (looked_at.root / "src/c.py").write_text("x")
    assert looked_at.changed(before, looked_at.look(quick=True)) == ("src/c.py",)


def test_in_a_large_folder_only_what_changed_is_read_and_stored(looked_at, monkeypatch):
    for number in range(scanning.LARGE_FOLDER):
        (looked_at.root / f"file{number}").write_text(f"{number}")
    let_settle(looked_at)
    read, real = [], scanning.pieces_of
    monkeypatch.setattr(scanning, "pieces_of", lambda path: read.append(os.path.basename(path)) or real(path))  # noqa: PTH119

    def stored():
        return sum(path.stat().st_size for path in looked_at.site.directory.rglob("*") if path.is_file())

    size = stored()
    (looked_at.root / "file1999").write_text("changed")
    looked_at.look()
    assert (read, stored() - size < 500) == ([b"file1999"], True)
