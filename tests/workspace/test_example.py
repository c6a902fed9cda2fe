import re
import subprocess
import sys

from tests.support.tools import ROOT, require


def test_the_example_gets_its_repository_back(home):
    require("git", "install git")
    printed = subprocess.check_output([sys.executable, ROOT / "examples" / "undo_commands.py"], text=True)
    before, changed, after = re.findall(r"(?m)^\w+:\n((?:  .*\n)+)", printed)
    assert (before, "commit: wip" in changed) == (after, True)
    assert "was rolled back (2 reversed)" in printed
