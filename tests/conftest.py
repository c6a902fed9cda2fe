import gc
import os
import subprocess

import pytest

from tests.support.kafka import broker, kafka, kafka_url  # noqa: F401
from tests.support.served import http_url  # noqa: F401


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test reads the contributor's settings, or writes outside its own folder."""
    for name in [name for name in os.environ if name.startswith("ROLLBACK_LEDGER_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("ROLLBACK_LEDGER_KAFKA_STATE_DIR", str(tmp_path / "kafka-state"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/ledger.db"


@pytest.fixture(params=["sqlite", "kafka", "http"])
def url(request):
    """An empty ledger over each transport. Tests that take this are the contract that all three keep."""
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture(params=["sqlite", "kafka"])
def direct_url(request):
    """For what needs the log itself, such as a server or an export."""
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def spawn():
    """Starts processes, and kills those that are left when the test ends."""
    processes = []

    def start(*arguments, **options):
        processes.append(subprocess.Popen([str(argument) for argument in arguments], **options))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


_NEEDS_A_SERVER = {"broker", "spawn"}
_SLOW = (
    *(
        "chaos/",
        "demo/",
        "kafka/",
        "processes/",
        "operations/",
        "server/",
        "service/",
        "maintenance/",
        "contract/test_other",
    ),
    *("hooks/", "postgres/", "http/test_webdav", "workspace/test_crashes", "workspace/commands/test_against_bash"),
    *("agents/test_mcp_proxy", "agents/test_examples", "files/test_crashes", "simulation/test_simulation"),
)
"""These start servers or many processes, or run hundreds of simulations."""


def pytest_collection_modifyitems(items):
    for item in items:
        on_kafka = "kafka" in item.name.partition("[")[2]
        if on_kafka or _NEEDS_A_SERVER & set(item.fixturenames) or item.nodeid.removeprefix("tests/").startswith(_SLOW):
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    # Servers run on threads of this process, and stand still while the collector walks through every test and import.
    gc.collect()
    gc.freeze()
