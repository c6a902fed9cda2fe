import shutil

import pytest

from rollback_ledger.hooks.project import Project
from tests.hooks.playing import SETTINGS, Agent, command


def _move_in(monkeypatch, base, root):
    monkeypatch.setenv("HOME", str(base / "home"))
    monkeypatch.setenv("XDG_STATE_HOME", str(base / "state"))
    (root / "src").mkdir(parents=True)
    for name in ("src/app.py", "notes.txt", ".env"):
        (root / name).write_text(f"the first {name}\n")
    monkeypatch.chdir(root)
    return root


def _stop_helpers(base):
    for state in base.glob("state/rollback-ledger/projects/*"):
        Project(base, state).stop_helper()


@pytest.fixture
def own_root(tmp_path, monkeypatch):
    """A project with no hooks yet, and a record of its own."""
    yield _move_in(monkeypatch, tmp_path, tmp_path / "project")
    _stop_helpers(tmp_path)


@pytest.fixture(scope="module")
def shared_base(tmp_path_factory):
    base = tmp_path_factory.mktemp("hooks")
    yield base
    _stop_helpers(base)


@pytest.fixture
def root(shared_base, monkeypatch):
    """A project with every agent's hooks. A module's tests share its helper, which is slow to start."""
    root = shared_base / "project"
    for path in root.glob("*"):
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
    _move_in(monkeypatch, shared_base, root)
    for name in SETTINGS:
        command("hooks", "install", name)
    return root


@pytest.fixture(params=SETTINGS)
def agent(request, root):
    return Agent(request.param, root)


@pytest.fixture
def claude(root):
    return Agent("claude-code", root)


@pytest.fixture
def codex(root):
    return Agent("codex", root)


@pytest.fixture
def gemini(root):
    return Agent("gemini", root)
