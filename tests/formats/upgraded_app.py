"""An app that both format 1's release and this one can run. As a script, it leaves work for its successor."""

import json
import sys
from contextlib import suppress
from pathlib import Path

from rollback_ledger import Catalog, Ledger, Seen

actions = Catalog("upgraded")
WORLD = Path("world")
"""A simulated system, with a file for each key."""


def read(key):
    return (WORLD / key).read_text() if (WORLD / key).exists() else None


@actions.stateful_external(
    reverse=lambda step: (WORLD / step.args["user"]).unlink(missing_ok=True),
    probe=lambda step: Seen.APPLIED if read(step.args["user"]) else Seen.REVERSED,
    settle=0.1,
    watch_for=3600,
)
def invite(user: str) -> None:
    (WORLD / user.lower()).write_text("invited")


@actions.stateful_external(
    snapshot=lambda step: read("quota"),
    restore=lambda step: (WORLD / "quota").write_text(step.before),
    expect=lambda step: step.args["value"],
    resource=lambda: "quota",
    settle=0,
)
def set_quota(value: str) -> None:
    (WORLD / "quota").write_text(value)


def fail(ledger, run_id, action, argument):
    with suppress(LookupError), ledger.run(run_id):
        action(argument)
        raise LookupError


def main(url):
    WORLD.mkdir()
    (WORLD / "quota").write_text("10")
    with Ledger(actions, url) as ledger:
        fail(ledger, "reversed", invite, "ada")
        with ledger.run("retried"):
            invite("ada")
        fail(ledger, "blind and reversed", invite, "GRACE")
        reports = {run: ledger.wait(run, 60) for run in ("reversed", "retried", "blind and reversed")}
    with Ledger(actions, url, worker=False) as ledger:
        for value in ("20", "30"):
            with ledger.run(f"quota {value}"):
                set_quota(value)
        fail(ledger, "unfinished", invite, "edith")
        fail(ledger, "blind and unfinished", invite, "KAREN")
        ledger.rollback("quota 30")
        ledger.rollback("quota 20")
    print(json.dumps({run: report.model_dump(mode="json") for run, report in reports.items()}))


if __name__ == "__main__":
    main(sys.argv[1])
