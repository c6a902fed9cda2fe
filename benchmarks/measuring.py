"""How a flow is timed, for Rollback Ledger and its peers alike. Uses the standard library only."""

import asyncio
import statistics
from collections.abc import Awaitable, Callable
from itertools import count
from time import perf_counter

CONCURRENCY = 64
WARM_UP_RUNS = 30
SECONDS = 4.0

Flow = Callable[[int], Awaitable[None]]
"""One standard run, from its start to its last verdict. It gets a number that no other run has."""


async def measure(flow: Flow, seconds: float = SECONDS) -> dict[str, float]:
    numbers = count()
    for _ in range(WARM_UP_RUNS):
        await flow(next(numbers))

    async def repeat_until(end: float) -> list[float]:
        durations = []
        while (began := perf_counter()) < end:
            await flow(next(numbers))
            durations.append(perf_counter() - began)
        return durations

    alone = await repeat_until(perf_counter() + seconds / 2)
    began = perf_counter()
    together = await asyncio.gather(*(repeat_until(began + seconds) for _ in range(CONCURRENCY)))
    return {
        "median_ms": statistics.median(alone) * 1000,
        "runs_per_second": sum(map(len, together)) / (perf_counter() - began),
    }


def require(went_right: bool, outcome: object) -> None:
    if not went_right:
        raise RuntimeError(f"The rollback went wrong, so its time means nothing:\n{outcome}")


def median_seconds(function: Callable[[], object], times: int) -> float:
    durations = []
    for _ in range(times):
        began = perf_counter()
        function()
        durations.append(perf_counter() - began)
    return statistics.median(durations)
