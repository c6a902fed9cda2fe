"""The standard run: three trivial actions, one of each class; a failure; an undo, a confirmation and a case."""

import asyncio
import json
import logging
import sys
import uuid
from contextlib import suppress

from benchmarks.measuring import measure, require
from rollback_ledger import Catalog, Ledger, Seen, Step

actions = Catalog("bench")
EXPECTED = ["reversed", "reversed", "needs_human"]
policies: set[str] = set()


async def undo(step: Step) -> None:
    pass


async def unassign(step: Step) -> None:
    policies.discard(step.args["device"])


async def probe(step: Step) -> Seen:
    return Seen.APPLIED if step.args["device"] in policies else Seen.REVERSED


@actions.file_state(undo=undo)
async def write_audit(device: str) -> None:
    pass


@actions.stateful_external(reverse=unassign, probe=probe, settle=0)
async def assign_policy(device: str) -> None:
    policies.add(device)


@actions.true_side_effect(next_steps=["Intercept {args[device]}."])
async def ship_laptop(device: str) -> None:
    pass


async def standard_run(ledger: Ledger, device: str) -> None:
    with suppress(LookupError):
        async with ledger.run() as run:
            await write_audit(device)
            await assign_policy(device)
            await ship_laptop(device)
            raise LookupError("the hire was cancelled")
    report = await ledger.wait_async(run.id, 120)
    require([step.status for step in report.steps] == EXPECTED, report)


async def measure_ledger(url: str) -> dict[str, float]:
    batch = uuid.uuid4().hex[:6]
    async with Ledger(actions, url) as ledger:
        return await measure(lambda number: standard_run(ledger, f"{batch}-{number}"))


if __name__ == "__main__":
    logging.basicConfig(level=logging.ERROR)
    print(json.dumps(asyncio.run(measure_ledger(sys.argv[1]))))
