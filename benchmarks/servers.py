"""Throwaway servers on loopback, for one measurement each."""

import logging
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.support.ports import free_port
from tools.kafka.broker import Broker

QUIETLY = ["--log-level", "error"]
COMMAND = [sys.executable, "-m", "rollback_ledger"]
TOKEN = "the-benchmarks-own-token"


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def postgres_programs() -> Path | None:
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return None if initdb is None else Path(initdb).parent


@contextmanager
def postgres(programs: Path) -> Iterator[str]:
    """With its default durability."""
    user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        port = free_port()

        def run(program: str, *arguments: str) -> None:
            command = [programs / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "--username=bench", "--auth=trust")
        run("pg_ctl", "start", "-l", f"{folder}/log", "-o", f"-h 127.0.0.1 -p {port} -k {folder}")
        try:
            yield f"postgresql://bench@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "-m", "fast")


@contextmanager
def kafka(folder: Path) -> Iterator[str]:
    """A broker, the topics and one processor."""
    broker = Broker(folder / "broker")
    url = f"kafka://{broker.address}"
    broker.start()
    try:
        subprocess.run([*COMMAND, "topics", "create", "--url", url], check=True, capture_output=True)
        with subprocess.Popen([*COMMAND, "processor", "--url", url, *QUIETLY], stdout=subprocess.DEVNULL) as processor:
            try:
                yield url
            finally:
                processor.terminate()
    finally:
        broker.stop()


def on_both_logs(measure: Callable[[str, str], None]) -> None:
    """`measure` gets a heading and an empty ledger's URL."""
    logging.basicConfig(level=logging.ERROR)
    with tempfile.TemporaryDirectory(prefix=".bench-", dir=".") as name:  # Not /tmp, which is often in memory.
        folder = Path(name).absolute()
        os.environ["XDG_STATE_HOME"] = os.environ["ROLLBACK_LEDGER_SITE"] = str(folder / "state")
        measure("SQLite:", f"sqlite:///{folder}/ledger.db")
        if shutil.which("java") and shutil.which("mvn"):
            with kafka(folder) as url:
                measure("Kafka:", url)
        else:
            print("Kafka was not measured: install Java and Maven.")


class LedgerServer(NamedTuple):
    address: str
    pid: int


@contextmanager
def ledger_server(url: str) -> Iterator[LedgerServer]:
    """`rollback-ledger serve`, where `TOKEN` is a worker's for the app `bench`."""
    command = [*COMMAND, "serve", "--url", url, "--port", "0", *QUIETLY]
    environment = os.environ | {"ROLLBACK_LEDGER_TOKENS": f"bench:worker@bench:{TOKEN}"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as server:
        try:
            yield LedgerServer(server.stdout.readline().split()[-1], server.pid)
        finally:
            server.terminate()
