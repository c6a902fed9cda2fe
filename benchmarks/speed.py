"""`make bench`: Rollback Ledger beside its peers, and beside the bare cost of what it must do."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import servers
from benchmarks.measuring import median_seconds
from rollback_ledger import Catalog, Ledger
from rollback_processors.storage import Queries, Store, event_rows
from rollback_processors.storage.database import Database
from rollback_schemas.envelope import decode_stored

ROUNDS = 3


def in_child(python: str, module: str, *arguments: object) -> dict[str, float]:
    """A process each, so that none inherits another's heap."""
    done = subprocess.run([python, "-m", module, *map(str, arguments)], stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def flows(peers_python: str, folder: Path) -> dict[str, dict[str, float]]:
    results = {}

    def measure(name: str, python: str, module: str, *arguments: object) -> None:
        rounds = [in_child(python, module, *arguments) for _ in range(ROUNDS)]
        results[name] = result = {key: statistics.median(one[key] for one in rounds) for key in rounds[0]}
        print(f"{name:28} {result['median_ms']:7.1f} ms alone {result['runs_per_second']:7.0f} runs/s", flush=True)

    measure("Rollback Ledger, SQLite", sys.executable, "benchmarks.standard", f"sqlite:///{folder}/ledger.db")
    measure("agent-saga", peers_python, "benchmarks.peers", "agent-saga", folder)
    measure("DBOS, SQLite", peers_python, "benchmarks.peers", "dbos", f"sqlite:///{folder}/dbos.db")
    if programs := servers.postgres_programs():
        with servers.postgres(programs) as url:
            measure("DBOS, PostgreSQL", peers_python, "benchmarks.peers", "dbos", url)
    else:
        print("DBOS on PostgreSQL was not measured: install the PostgreSQL server.")
    if shutil.which("java") and shutil.which("mvn"):
        with servers.kafka(folder) as url:
            measure("Rollback Ledger, Kafka", sys.executable, "benchmarks.standard", url)
    else:
        print("Kafka was not measured: install Java and Maven.")
    return results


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


def rebuild_speeds(path: Path) -> tuple[float, float]:
    """Events a second for a rebuild, and for only reading and validating them."""
    database = Database(path)
    events = Store(database).rebuild()

    def read() -> None:
        for row in Queries(database).events():
            decode_stored(row[3])

    rebuilding, reading = in_turns(
        7, lambda: median_seconds(Store(database).rebuild, 1), lambda: median_seconds(read, 1)
    )
    database.close()
    return events / rebuilding, events / reading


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
    with tempfile.TemporaryDirectory(prefix=".bench-", dir=".") as name:  # Not /tmp, which is often in memory.
        folder = Path(name).absolute()
        os.environ["XDG_STATE_HOME"] = os.environ["ROLLBACK_LEDGER_SITE"] = str(folder / "state")
        results = flows(peers_python, folder)
        print()
        ours, saga = results["Rollback Ledger, SQLite"], results["agent-saga"]
        dbos = [result for name, result in results.items() if name.startswith("DBOS")]
        dbos_rate = max(result["runs_per_second"] for result in dbos)
        ratio("SQLite, concurrent, to agent-saga", ours["runs_per_second"], saga["runs_per_second"], "runs/s", ">= 1")
        ratio("SQLite, concurrent, to DBOS", ours["runs_per_second"], dbos_rate, "runs/s", ">= 10")
        ratio("SQLite, alone, to DBOS", ours["median_ms"], min(result["median_ms"] for result in dbos), "ms", "<= 1")
        if kafka := results.get("Rollback Ledger, Kafka"):
            ratio("Kafka, concurrent, to DBOS", kafka["runs_per_second"], dbos_rate, "runs/s", ">= 3")
        action, writes = action_overhead(folder)
        ratio("One action, to two bare durable writes", action * 1000, writes * 1000, "ms", "<= 1.5")
        rebuilding, reading = rebuild_speeds(folder / "ledger.db")
        ratio("Rebuild, to reading and validating", rebuilding / 1000, reading / 1000, "thousand events/s", ">= 0.5")
    imports = ("import rollback_ledger", "from rollback_ledger import Catalog, Ledger")
    one_model = "import pydantic\nclass Model(pydantic.BaseModel):\n    field: int"
    pydantic, *seconds = in_turns(15, *(partial(import_seconds, code) for code in (one_model, *imports)))
    for code, taken in zip(imports, seconds, strict=True):
        ratio(f"`{code}`, to pydantic", taken * 1000, pydantic * 1000, "ms", "<= 2")


if __name__ == "__main__":
    main(sys.argv[1])
