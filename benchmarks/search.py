"""`make bench-search`: searches among a million runs against 100,000, and what the index costs the standard run.

It needs about 6 GB of disk. `sizes` or `cost` as an argument runs that part alone.
"""

import asyncio
import json
import logging
import shutil
import sqlite3
import statistics
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack, closing, nullcontext, suppress
from itertools import islice
from pathlib import Path

from benchmarks import standard
from benchmarks.measuring import measure
from benchmarks.speed import in_child
from rollback_ledger import Ledger
from rollback_processors.search.warming import kept_warm
from rollback_schemas.base import utc

SIZES = (100_000, 1_000_000)
TEMPLATE_RUNS = 1_000
RESULTS = 50
REPEATS = 101
ROUNDS = 5
SECONDS_UNDER_LOAD = 12.0
FIRST_START = 1_750_000_000
HOUR = 3_600

# How each column of a template row changes in copy number :copy. One run starts each second.
_COPIED = {
    "position": "position + :copy * :events",
    "run_id": "run_id || '-' || :copy",
    "body": "replace(body, '-COPY', printf('-%03d', :copy))",
    "resource": "replace(resource, '-COPY', printf('-%03d', :copy))",
    "started_at": f"{FIRST_START} + (:copy + 1.0 * position / :events) * {TEMPLATE_RUNS}",
}
_AN_OLD_HOUR = {"since": utc(FIRST_START + HOUR), "until": utc(FIRST_START + 2 * HOUR)}
SEARCHES = {
    "a label that one run has": {"labels": {"ticket": "T-042517"}},
    "a label that a tenth have": {"labels": {"version": "7"}},
    "that label, in an old hour": {"labels": {"version": "7"}, **_AN_OLD_HOUR},
    "that label, with a rare status": {"labels": {"version": "7"}, "status": "needs_human"},
    "an argument that one run has": {"search": "laptop-042517"},
    "six characters of it": {"search": "042517"},
    "an argument that none has": {"search": "laptop-042517x"},
    "text that all have": {"search": "laptop"},
    "that text, in an old hour": {"search": "laptop", **_AN_OLD_HOUR},
    "that text, with a rare status": {"search": "laptop", "status": "needs_human"},
}


async def record_template(url: str) -> None:
    """Runs of two steps. One in a hundred takes a third, fails, and needs a person."""
    async with Ledger(standard.actions, url) as ledger:
        for number in range(TEMPLATE_RUNS):
            device = f"LAPTOP-COPY{number:03}"
            with suppress(LookupError):
                async with ledger.run(labels={"version": str(number % 10), "ticket": f"T-COPY{number:03}"}) as run:
                    await standard.write_audit(device)
                    await standard.assign_policy(device)
                    if number % 100 == 7:
                        await standard.ship_laptop(device)
                        raise LookupError("the hire was cancelled")
            await ledger.wait_async(run.id, 120)


def grow(template: Path, path: Path, runs: int) -> None:
    """Copy real runs' rows under new ids, devices and times, since running a million would take hours."""
    shutil.copy(template, path)
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -500000")
        connection.execute("ATTACH ? AS template", (str(template),))
        (events,) = connection.execute("SELECT max(position) FROM events").fetchone()
        copies = [{"copy": number, "events": events} for number in range(runs // TEMPLATE_RUNS)]
        for table in ("events", "runs", "steps", "case_feed"):
            columns = [_COPIED.get(row[1], row[1]) for row in connection.execute(f"PRAGMA table_info({table})")]
            connection.execute(f"DELETE FROM main.{table}")
            connection.executemany(
                f"INSERT INTO main.{table} SELECT {', '.join(columns)} FROM template.{table}", copies
            )
        connection.commit()
        connection.execute("PRAGMA main.journal_mode = WAL")


def compare_searches(ledgers: list[Ledger]) -> None:
    for name, filters in SEARCHES.items():
        durations: list[list[float]] = [[] for _ in ledgers]
        for _ in range(REPEATS):
            for ledger, its_durations in zip(ledgers, durations, strict=True):
                began = time.perf_counter()
                found = list(islice(ledger.runs(**filters), RESULTS))
                its_durations.append(time.perf_counter() - began)
        small, large = (statistics.median(each) * 1000 for each in durations)
        print(f"{name:32} {len(found):2} found {small:6.2f} ms {large:6.2f} ms {large / small:5.2f}x", flush=True)


def compare_sizes(folder: Path) -> None:
    template = folder / "template.db"
    asyncio.run(record_template(f"sqlite:///{template}"))
    with ExitStack() as stack:
        ledgers = []
        for runs in SIZES:
            grow(template, path := folder / f"{runs}.db", runs)
            ledgers.append(stack.enter_context(Ledger(standard.actions, f"sqlite:///{path}", worker=False)))
            began = time.perf_counter()
            next(ledgers[-1].runs(search="laptop"))
            seconds, size = time.perf_counter() - began, Path(f"{path}-search/index.db").stat().st_size
            print(
                f"{runs:>9,} runs ({path.stat().st_size / 1e9:.2f} GB): the first search builds the index "
                f"({size / 1e9:.2f} GB) in {seconds:.0f} s",
                flush=True,
            )
        compare_searches(ledgers)


async def measure_standard_run(url: str, index: str) -> dict[str, float]:
    """`warm` does in the agent's own process what a server does, which is the worst case for the agent."""
    batch = uuid.uuid4().hex[:6]
    async with Ledger(standard.actions, url) as ledger:
        log = ledger._runtime.log
        with kept_warm(log.finder.index, log.queries) if index == "warm" else nullcontext():
            began = time.process_time()
            result = await measure(
                lambda number: standard.standard_run(ledger, f"{batch}-{number}"), SECONDS_UNDER_LOAD
            )
            runs = log.queries.select("SELECT count(*) FROM runs")[0][0]
            return {**result, "processor_ms": (time.process_time() - began) / runs * 1000}


def compare_costs(folder: Path) -> None:
    rounds: dict[str, list[dict[str, float]]] = {"none": [], "warm": []}
    for number in range(ROUNDS):
        for index, results in rounds.items():
            url = f"sqlite:///{folder}/{index}-{number}.db"
            results.append(in_child(sys.executable, "benchmarks.search", "standard", url, index))
    for key, unit in (("runs_per_second", "standard runs a second"), ("processor_ms", "ms of processor time for each")):
        without, warm = (statistics.median(one[key] for one in results) for results in rounds.values())
        print(f"{unit}: {without:.2f} with no index, {warm:.2f} with a warm one ({warm / without - 1:+.1%})")


def main(parts: list[str]) -> None:
    for part in parts or ("sizes", "cost"):
        with tempfile.TemporaryDirectory(prefix=".bench-", dir=".") as name:
            {"sizes": compare_sizes, "cost": compare_costs}[part](Path(name).absolute())


if __name__ == "__main__":
    logging.getLogger("rollback_ledger").setLevel(logging.ERROR)
    if sys.argv[1:2] == ["standard"]:
        print(json.dumps(asyncio.run(measure_standard_run(*sys.argv[2:]))))
    else:
        main(sys.argv[1:])
