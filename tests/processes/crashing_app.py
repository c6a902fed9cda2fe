"""An app whose effects are files in the working folder, and which can be told to `kill -9` itself.

Run as a script it is the agent. A worker loads its catalog.
"""

import fcntl
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from rollback_ledger import Catalog, Ledger, Seen

actions = Catalog("crashing")


def reach(point):
    if os.environ.get("DIE_AT") == point:
        os.kill(os.getpid(), signal.SIGKILL)


def record(name, line):
    with Path(name).open("a") as file:
        file.write(f"{line}\n")


def apply(name):
    reach(f"{name}:after-intent")
    record(name, "applied")
    reach(f"{name}:after-effect")


def remove(step):
    name = step.args["name"]
    with Path(f"{name}.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            record("overlaps", name)
        reach(f"{name}:before-undo")
        Path(name).unlink(missing_ok=True)
        record("undos", name)
        reach(f"{name}:after-undo")


def read(step):
    name = step.args["name"]
    if os.environ.get("DIE_AT") == f"{name}:confirming" and Path("undos").exists():
        record("reads", name)
        if len(Path("reads").read_text().split()) == 2:
            reach(f"{name}:confirming")
    return Seen.APPLIED if Path(name).exists() else Seen.REVERSED


@actions.file_state(undo=remove)
def write(name: str) -> None:
    apply(name)


@actions.stateful_external(reverse=remove, probe=read, settle=0.1)
def assign(name: str) -> None:
    apply(name)


@actions.true_side_effect(next_steps=["Chase {args[name]}."])
def ship(name: str) -> None:
    apply(name)


def provision(ledger, run_id, suffix=""):
    with ledger.run(run_id):
        for action, name in ((write, "file"), (assign, "policy"), (ship, "parcel")):
            action(name + suffix)
            reach(f"{name}:after-result")
        raise LookupError("the hire was cancelled")


def main(mode, url, name="job", runs="1"):
    with Ledger(
        actions, url, worker=mode in ("many", "attempt"), lease=30 if mode == "many" else 3, drain=120
    ) as ledger:
        if mode == "defer":
            with ledger.run(name) as run:
                run.defer(ship, "parcel")
        elif mode == "attempt":
            with ledger.run(name) as run:
                write("account")
                with run.attempt():
                    write("file")
                    assign("policy")
                    raise LookupError("out of stock")
        elif mode == "child":
            with ledger.run(name, parent=os.environ["PARENT"]):
                write("file")
                assign("policy")
        elif mode == "pause":
            with ledger.run(name) as run:
                run.defer(ship, "parcel")
                run.pause(until=3600)
        else:
            for number in range(int(runs)):
                run_id = f"{name}-{number}" if mode == "many" else name
                with suppress(LookupError):
                    provision(ledger, run_id, f"-{run_id}" if mode == "many" else "")


if __name__ == "__main__":
    main(*sys.argv[1:])
