import pytest

from rollback_ledger import Ledger
from tests.agents.office import Office


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    for name in ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")


@pytest.fixture
def office():
    return Office()


@pytest.fixture
def ledger(office, sqlite_url):
    with Ledger(office.tags, sqlite_url) as ledger:
        yield ledger
