import subprocess
import sys

import pytest

from tests.support.folders import tree
from tests.support.tools import ROOT


@pytest.mark.parametrize(("names", "steps"), [("abcd", 5), ("", 2)], ids=["four files", "an empty folder"])
def test_the_example_changes_a_folder_and_gets_it_back(folder, names, steps):
    for name in names:
        (folder / name).write_text(name)
    before = tree(folder)
    command = [sys.executable, ROOT / "examples" / "undo_files.py", folder]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "tidy-up.log (11 bytes)" in printed
    assert f"was rolled back ({steps} reversed)" in printed
    assert tree(folder) == before
