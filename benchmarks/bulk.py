"""`make bench-bulk`: one bulk rollback of runs that share resources, beside the standard run."""

import asyncio
import statistics
import uuid
from time import perf_counter

from benchmarks import servers
from benchmarks.measuring import require
from benchmarks.standard import measure_ledger
from rollback_ledger import Catalog, Ledger, Step
from rollback_ledger.bulk.requesting import request_bulk
from rollback_ledger.cli.common import connect
from rollback_schemas.bulk import BulkOf, PreviewOfBulk
from rollback_schemas.searches import RunSearch

RUNS, RESOURCES, ROUNDS = 1_000, 50, 3

actions = Catalog("bench-bulk")
quotas: dict[str, int] = {}


async def read_quota(step: Step) -> int:
    return quotas.get(step.args["team"], 0)


async def restore_quota(step: Step) -> None:
    quotas[step.args["team"]] = step.before


@actions.stateful_external(snapshot=read_quota, restore=restore_quota, resource=lambda team: team, settle=0)
async def set_quota(team: str, quota: int) -> None:
    quotas[team] = quota


async def bad_release(url: str, runs: int = RUNS) -> tuple[float, float]:
    """The seconds for the preview, and those from the request to the last verdict."""
    release = uuid.uuid4().hex[:6]
    async with Ledger(actions, url) as ledger:
        for number in range(runs):
            async with ledger.run(labels={"release": release}):
                await set_quota(f"{release}-{number % RESOURCES}", number + 1)
        with connect(url) as client:
            began = perf_counter()
            preview = await asyncio.to_thread(client.ask, PreviewOfBulk(RunSearch(labels=(("release", release),))))
            previewed = perf_counter()
            bulk = await asyncio.to_thread(request_bulk, client, preview.run_ids, by="bench", reason="", filter="")
            while not bulk.status.settled:
                await asyncio.sleep(0.05)
                bulk = await asyncio.to_thread(client.ask, BulkOf(bulk.id))
            ended = perf_counter()
    require(bulk.rolled_back == runs and not any(quotas.values()), bulk)
    return previewed - began, ended - previewed


def measure(log: str, url: str) -> None:
    """In turns, since a machine's speed drifts."""
    rounds = [
        (asyncio.run(measure_ledger(url))["runs_per_second"], *asyncio.run(bad_release(url))) for _ in range(ROUNDS)
    ]
    standard, preview, seconds = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"{log} {RUNS:,} runs over {RESOURCES} resources in {seconds:.1f} s, {RUNS / seconds:.0f} runs/s. "
        f"The standard run: {standard:.0f} runs/s. Ratio {RUNS / seconds / standard:.2f}. Preview {preview:.1f} s.",
        flush=True,
    )


if __name__ == "__main__":
    servers.on_both_logs(measure)
