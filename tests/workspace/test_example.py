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


def test_the_code_on_the_page(tmp_path):
    code = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "workspace.md").read_text(), re.DOTALL)
    printed = subprocess.check_output([sys.executable, "-c", "\n".join(code)], text=True)
    assert "was rolled back (2 reversed)" in printed
    assert "ok: After the last undo" in printed
    assert [path.name for path in (tmp_path / "project").iterdir()] == [".env"]
