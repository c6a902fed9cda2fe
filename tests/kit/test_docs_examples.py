import re
import subprocess
import sys

import pytest

from tests.support.tools import ROOT


@pytest.mark.parametrize("page", ["choosing-a-class.md", "testing.md"])
def test_a_pages_examples_pass_as_one_test_file(page, tmp_path, monkeypatch):
    code = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL))
    (tmp_path / "test_page.py").write_text(code)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    done = subprocess.run([sys.executable, "-m", "pytest", "-p", "rollback_ledger"], capture_output=True, text=True)
    assert f" {code.count('def test_')} passed" in done.stdout, done.stdout + done.stderr
