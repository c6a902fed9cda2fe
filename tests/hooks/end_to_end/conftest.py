import fcntl
import hashlib
import os
import subprocess
from pathlib import Path

import pytest

from tests.hooks.end_to_end.agents import Codex, Gemini
from tests.hooks.end_to_end.offline import Offline
from tests.hooks.end_to_end.project import Project
from tests.support.tools import ROOT, require


@pytest.fixture(scope="session")
def programs():
    """The folder that holds the pinned CLIs from npm, installed once into the user's cache."""
    npm, pins = require("npm", "install npm"), (ROOT / "tools/coding-agents/package.json").read_bytes()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = cache / f"rollback-ledger/coding-agents-{hashlib.sha256(pins).hexdigest()[:12]}"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "installed").exists():
            (folder / "package.json").write_bytes(pins)
            subprocess.run([npm, "install", "--ignore-scripts", "--no-audit", "--no-fund"], cwd=folder, check=True)
            (folder / "installed").touch()
    return folder / "node_modules/.bin"


@pytest.fixture
def offline(tmp_path):
    offline = Offline(tmp_path.resolve())
    yield offline
    offline.close()


@pytest.fixture
def project(tmp_path, offline):
    return Project(tmp_path.resolve() / "my project", offline)


@pytest.fixture(params=[Gemini, Codex], ids=lambda kind: kind.name)
def agent(request, programs, offline, project):
    project.ledger("hooks", "install", request.param.name)
    return request.param(programs, offline, project.path)
