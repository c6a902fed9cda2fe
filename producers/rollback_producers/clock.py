"""Time, passed in so that tests and the simulation can replace it."""

import asyncio
import time
from datetime import timedelta
from typing import Any

from rollback_producers.pending import Pending
from rollback_schemas.errors import InvalidInput
from rollback_schemas.limits import MAX_SECONDS

Duration = float | timedelta


class Clock:
    def now(self) -> float:
        return time.time()

    def monotonic(self) -> float:
        """For waits. It is the same in every process on a machine, and no correction of `now` moves it."""
        return time.monotonic()

    def wait_for(self, change: Pending[Any], seconds: float) -> None:
        """Until it is done, or the time is up."""
        change.wait(seconds)

    async def wait_for_async(self, change: Pending[Any], seconds: float) -> None:
        await change.wait_async(seconds)

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def sleep_async(self, seconds: float) -> None:
        await asyncio.sleep(seconds)


def to_seconds(duration: object, name: str, *, zero_allowed: bool = False) -> float:
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise InvalidInput(f"`{name}` must be a number of seconds or a timedelta, not {duration!r}.")
    if not (0 < seconds <= MAX_SECONDS or (zero_allowed and seconds == 0)):
        least = "0 or more" if zero_allowed else "more than 0"
        raise InvalidInput(f"`{name}` must be {least} seconds and at most ten years, not {duration!r}.")
    return float(seconds)
