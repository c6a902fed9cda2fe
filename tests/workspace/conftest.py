import pytest

from rollback_ledger import Catalog
from rollback_ledger.connectors.workspace import scanning
from rollback_ledger.testing import MemoryLedger
from tests.workspace.projects import Project


@pytest.fixture
def home(tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    (home / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.com\n[gc]\nautoDetach = false\n")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    return home


@pytest.fixture
def folder(tmp_path, home):
    folder = tmp_path.resolve() / "work"
    (folder / "src" / "empty").mkdir(parents=True)
    for name, text in {"a.py": "a\n", "b.py": "b\n", ".env": "KEY=1\n", "src/c.py": "c\n"}.items():
        (folder / name).write_text(text)
    return folder


@pytest.fixture
def project(folder):
    with MemoryLedger(Catalog("coder")) as ledger:
        yield Project(folder, ledger)


@pytest.fixture(params=["listed", "watched"])
def each_way_of_looking(request, monkeypatch):
    if request.param == "watched":
        monkeypatch.setattr(scanning, "LARGE_FOLDER", 0)
