import json
import os
import subprocess
import sys

import pytest
from uv import find_uv_bin

from tests.demo.support import QUICK, assert_honest
from tests.support.tools import ROOT


def run(*command):
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    done = subprocess.run([str(word) for word in command], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.timeout(600)
def test_the_demo_runs_from_a_wheel_with_only_the_required_dependencies(tmp_path):
    uv, venv = find_uv_bin(), tmp_path / "venv"
    run(uv, "build", "--wheel", "--python", sys.executable, "--out-dir", tmp_path / "dist", ROOT)
    run(uv, "venv", "--python", sys.executable, venv)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    run(uv, "pip", "install", "--python", venv, "--constraints", ROOT / "requirements-dev.txt", wheel)
    installed = {package["name"] for package in json.loads(run(uv, "pip", "list", "--python", venv, "--format=json"))}
    assert not installed & {"msal", "pytest"}

    assert_honest(json.loads(run(venv / "bin" / "rollback-ledger", "demo", *QUICK, "--json", "--html", "demo.html")))
    assert "Was it really undone?" in (tmp_path / "demo.html").read_text()
