"""`make bench-service`: thin agents through a server on loopback, beside the same log used directly."""

import asyncio
import logging
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks import scale, servers, standard
from benchmarks.measuring import median_seconds
from benchmarks.speed import ROUNDS, in_child, in_turns, ratio
from rollback_ledger import Catalog, Ledger

LARGE_LEDGER_RUNS = 100_000
IDLE_AGENTS, AGENTS_PER_PROCESS = 200, 50
IDLE_SECONDS = 60


def new_agents(folder: Path) -> None:
    asyncio.run(scale.record_template(f"sqlite:///{folder}/template.db"))
    scale.grow(folder / "template.db", folder / "large.db", LARGE_LEDGER_RUNS)
    with (
        servers.ledger_server(f"sqlite:///{folder}/empty.db") as empty,
        servers.ledger_server(f"sqlite:///{folder}/large.db") as large,
    ):
        urls = (f"sqlite:///{folder}/embedded.db", empty.address, large.address)
        rounds = [[in_child(sys.executable, "benchmarks.first_action", url) for url in urls] for _ in range(15)]
    for key, what, unit in (("cpu_ms", "CPU", "ms"), ("megabytes", "memory", "MB")):
        embedded, on_empty, on_large = (statistics.median(one[key] for one in c) for c in zip(*rounds, strict=True))
        ratio(f"New agent's {what}, {LARGE_LEDGER_RUNS:,} runs to none", on_large, on_empty, unit, "0.8 to 1.2")
        ratio(f"New agent's {what}, thin to embedded", max(on_empty, on_large), embedded, unit, "<= 1.5")


def one_action(folder: Path) -> None:
    catalog = Catalog("bench")
    act = catalog.file_state(undo=lambda step: None, name="act")(lambda device: None)

    def milliseconds(ledger: Ledger) -> float:
        with ledger.run():
            return median_seconds(lambda: act("LT-1001"), 20) * 1000

    with (
        servers.ledger_server(f"sqlite:///{folder}/served.db") as server,
        Ledger(catalog, server.address) as thin,
        Ledger(catalog, f"sqlite:///{folder}/direct.db") as embedded,
    ):
        through_server, direct = in_turns(50, partial(milliseconds, thin), partial(milliseconds, embedded))
    ratio("One action, through a server to embedded", through_server, direct, "ms", "<= 3")


def standard_runs(name: str, url: str) -> None:
    """The server runs only in its own turns, since it would fold the direct runs too."""

    def rate(address: str) -> float:
        return in_child(sys.executable, "benchmarks.standard", address)["runs_per_second"]

    def rate_through_a_server() -> float:
        with servers.ledger_server(url) as server:
            return rate(server.address)

    through_server, direct = in_turns(ROUNDS, rate_through_a_server, partial(rate, url))
    ratio(f"{name}, 64 at a time, through a server to direct", through_server, direct, "runs/s", ">= 0.5")


def idle_agents(name: str, url: str) -> None:
    with servers.ledger_server(url) as server, ExitStack() as stack:
        command = [sys.executable, "-m", "benchmarks.service", "idle", server.address]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        for _ in range(IDLE_AGENTS // AGENTS_PER_PROCESS):
            if not stack.enter_context(subprocess.Popen(command, **pipes)).stdout.readline():
                raise RuntimeError("The idle agents did not start.")
        before = servers.cpu_seconds(server.pid)
        time.sleep(IDLE_SECONDS)
        share = (servers.cpu_seconds(server.pid) - before) / IDLE_SECONDS
    print(f"{name}, {IDLE_AGENTS} idle thin agents: {share:.1%} of a core in the server (target < 10%)", flush=True)


def stay_idle(address: str) -> None:
    """Each has its own connections and its own worker, and all have seen a rollback."""
    with ExitStack() as stack:
        ledgers = [stack.enter_context(Ledger(standard.actions, address)) for _ in range(AGENTS_PER_PROCESS)]
        for ledger in ledgers:
            with ledger.run() as run:
                asyncio.run(standard.write_audit("LT-1001"))
            ledger.rollback(run.id)
            ledger.wait(run.id, 120)
        print("ready", flush=True)
        sys.stdin.read()


def main() -> None:
    with tempfile.TemporaryDirectory(prefix=".bench-", dir=".") as name:  # Not /tmp, which is often in memory.
        folder = Path(name).absolute()
        os.environ["ROLLBACK_LEDGER_SITE"] = str(folder / "site")
        os.environ["ROLLBACK_LEDGER_KAFKA_STATE_DIR"] = str(folder / "copies")
        os.environ["ROLLBACK_LEDGER_TOKEN"] = servers.TOKEN
        one_action(folder)
        standard_runs("SQLite", f"sqlite:///{folder}/standard.db")
        idle_agents("SQLite", f"sqlite:///{folder}/idle.db")
        new_agents(folder)
        if shutil.which("java") and shutil.which("mvn"):
            with servers.kafka(folder) as url:
                idle_agents("Kafka", url)
                standard_runs("Kafka", url)
        else:
            print("Kafka was not measured: install Java and Maven.")


if __name__ == "__main__":
    logging.basicConfig(level=logging.ERROR)
    stay_idle(sys.argv[2]) if sys.argv[1:2] == ["idle"] else main()
