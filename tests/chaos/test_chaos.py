import subprocess
import sys

from tests.support.tools import ROOT


def test_a_short_storm_on_sqlite_breaks_no_promise():
    command = [sys.executable, "-m", "tests.chaos", "--log", "sqlite", "--runs", "250", "--seed", "1"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, " 0 violations" in done.stdout) == (0, True), done.stdout + done.stderr
