import re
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


def test_the_code_on_the_files_page(folder):
    code = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "files.md").read_text(), re.DOTALL)
    command = [sys.executable, "-c", "\n".join(code)]
    printed = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout
    assert "was rolled back (4 reversed)" in printed
    assert sorted(path.name for path in folder.iterdir()) == [".rollback-ledger", "audit.log"]
    assert (folder / "audit.log").read_text() == "a line that no run owns\n"
