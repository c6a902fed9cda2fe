"""The platform is simulated, once everything that would act on it has been imported."""

import subprocess
import sys

import pytest

PROGRAM = """
import sys
import urllib.request
import rollback_ledger.reaching.settings
from rollback_ledger import Catalog, Ledger, Subscription
from rollback_ledger.cli import main

sys.platform, url = sys.argv[1:]
"""
OPENS_TWICE = """
for run_id in ("first", "second"):
    with Ledger(Catalog("app"), url) as ledger, ledger.run(run_id):
        pass
"""


def warnings_of(program, platform, url):
    done = subprocess.run([sys.executable, "-c", PROGRAM + program, platform, url], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr.splitlines()


def test_a_program_on_macos_is_told_once_why_it_is_unsupported(sqlite_url):
    (warning,) = warnings_of(OPENS_TWICE, "darwin", sqlite_url)
    assert all(words in warning for words in ("macOS is unsupported", "F_FULLFSYNC", "differ only in case"))


@pytest.mark.parametrize("command", ["doctor", "runs"])
def test_a_command_on_macos_is_told_too(sqlite_url, command):
    assert warnings_of(OPENS_TWICE, "linux", sqlite_url) == []
    (warning,) = warnings_of(f"sys.argv[1:] = [{command!r}, '--url', url]; main()", "darwin", sqlite_url)
    assert warning.startswith("WARNING: macOS is unsupported")


def test_a_subscriber_on_macos_is_told_too(sqlite_url):
    assert warnings_of(OPENS_TWICE, "linux", sqlite_url) == []
    (warning,) = warnings_of("with Subscription('desk', url): pass", "darwin", sqlite_url)
    assert "macOS is unsupported" in warning
