"""`make bench-scale`: a ledger of a million runs against one of 100,000, and 100,000 waiting confirmations.

It needs about 10 GB of disk.
"""

import asyncio
import json
import logging
import resource
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

from benchmarks import standard
from benchmarks.measuring import CONCURRENCY, median_seconds
from benchmarks.servers import COMMAND
from benchmarks.speed import ROUNDS, in_child
from rollback_ledger import Catalog, Ledger

TEMPLATE_RUNS = 1_000
WAITING_RUNS = 100_000
IDLE_SECONDS = 20

# How each column of a template row changes in copy number :copy. The others stay.
_COPIED = {
    "position": "position + :copy * :events",
    "run_id": ":prefix || run_id",
    "body": "replace(body, 'device-', :prefix)",
    "resource": "replace(resource, 'device-', :prefix)",
}


async def many(runs: int, one) -> None:
    numbers = iter(range(runs))

    async def work() -> None:
        for number in numbers:
            await one(f"device-{number}")

    await asyncio.gather(*(work() for _ in range(CONCURRENCY)))


async def record_template(url: str) -> None:
    async with Ledger(standard.actions, url) as ledger:
        await many(TEMPLATE_RUNS, lambda device: standard.standard_run(ledger, device))


def grow(template: Path, path: Path, runs: int) -> str:
    """Copy real runs' rows under new ids, since running a million would take hours. Returns one run's id."""
    shutil.copy(template, path)
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
        connection.execute("ATTACH ? AS template", (str(template),))
        (events,) = connection.execute("SELECT max(position) FROM events").fetchone()
        for table in ("events", "runs", "steps", "case_feed"):
            columns = [_COPIED.get(row[1], row[1]) for row in connection.execute(f"PRAGMA table_info({table})")]
            copies = [{"copy": n, "events": events, "prefix": f"0{n:04}-"} for n in range(1, runs // TEMPLATE_RUNS)]
            connection.executemany(
                f"INSERT INTO main.{table} SELECT {', '.join(columns)} FROM template.{table}", copies
            )
        connection.commit()
        connection.execute("PRAGMA main.journal_mode = WAL")
        return connection.execute("SELECT run_id FROM runs LIMIT 1 OFFSET ?", (runs // 2,)).fetchone()[0]


def restart(url: str) -> None:
    command = [*COMMAND, "worker", "benchmarks.standard:actions", "--url", url]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as worker:
        worker.stdout.readline()
        worker.kill()


def compare_sizes(folder: Path) -> None:
    template = folder / "template.db"
    asyncio.run(record_template(f"sqlite:///{template}"))
    ledgers = {runs: f"sqlite:///{folder}/{runs}.db" for runs in (100_000, 1_000_000)}
    shown = {runs: grow(template, folder / f"{runs}.db", runs) for runs in ledgers}
    subprocess.run(["sync"], check=True)
    for runs, url in ledgers.items():
        rounds = [in_child(sys.executable, "benchmarks.scale", "throughput", url) for _ in range(ROUNDS)]
        show = [*COMMAND, "show", shown[runs], "--url", url]
        print(
            f"{runs:>9,} runs ({(folder / f'{runs}.db').stat().st_size / 1e9:.1f} GB): "
            f"{statistics.median(one['runs_per_second'] for one in rounds):.0f} runs/s, "
            f"peak {max(one['megabytes'] for one in rounds):.0f} MB, "
            f"restart {median_seconds(lambda url=url: restart(url), 9) * 1000:.0f} ms, "
            f"show {median_seconds(lambda show=show: subprocess.check_output(show), 9) * 1000:.0f} ms",
            flush=True,
        )


async def leave_waiting(url: str) -> dict[str, float]:
    """Every one of these runs is real, and made by the process that is then measured."""
    catalog = Catalog("bench")
    day = 86_400
    timing = {"settle": day, "confirm_within": 2 * day, "poll_every": day / 4}
    declare = catalog.stateful_external(reverse=standard.undo, probe=standard.probe, **timing)
    assign_policy = declare(standard.assign_policy.__wrapped__)

    async def fail(device: str) -> None:
        with suppress(LookupError):
            async with ledger.run():
                await assign_policy(device)
                raise LookupError

    async with Ledger(catalog, url, drain=0) as ledger:
        await many(WAITING_RUNS, fail)
        select = ledger._runtime.log.queries.select
        query = "SELECT count(*) FROM runs WHERE status = 'rolling_back' AND wake_at > ?"
        while select(query, time.time() + 3600)[0][0] < WAITING_RUNS:
            await asyncio.sleep(1)
        began = time.process_time()
        await asyncio.sleep(IDLE_SECONDS)
        return {"core_percent": (time.process_time() - began) / IDLE_SECONDS * 100}


def main() -> None:
    with tempfile.TemporaryDirectory(prefix=".bench-", dir=".") as name:
        folder = Path(name).absolute()
        compare_sizes(folder)
        idle = in_child(sys.executable, "benchmarks.scale", "waiting", f"sqlite:///{folder}/waiting.db")
        print(f"{WAITING_RUNS:,} waiting: peak {idle['megabytes']:.0f} MB, {idle['core_percent']:.2f}% of a core")


if __name__ == "__main__":
    logging.basicConfig(level=logging.ERROR)
    if len(sys.argv) == 1:
        main()
    else:
        result = asyncio.run(
            {"throughput": standard.measure_ledger, "waiting": leave_waiting}[sys.argv[1]](sys.argv[2])
        )
        unit = 1e6 if sys.platform == "darwin" else 1e3
        print(json.dumps({**result, "megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit}))
