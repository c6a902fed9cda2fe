"""The CPU that an idle agent uses on Kafka: `python -m benchmarks.idle_kafka`."""

import os
import statistics
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.measuring import require
from benchmarks.servers import kafka
from rollback_ledger import Catalog, Ledger, Seen

_SECONDS_TO_SETTLE = 5
_SECONDS = 20

actions = Catalog("idle")
policies: set[str] = set()


@actions.file_state(undo=lambda step: None)
def write() -> None:
    pass


@actions.stateful_external(
    reverse=lambda step: policies.clear(),
    probe=lambda step: Seen.APPLIED if policies else Seen.REVERSED,
    settle=0.1,
)
def assign() -> None:
    policies.add("policy")


def share_of_a_core() -> float:
    time.sleep(_SECONDS_TO_SETTLE)
    cpu, began = time.process_time(), time.monotonic()
    time.sleep(_SECONDS)
    return (time.process_time() - cpu) / (time.monotonic() - began)


def roll_back(ledger: Ledger) -> None:
    """A step of each class, so that the agent joins a consumer group for each kind of command."""
    with suppress(LookupError), ledger.run() as run:
        write()
        assign()
        raise LookupError
    report = ledger.wait(run.id, 60)
    require(report.status == "rolled_back", report)


def measure(url: str) -> None:
    with Ledger(actions, url) as ledger:
        print(f"Idle before any rollback: {share_of_a_core():.1%} of a core", flush=True)
        roll_back(ledger)
        print(f"Idle after a rollback: {share_of_a_core():.1%} of a core", flush=True)
        durations = []
        for _ in range(5):
            began = time.monotonic()
            roll_back(ledger)
            durations.append(time.monotonic() - began)
            time.sleep(_SECONDS_TO_SETTLE)
        print(f"A rollback after a pause: {statistics.median(durations):.2f} s (median)")
        began = time.monotonic()
    print(f"Closing: {time.monotonic() - began:.2f} s")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(ROLLBACK_LEDGER_KAFKA_STATE_DIR=folder, XDG_STATE_HOME=folder)
        with kafka(Path(folder)) as url:
            measure(url)


if __name__ == "__main__":
    main()
