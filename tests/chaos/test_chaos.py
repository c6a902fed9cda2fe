import subprocess
import sys

import pytest

from tests.support.tools import ROOT


@pytest.mark.parametrize("servers", ["0", "2"])
def test_a_short_storm_on_sqlite_breaks_no_promise(servers):
    command = [sys.executable, "-m", "tests.chaos", "--log", "sqlite", "--runs", "250", "--seed", "1"]
    command += ["--servers", servers]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, " 0 violations" in done.stdout) == (0, True), done.stdout + done.stderr
