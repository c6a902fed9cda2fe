"""An undo brings back exactly what was there."""

import os
import socket

import pytest

from tests.files.permissions import ACCESS, acl, give_away, set_attribute
from tests.workspace.projects import dump, verdicts

CHANGES = {
    "edits": ("", "sed -i s/a/z/ *.py; echo more >> src/c.py; : > .env"),
    "everything removed": ("", "rm -rf src *.py .env"),
    "the folder itself removed": ("", "cd ..; rm -rf work"),
    "the folder itself replaced by a link": ("", "cd ..; mv work other; ln -s other work"),
    "new folders": ("", "mkdir -p x/y/z; echo 1 > x/y/f"),
    "modes": ("", "chmod 4711 a.py; chmod 700 src .; chmod 555 src/empty"),
    "a read-only folder removed": ("chmod 555 src", "chmod 755 src; rm -r src"),
    "links": ("ln -s a.py l; ln -s ./gone//x/ dangling", "ln -sfn b.py l; rm dangling; ln -s src new"),
    "a file that became a link": ("", "ln -sf b.py a.py"),
    "a file that became a folder": ("", "rm a.py; mkdir a.py; echo x > a.py/inner"),
    "a folder that became a file": ("", "rm -r src; echo x > src"),
    "renames": ("", "mv a.py t; mv b.py a.py; mv t b.py; mv src lib"),
    "a hard link made": ("", "ln a.py twin; echo x >> twin"),
    "a hard link that came and went": ("", "ln a.py twin; echo x >> twin; rm twin"),
    "a hard link removed": ("ln a.py src/twin", "rm a.py"),
    "both hard links removed": ("ln a.py src/twin", "rm a.py src/twin"),
    "a write through a hard link": ("ln a.py src/twin", "echo x >> src/twin"),
    "a hard link broken, with the same content": ("ln a.py twin", "sed -i s/q/q/ twin"),
    "equal files joined": ("cp a.py twin", "ln -f a.py twin"),
    "odd names": (r"touch $'new\nline' $'\xff\xfe' ' -x'", r"rm ./*line $'\xff\xfe' ' -x'; mkdir $'\xe9'; touch '{}'"),
    "pipes": ("mkfifo -m 640 pipe", "rm pipe; mkfifo other"),
    "a file of several chunks": ("head -c 3000000 /dev/urandom > big", "truncate -s 5 big"),
    "many files": ("mkdir many; for n in {1..100}; do echo $n > many/$n; done", "rm -r many"),
    "a cache": ("mkdir __pycache__; echo 1 > __pycache__/a.pyc", "rm -r __pycache__; mkdir src/__pycache__"),
}


@pytest.mark.usefixtures("each_way_of_looking")
@pytest.mark.parametrize(("setup", "change"), CHANGES.values(), ids=CHANGES)
def test_it_is_restored_exactly(project, setup, change):
    project.do("true")
    project.sh(setup)
    before = project.dump()
    run = project.do(change)
    assert project.dump() != before
    assert verdicts(project.undo(run)) == ["reversed"]
    assert project.dump() == before


def test_only_a_file_whose_content_is_put_back_gets_a_new_time(project):
    project.sh("touch -d @1000 a.py b.py .env")
    project.undo(project.do("echo x > a.py; mv b.py moved; chmod 600 .env"))
    assert [(project / name).stat().st_mtime == 1000 for name in ("a.py", "b.py", ".env")] == [False, True, True]


def test_owners_and_attributes_come_back(project):
    set_attribute(project / "a.py", "user.note", b"kept")
    set_attribute(project / "src", ACCESS, acl())
    give_away(project / "b.py")
    before = project.dump()
    assert verdicts(project.undo(project.do("rm -r *.py src"))) == ["reversed"]
    assert project.dump() == before


def test_a_folder_that_became_a_link_is_not_followed(project, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "c.py").write_text("not ours")
    before = project.dump(), dump(outside)
    assert verdicts(project.undo(project.do(f"rm -r src; ln -s {outside} src"))) == ["reversed"]
    assert (project.dump(), dump(outside)) == before


def test_a_write_to_a_file_that_has_a_name_outside_is_undone_there_too(project, tmp_path):
    os.link(project / "a.py", tmp_path / "outside")
    assert verdicts(project.undo(project.do("echo x >> a.py"))) == ["reversed"]
    assert (tmp_path / "outside").read_text() == "a\n"


def test_a_hard_link_to_the_outside_cannot_be_made_again(project, tmp_path):
    os.link(project / "a.py", tmp_path / "outside")
    report = project.undo(project.do("rm a.py"))
    assert verdicts(report) == ["reversed", "needs_human/irreversible"]
    assert "a.py, which had a hard link outside" in report.summary
    assert (project / "a.py").read_text() == "a\n"


def test_a_socket_comes_back_only_as_a_name(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
    before = project.dump()
    assert verdicts(project.undo(project.do("rm socket"))) == ["reversed", "needs_human/irreversible"]
    assert project.dump() == before


def test_steps_on_one_file_unwind(project):
    before = project.dump()
    run = project.do("echo 1 > a.py", "echo 2 > a.py", "echo 1 > a.py", "rm a.py", "mkdir a.py", "ls", "mv a.py z")
    assert verdicts(project.undo(run)) == [*["reversed"] * 5, "unchanged", "reversed"]
    assert project.dump() == before


def test_what_the_step_did_not_touch_stays(project):
    run = project.do("echo x > a.py; touch b.py")
    project.sh("echo mine > b.py; echo mine > src/new; rm .env")
    expected = project.dump() | {"a.py": (*project.dump()["a.py"][:3], b"a\n", {}, {"a.py"})}
    assert verdicts(project.undo(run)) == ["reversed"]
    assert project.dump() == expected
