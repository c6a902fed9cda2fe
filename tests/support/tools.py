import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "rollback_ledger"]


def require(program, how_to_get_it):
    """The path of a program. Without it the test is skipped, except in CI, where it fails."""
    path = shutil.which(program)
    if path is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{program} is missing: {how_to_get_it}")
    return path


def cli(*arguments, expect=0, **options):
    """Run the real command, and check its exit code and that it printed no traceback."""
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=150, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == expect, done.stdout + done.stderr
    return done
