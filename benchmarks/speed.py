"""`make bench`: Rollback Ledger beside its peers, and beside the bare cost of what it must do."""

import json
import logging
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from time import perf_counter

from benchmarks import servers
from benchmarks.measuring import median_seconds, require
from rollback_ledger import Catalog, Ledger, Seen
from rollback_processors.storage import Queries, Store, event_rows
from rollback_processors.storage.database import Database
from rollback_schemas.envelope import parse, validate
from rollback_schemas.packing import unpack

ROUNDS = 5
SQLITE, KAFKA = "Rollback Ledger, SQLite", "Rollback Ledger, Kafka"

Results = dict[str, dict[str, float]]


def in_child(python: str, module: str, *arguments: object) -> dict[str, float]:
    """A process each, so that none inherits another's heap."""
    done = subprocess.run([python, "-m", module, *map(str, arguments)], stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def flows(peers_python: str, folder: Path) -> Results:
    """They take turns, since a virtual machine's speed drifts."""
    ours, peer = (sys.executable, "benchmarks.standard"), (peers_python, "benchmarks.peers")
    commands = {
        SQLITE: (*ours, f"sqlite:///{folder}/ledger.db"),
        "agent-saga": (*peer, "agent-saga", folder),
        "DBOS, SQLite": (*peer, "dbos", f"sqlite:///{folder}/dbos.db"),
    }
    with ExitStack() as running:
        if programs := servers.postgres_programs():
            commands["DBOS, PostgreSQL"] = (*peer, "dbos", running.enter_context(servers.postgres(programs)))
        else:
            print("DBOS on PostgreSQL was not measured: install the PostgreSQL server.")
        if shutil.which("java") and shutil.which("mvn"):
            commands[KAFKA] = (*ours, running.enter_context(servers.kafka(folder)))
        else:
            print("Kafka was not measured: install Java and Maven.")
        rounds = [{name: in_child(*command) for name, command in commands.items()} for _ in range(ROUNDS)]
    results = {
        name: {key: statistics.median(each[name][key] for each in rounds) for key in first}
        for name, first in rounds[0].items()
    }
    for name, result in results.items():
        print(f"{name:28} {result['median_ms']:7.1f} ms alone {result['runs_per_second']:7.0f} runs/s", flush=True)
    return results


def compare_flows(results: Results) -> None:
    rates, times = ({name: result[key] for name, result in results.items()} for key in ("runs_per_second", "median_ms"))
    ratio("SQLite, 64 at a time, to agent-saga", rates[SQLITE], rates["agent-saga"], "runs/s", ">= 1")
    ratio("SQLite, one at a time, to agent-saga", times[SQLITE], times["agent-saga"], "ms", "<= 1.25")
    if KAFKA in results:
        dbos = [name for name in results if name.startswith("DBOS")]
        ratio("Kafka, 64 at a time, to DBOS", rates[KAFKA], max(map(rates.get, dbos)), "runs/s", ">= 3")
        ratio("Kafka, one at a time, to DBOS", times[KAFKA], min(map(times.get, dbos)), "ms", "<= 1.5")


def action_overhead(folder: Path) -> tuple[float, float]:
    """Seconds for one no-op action, and for two bare durable writes of like size to a ledger file."""
    catalog = Catalog("bench")
    act = catalog.file_state(undo=lambda step: None, name="act")(lambda device: None)
    database = Database(folder / "bare.db")

    def two_writes() -> None:
        for _ in range(2):
            with database.writing() as connection:
                event_rows.append(connection, [(event_rows.last_position(connection) + 1, "run", 0.0, b"x" * 500)])

    ours, bare = [], []
    with Ledger(catalog, f"sqlite:///{folder}/overhead.db") as ledger:
        for _ in range(50):
            with ledger.run():
                ours.append(median_seconds(lambda: act("LT-1001"), 20))
            bare.append(median_seconds(two_writes, 20))
    database.close()
    return statistics.median(ours), statistics.median(bare)


def rebuild_speeds(path: Path) -> list[float]:
    """Events a second for a rebuild, for only reading and validating them, and for that with pydantic alone."""
    database = Database(path)
    events = Store(database).rebuild()

    def read(reader: Callable[[str, bytes], object]) -> None:
        for _, run_id, _, body in Queries(database).events():
            reader(run_id, body)

    def with_pydantic(run_id: str, body: bytes) -> object:
        return validate(parse(body) | {"specversion": "1.0", "subject": run_id})

    work = Store(database).rebuild, partial(read, unpack), partial(read, with_pydantic)
    seconds = in_turns(5, *(partial(median_seconds, each, 1) for each in work))
    database.close()
    return [events / each for each in seconds]


def bytes_per_run(path: Path) -> float:
    """Of a closed ledger, whose write-ahead log is empty."""
    with closing(Database(path)) as database:
        runs = len(Queries(database).runs(limit=-1))
    return path.stat().st_size / runs


def seconds_per_undo(folder: Path, steps: int) -> float:
    """From the failure of a run to its report. Its steps are file state and external by turns."""
    catalog, applied = Catalog("bench"), set()
    write = catalog.file_state(undo=lambda step: None, name="write")(lambda key: None)
    assign = catalog.stateful_external(
        reverse=lambda step: applied.discard(step.args["key"]),
        probe=lambda step: Seen.APPLIED if step.args["key"] in applied else Seen.REVERSED,
        settle=0,
        name="assign",
    )(lambda key: applied.add(key))
    with Ledger(catalog, f"sqlite:///{folder}/long.db") as ledger:
        with suppress(LookupError), ledger.run() as run:
            for number in range(steps):
                (write, assign)[number % 2](f"{run.id}/{number}")
            began = perf_counter()
            raise LookupError
        report = ledger.wait(run.id)
        require(report.status == "rolled_back", report)
        return (perf_counter() - began) / steps


def import_seconds(code: str) -> float:
    timed = f"from time import perf_counter\nbegan = perf_counter()\n{code}\nprint(perf_counter() - began)"
    return float(subprocess.check_output([sys.executable, "-c", timed]))


def in_turns(rounds: int, *measurements: Callable[[], float]) -> list[float]:
    """The median of each. They take turns, since a virtual machine's speed drifts."""
    taken = [[measure() for measure in measurements] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*taken, strict=True)]


def ratio(name: str, ours: float, other: float, unit: str, target: str) -> None:
    print(f"{name:58} {ours / other:5.2f}x  ({ours:,.4g} against {other:,.4g} {unit}; target {target})", flush=True)


def main(peers_python: str) -> None:
    logging.basicConfig(level=logging.ERROR)
    with tempfile.TemporaryDirectory(prefix=".bench-", dir=".") as name:  # Not /tmp, which is often in memory.
        folder = Path(name).absolute()
        os.environ["XDG_STATE_HOME"] = os.environ["ROLLBACK_LEDGER_SITE"] = str(folder / "state")
        results = flows(peers_python, folder)
        print()
        compare_flows(results)
        action, writes = action_overhead(folder)
        ratio("One action, to two bare durable writes", action * 1000, writes * 1000, "ms", "<= 2")
        print(f"{'Disk for each standard run':58} {bytes_per_run(folder / 'ledger.db') / 1000:5.2f} kB  (target <= 5)")
        rebuilding, reading, by_pydantic = (rate / 1000 for rate in rebuild_speeds(folder / "ledger.db"))
        ratio("Rebuild, to reading and validating", rebuilding, reading, "thousand events/s", ">= 0.5")
        ratio("Rebuild, to the same with pydantic alone", rebuilding, by_pydantic, "thousand events/s", ">= 0.5")
        long, short = in_turns(3, *(partial(seconds_per_undo, folder, steps) for steps in (5_000, 500)))
        ratio("One undo in a run of 5,000 steps, to one of 500", long * 1000, short * 1000, "ms", "<= 1.2")
    imports = ("import rollback_ledger", "from rollback_ledger import Catalog, Ledger")
    one_model = "import pydantic\nclass Model(pydantic.BaseModel):\n    field: int"
    pydantic, *seconds = in_turns(15, *(partial(import_seconds, code) for code in (one_model, *imports)))
    for code, taken in zip(imports, seconds, strict=True):
        ratio(f"`{code}`, to pydantic", taken * 1000, pydantic * 1000, "ms", "<= 2")


if __name__ == "__main__":
    main(sys.argv[1])
