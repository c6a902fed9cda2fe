"""What people are shown of the files connector's steps."""

import os
from contextlib import closing
from hashlib import sha256
from pathlib import Path

import pytest

from rollback_ledger import Catalog, Ledger
from rollback_ledger.connectors.files import FileActions
from rollback_ledger.reaching.locations import locate
from rollback_processors.differences import file_values_of
from rollback_processors.file_words import arguments_in_words, facts_of
from rollback_schemas.vocabulary import Reversibility
from tests.support.helpdesk import failing, outcome

FILE = Reversibility.FILE_STATE
A, B = Path("a"), Path("b")


def checksum(text):
    return f"(checksum {sha256(text.encode()).hexdigest()[:12]})"


@pytest.fixture
def conflict(sqlite_url):
    """The step of an action, after which someone else did something."""

    def step_after(action, meddling):
        A.write_text("old")
        A.chmod(0o640)
        catalog = Catalog("desk")
        files = FileActions(catalog)
        with Ledger(catalog, sqlite_url) as ledger:
            with failing(ledger, "r"):
                action(files)
                meddling()
            assert outcome(ledger, "r") == ["needs_human/conflict"]
        with closing(locate(sqlite_url).open(decides=False)) as log:
            return log.queries.state("r").steps[1]

    return step_after


def rows(step):
    return [(row.path, row.before, row.after, row.read) for row in file_values_of(step).differences]


def test_someone_elses_change_of_permissions_comes_before_the_actions_own_change(conflict):
    step = conflict(lambda files: files.write(A, "new"), lambda: A.chmod(0o4755))
    written = f"what the action put there {checksum('new')}"
    assert rows(step) == [
        ("permissions", "rw-r-----", "rw-r-----", "rwsr-xr-x"),
        ("content", f"the original {checksum('old')}", written, written),
    ]
    assert file_values_of(step).wholes["before"] == {
        "what is there": "a file",
        "content": f"the original {checksum('old')}",
        "permissions": "rw-r-----",
        "owner": f"user {A.stat().st_uid}, group {A.stat().st_gid}",
        "access list and extra attributes": "none",
        "shared with other names": "no",
    }


def test_a_move_names_both_of_its_ends(conflict):
    assert rows(conflict(lambda files: files.move(A, B), lambda: B.write_text(""))) == [
        ("destination: content", "(absent)", f"what the action put there {checksum('old')}", "empty"),
        ("source: what is there", "a file", "nothing", "nothing"),
        ("destination: what is there", "nothing", "a file", "a file"),
    ]


def test_a_link_in_place_of_a_deleted_file(conflict):
    assert rows(conflict(lambda files: files.delete(A), lambda: A.symlink_to("elsewhere"))) == [
        ("what is there", "a file", "nothing", "a symbolic link"),
        ("points to", "(absent)", "(absent)", "elsewhere"),
    ]


def test_a_new_folder_that_someone_has_used(conflict):
    assert rows(conflict(lambda files: files.make_directory(B), lambda: (B / "theirs").touch())) == [
        ("what is there", "nothing", "an empty folder", "a folder with something in it")
    ]


def test_a_second_name_for_a_copy(conflict):
    step = conflict(lambda files: files.copy(A, B), lambda: os.link(B, "c"))
    assert rows(step)[0] == ("shared with other names", "(absent)", "no", f"yes, as file number {B.stat().st_ino}")


def test_snapshots_of_format_1_are_read_and_those_of_another_shape_are_left_alone(conflict):
    step = conflict(lambda files: files.write(A, "new"), A.unlink)
    old = {"kind": "file", "sha256": "0" * 64, "mode": 0o644, "target": "", "owner": [7, 8]}
    _, _, read = facts_of(step, [[old], [old], [old | {"sha256": "1" * 64, "attributes": "2" * 64}]])
    assert (read["content"], read["owner"]) == ("something else (checksum 111111111111)", "user 7, group 8")
    assert read["access list and extra attributes"] == "some (checksum 222222222222)"
    for other in ({"mode": 420}, [old | {"size": 1}], [old | {"mode": -1}], [old | {"kind": "door"}], [old, old]):
        assert facts_of(step, [[old], None, other]) is None


def test_only_the_connectors_own_arguments_are_reworded():
    args = {"path": "/a", "content": "**********", "sha256": "f" * 64, "mode": 420}
    assert arguments_in_words("files.write", FILE, args) == {
        "path": "/a",
        "content": "not recorded",
        "checksum": "f" * 12,
        "permissions": "rw-r--r--",
    }
    folder = arguments_in_words("files.make_directory", FILE, {"path": "/a", "mode": 0o750})
    assert folder == {"path": "/a", "permissions at most": "rwxr-x---"}
    for own in (
        ("set_fan", FILE, args),
        ("files.write", Reversibility.STATEFUL_EXTERNAL, args),
        ("files.write", FILE, {"path": "/a", "mode": 420}),
    ):
        assert arguments_in_words(*own) == own[2]
