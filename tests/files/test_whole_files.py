import asyncio
import io
import json
import os
import resource
import stat
import tempfile
import tracemalloc
from hashlib import sha256
from pathlib import Path

import pytest

from rollback_ledger import InvalidInput, Ledger
from rollback_ledger.connectors.files import FileRefused
from tests.support.folders import tree
from tests.support.helpdesk import failing, outcome
from tests.support.waiting import PATIENCE

BINARY = bytes(range(256)) * 3


@pytest.fixture(autouse=True)
def contents(folder, monkeypatch):
    monkeypatch.chdir(folder)
    Path("a").write_bytes(BINARY)
    Path("a").chmod(0o750)
    Path("b").write_text("bee")
    Path("b").chmod(0o600)
    Path("link").symlink_to("./a")
    Path("dangling").symlink_to("new")
    Path("sub").mkdir()


A, B = (BINARY, "0o750"), (b"bee", "0o600")
CHANGES = {
    "overwrite": (lambda files: files.write("a", "é"), {"a": ("é".encode(), "0o750")}),
    "create": (lambda files: files.write("new", b"\0\xff", mode=0o640), {"new": (b"\0\xff", "0o640")}),
    "only the mode": (lambda files: files.write("b", "bee", mode=0o644), {"b": (b"bee", "0o644")}),
    "a stream": (lambda files: files.write("b", io.BytesIO(b"xy")), {"b": (b"xy", "0o600")}),
    "pieces": (lambda files: files.write("b", iter([b"x", b"", b"y"])), {"b": (b"xy", "0o600")}),
    "past an event's size": (lambda files: files.write("b", b"x" * 2**21), {"b": (b"x" * 2**21, "0o600")}),
    "through a link": (lambda files: files.write("link", "x"), {"a": (b"x", "0o750")}),
    "through a dangling link": (lambda files: files.write("dangling", "x", mode=0o600), {"new": (b"x", "0o600")}),
    "delete": (lambda files: files.delete("a"), {"a": None}),
    "delete a link": (lambda files: files.delete("link"), {"link": None}),
    "move": (lambda files: files.move("a", "sub/a"), {"a": None, "sub/a": A}),
    "move over a file": (lambda files: files.move("a", "b"), {"a": None, "b": A}),
    "move over a link": (lambda files: files.move("b", "link"), {"b": None, "link": B}),
    "move a link": (lambda files: files.move("link", "b"), {"link": None, "b": "-> ./a"}),
    "copy": (lambda files: files.copy("link", "sub/c"), {"sub/c": A}),
    "copy over a file": (lambda files: files.copy("a", "b"), {"b": A}),
    "make a folder": (lambda files: files.make_directory("sub/x"), {"sub/x": "folder"}),
}


@pytest.mark.parametrize(("change", "difference"), CHANGES.values(), ids=CHANGES)
def test_bytes_modes_and_links_come_back(ledger, files, folder, change, difference):
    before = tree(folder)
    with failing(ledger) as run:
        change(files)
        assert tree(folder) == {name: entry for name, entry in {**before, **difference}.items() if entry}
    assert outcome(ledger, run) == ["reversed"]
    assert tree(folder) == before


def test_steps_that_build_on_each_other_are_undone_in_turn(catalog, files, folder, url):
    before = tree(folder)
    with Ledger(catalog, url) as ledger:
        with failing(ledger) as run:
            files.make_directory("x/y")
            files.append_line("x/y/log", "one")
            files.write("x/y/log", "two")
            files.append_line("x/y/log", "one")
            files.copy("x/y/log", "a")
            files.move("x/y/log", "b")
            files.delete("b")
        assert outcome(ledger, run) == ["reversed"] * 8
    assert tree(folder) == before


def test_what_was_already_so_is_unchanged(ledger, files, folder):
    before = tree(folder)
    with failing(ledger) as run:
        files.write("b", "bee")
        files.make_directory("sub")
        files.copy("a", "link")
    assert outcome(ledger, run) == ["unchanged"] * 3
    assert tree(folder) == before


def swap_folder_for_a_link():
    Path("sub").rename("elsewhere")
    Path("sub").symlink_to("elsewhere")


CONFLICTS = {
    "edited": (lambda files: files.write("a", "ours"), lambda: Path("a").write_text("your")),
    "mode changed": (lambda files: files.write("a", "ours"), lambda: Path("a").chmod(0o700)),
    "deleted": (lambda files: files.write("a", "ours"), lambda: Path("a").unlink()),
    "made again": (lambda files: files.delete("a"), lambda: Path("a").write_text("theirs")),
    "edited after a move": (lambda files: files.move("a", "c"), lambda: Path("c").write_text("theirs")),
    "old name taken": (lambda files: files.move("a", "c"), lambda: Path("a").write_text("theirs")),
    "copy edited": (lambda files: files.copy("a", "c"), lambda: Path("c").write_text("theirs")),
    "folder filled": (lambda files: files.make_directory("x"), lambda: Path("x/theirs").touch()),
    "folder moved": (lambda files: files.write("sub/c", "ours"), lambda: Path("sub").rename("elsewhere")),
    "folder now a link": (lambda files: files.write("sub/c", "ours"), swap_folder_for_a_link),
}


@pytest.mark.parametrize(("ours", "theirs"), CONFLICTS.values(), ids=CONFLICTS)
def test_a_later_edit_by_someone_else_is_a_conflict(ledger, files, folder, ours, theirs):
    with failing(ledger) as run:
        ours(files)
        theirs()
        left = tree(folder)
    assert outcome(ledger, run) == ["needs_human/conflict"]
    assert tree(folder) == left


def test_another_runs_later_write_of_the_same_bytes_stands(ledger, files):
    for run_id in ("first", "second"):
        with ledger.run(run_id):
            files.write("a", "same")
    ledger.rollback("first")
    assert outcome(ledger, "first") == ["needs_human/conflict"]
    assert Path("a").read_text() == "same"


def test_editing_the_source_of_a_copy_is_no_conflict(ledger, files):
    with failing(ledger) as run:
        files.copy("a", "c")
        Path("a").write_text("theirs")
    assert (outcome(ledger, run), Path("c").exists()) == (["reversed"], False)


def test_an_undo_goes_to_the_file_that_a_link_pointed_to_at_the_time(ledger, files):
    with failing(ledger) as run:
        files.write("link", "bee")
        Path("link").unlink()
        Path("link").symlink_to("b")
    assert outcome(ledger, run) == ["reversed"]
    assert (Path("a").read_bytes(), Path("b").read_text()) == (BINARY, "bee")


def test_a_move_between_two_names_of_one_file(ledger, files, folder):
    os.link("a", "twin")
    before = tree(folder)
    with failing(ledger) as run:
        files.move("a", "twin")
        assert not Path("a").exists()
    assert (outcome(ledger, run), tree(folder)) == (["reversed"], before)


def test_a_move_to_another_file_system(ledger, files, folder):
    memory = Path("/dev/shm")
    if not os.access(memory, os.W_OK) or memory.stat().st_dev == folder.stat().st_dev:
        pytest.skip("there is no second file system")
    before = tree(folder)
    with tempfile.TemporaryDirectory(dir=memory) as other:
        with failing(ledger) as run:
            files.move("a", Path(other, "a"))
            assert (tree(Path(other)), Path("a").exists()) == ({"a": A}, False)
        assert (outcome(ledger, run), tree(folder), tree(Path(other))) == (["reversed"], before, {})


REFUSALS = {
    "is a folder": lambda files: files.write("sub", "x"),
    "Make the folder first": lambda files: files.write("nowhere/a", "x"),
    "does not exist": lambda files: files.delete("nothing"),
    "sub is a folder": lambda files: files.move("a", "sub"),
    "onto itself": lambda files: files.move("a", "sub/../a"),
    "No such file": lambda files: files.copy("nothing", "c"),
    "not a regular file": lambda files: files.copy("sub", "c"),
    "is a file": lambda files: files.make_directory("a"),
    "Is a directory": lambda files: files.append_line("sub", "x"),
    "No such file or directory": lambda files: files.append_line("nowhere/log", "x"),
    "too long": lambda files: files.delete("x" * 300),
}


@pytest.mark.parametrize(("words", "change"), REFUSALS.items(), ids=REFUSALS)
def test_what_cannot_be_done_is_refused_and_changes_nothing(ledger, files, folder, words, change):
    before = tree(folder)
    with pytest.raises(FileRefused, match=words), ledger.run() as run:
        change(files)
    assert outcome(ledger, run) in ([], ["not_applied"])
    assert tree(folder) == before


def test_a_pipe_is_refused_without_waiting_on_it(ledger, files):
    os.mkfifo("pipe")
    with ledger.run():
        for change in (lambda: files.write("pipe", "x"), lambda: files.append_line("pipe", "x")):
            with pytest.raises(FileRefused, match=r"special file|not a regular file"):
                change()


@pytest.mark.parametrize(
    "change",
    [
        lambda files: files.write("", "x"),
        lambda files: files.write(None, "x"),
        lambda files: files.write("a\0", "x"),
        lambda files: files.write("a", None),
        lambda files: files.write("a", {"key": 1}),
        lambda files: files.write("a", io.StringIO("text")),
        lambda files: files.write("a", "\ud800"),
        lambda files: files.write("a", "x", mode="644"),
        lambda files: files.append_line("a", "one\nforged"),
        lambda files: files.append_line("a", b"bytes"),
    ],
)
def test_wrong_arguments_are_refused(ledger, files, folder, change):
    before = tree(folder)
    with pytest.raises(InvalidInput), ledger.run() as run:
        change(files)
    assert (outcome(ledger, run), tree(folder)) == ([], before)


@pytest.mark.parametrize(
    ("change", "limit"),
    [
        (lambda files: files.write("big", "small"), 2**21),
        (lambda files: files.write("b", bytes(2**22)), 2**21),
        (lambda files: files.append_line("big", "half of this fits"), 2**22 + 9),
    ],
    ids=["the snapshot", "the content", "a line"],
)
def test_nothing_changes_when_there_is_no_room(ledger, files, folder, change, limit):
    Path("big").write_bytes(bytes(2**22))
    before, limits = tree(folder), resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(FileRefused, match="too large"), ledger.run() as run:
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limits[1]))
        try:
            change(files)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (outcome(ledger, run), tree(folder)) == (["not_applied"], before)


def test_a_new_file_gets_the_usual_mode(ledger, files):
    earlier = os.umask(0o027)
    try:
        with ledger.run():
            files.write("new", "x")
    finally:
        os.umask(earlier)
    assert stat.S_IMODE(Path("new").stat().st_mode) == 0o640


def test_the_log_gets_a_hash_and_the_private_site_gets_the_bytes(ledger, files, tmp_path):
    with ledger.run() as run:
        files.write("b", "confidential")
        files.append_line("b", "x")
    args = ledger.report(run.id).steps[0].args
    assert args["sha256"] == sha256(b"confidential").hexdigest()
    assert "confidential" not in json.dumps(args)
    site = tmp_path / "ledger.db-site"
    assert (site / "snapshots" / sha256(b"bee").hexdigest() / "content").read_bytes() == b"bee"
    assert [path for path in [site, *site.glob("*/**/*")] if path.stat().st_mode & 0o077] == []


def test_a_damaged_snapshot_is_not_restored(ledger, files, tmp_path):
    with failing(ledger) as run:
        files.write("b", "ours")
        next(tmp_path.glob("ledger.db-site/snapshots/*/content")).write_text("rot")
    assert (outcome(ledger, run), Path("b").read_text()) == (["needs_human/undo_failed"], "ours")


def test_large_files_are_never_loaded(ledger, files):
    size = 24 * 2**20
    with Path("big").open("wb") as file:
        file.truncate(size)
    tracemalloc.start()
    try:
        with failing(ledger) as run, Path("big").open("rb") as stream:
            files.append_line("big", "x")
            files.write("a", stream)
            files.delete("big")
        assert outcome(ledger, run) == ["reversed"] * 3
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (Path("big").stat().st_size, peak < size / 2) == (size, True)


async def test_an_async_agent_calls_them_in_a_thread(catalog, files, folder, sqlite_url):
    before = tree(folder)
    async with Ledger(catalog, sqlite_url) as ledger:
        with pytest.raises(KeyError):
            async with ledger.run() as run:
                await asyncio.to_thread(files.write, "a", "x")
                raise KeyError
        assert (await ledger.wait_async(run.id, PATIENCE)).status == "rolled_back"
    assert tree(folder) == before
