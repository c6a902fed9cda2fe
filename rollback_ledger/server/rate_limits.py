"""How much each token may ask of one server."""

from math import ceil
from time import monotonic

from fastapi import HTTPException

from rollback_ledger.server.access import Caller


class RateLimits:
    """A bucket for each token, which holds one second's worth. Use it on the event loop only."""

    def __init__(self, per_second: int) -> None:
        """0 sets no limit."""
        self._per_second = per_second
        self._full_at: dict[str, float] = {}

    def charge(self, caller: Caller, cost: int = 1) -> None:
        """Any cost passes while the bucket is not in debt, so no batch is too large ever to pass. 0 always does."""
        if not (cost and self._per_second):
            return
        now = monotonic()
        full_at = max(now, self._full_at.get(caller.digest, now))
        if (wait := full_at - now - 1) > 0:
            raise HTTPException(
                429,
                f"The token {caller.name} is over its limit of {self._per_second:,} calls a second, so nothing was "
                "done. Try again shortly, or start the server with a higher --rate-limit.",
                {"Retry-After": str(ceil(wait))},
            )
        self._full_at[caller.digest] = full_at + cost / self._per_second
