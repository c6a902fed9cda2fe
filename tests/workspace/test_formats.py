"""`format-1` is what that format wrote for a step that removed a file. It is never made again."""

import shutil
from pathlib import Path

import pytest

from rollback_ledger import LedgerError
from rollback_ledger.connectors.workspace import journal, undoing
from rollback_ledger.connectors.workspace.folder import foresee
from rollback_producers.site import Site


@pytest.fixture
def site(folder, tmp_path):
    site = Site(tmp_path / "site")
    shutil.copytree(Path(__file__).with_name("format-1"), journal.directory_for(site, folder))
    (folder / "a.py").unlink()
    return site


def test_a_journal_in_format_1_still_opens(site, folder):
    unseen = ("It changed node_modules, which the policy leaves out of snapshots.",)
    assert foresee(folder, site, ["run:1"]) == {"run:1": undoing.Foresight(("a.py",), (), unseen)}


def test_a_newer_format_is_refused_and_kept(site, folder):
    path = journal.directory_for(site, folder) / "journal"
    path.write_bytes(newer := path.read_bytes().replace(b"folder 1 ", b"folder 2 "))
    with pytest.raises(LedgerError, match="written by a newer Rollback Ledger"):
        foresee(folder, site, [])
    assert path.read_bytes() == newer
