"""`make bench-rewinds`: what a savepoint costs, and a rewind of five steps in a long run beside a short one."""

import logging
import os
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from time import perf_counter

from benchmarks import servers
from benchmarks.measuring import median_seconds
from benchmarks.speed import ratio
from rollback_ledger import Catalog, Ledger, Run, Seen

SHORT, LONG, REWOUND = 10, 5_000, 5
ROUNDS = 15
COLD_ROUNDS = 3

catalog = Catalog("bench")
assigned: set[int] = set()
write = catalog.file_state(undo=lambda step: None, name="write")(lambda number: None)


@catalog.stateful_external(
    reverse=lambda step: assigned.discard(step.args["number"]),
    probe=lambda step: Seen.APPLIED if step.args["number"] in assigned else Seen.REVERSED,
    settle=0,
)
def assign(number: int) -> None:
    assigned.add(number)


numbers = iter(range(10**9))


def act(steps: int) -> None:
    for index in range(steps):
        (assign if index % 2 else write)(next(numbers))


def milliseconds(function: Callable[[], object]) -> float:
    began = perf_counter()
    function()
    return (perf_counter() - began) * 1000


def rewind_live(run: Run) -> float:
    run.savepoint(name := f"round {next(numbers)}")
    act(REWOUND)
    return milliseconds(lambda: run.rollback_to(name))


def rewind_completed(ledger: Ledger, run_id: str, to: str) -> float:
    """Up to the part's last verdict. `wait` would add the report of the whole run."""
    client = ledger._runtime.client
    return milliseconds(lambda: client.part(run_id, client.rewind(run_id, to), 60))


def with_savepoints(ledger: Ledger, steps: int, savepoints: int) -> str:
    with ledger.run() as run:
        act(steps - savepoints * REWOUND)
        for number in reversed(range(savepoints)):
            run.savepoint(str(number))
            act(REWOUND)
    return run.id


def measure(name: str, url: str) -> None:
    with Ledger(catalog, url) as ledger:
        with ledger.run() as long_run:
            act(LONG - REWOUND)
            rounds = []
            for _ in range(ROUNDS):
                with ledger.run() as short_run:
                    act(SHORT - REWOUND)
                    short = rewind_live(short_run)
                rounds.append((rewind_live(long_run), short))
            savepoint = median_seconds(lambda: long_run.savepoint(str(next(numbers))), 50) * 1000
            action = median_seconds(lambda: write(0), 50) * 1000
        ratio(f"{name}: a savepoint to an action's two writes", savepoint, action, "ms", "about 0.5")
        compare(f"{name}: in the run", rounds)

        long_id = with_savepoints(ledger, LONG, ROUNDS + COLD_ROUNDS)
        short_ids = [with_savepoints(ledger, SHORT, 1) for _ in range(ROUNDS + COLD_ROUNDS)]

        def one_round(ledger: Ledger, number: int) -> tuple[float, float]:
            return rewind_completed(ledger, long_id, str(number)), rewind_completed(ledger, short_ids[number], "0")

        compare(f"{name}: just completed", [one_round(ledger, number) for number in range(ROUNDS)])
    rounds = []
    for number in range(ROUNDS, ROUNDS + COLD_ROUNDS):
        with Ledger(catalog, url) as ledger:
            rounds.append(one_round(ledger, number))
    compare(f"{name}: completed, from a new process's ledger", rounds)


def compare(what: str, rounds: list[tuple[float, float]]) -> None:
    long, short = map(statistics.median, zip(*rounds, strict=True))
    ratio(f"{what}, {LONG:,} steps to {SHORT}", long, short, "ms", "<= 2")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ |= {
            "ROLLBACK_LEDGER_TOKEN": servers.TOKEN,
            "ROLLBACK_LEDGER_SITE": f"{folder}/site",
            "ROLLBACK_LEDGER_KAFKA_STATE_DIR": f"{folder}/kafka",
        }
        measure("SQLite", f"sqlite:///{folder}/direct.db")
        with servers.ledger_server(f"sqlite:///{folder}/served.db") as server:
            measure("Through a server", server.address)
        with servers.kafka(folder) as url:
            measure("Kafka", url)


if __name__ == "__main__":
    logging.basicConfig(level=logging.ERROR)
    main()
