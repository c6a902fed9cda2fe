"""How long a connector waits before it sends an HTTP request again."""

import random
import time
from email.utils import parsedate_to_datetime
from math import isfinite

import httpx

PATIENCE_SECONDS = 10.0
"""How long one request may spend waiting to be tried again. A longer wait is left to the ledger's timers."""
_FIRST_BACKOFF_SECONDS = 0.2


def backoff(tries: int) -> float:
    return _FIRST_BACKOFF_SECONDS * 2.0 ** (tries - 1) * random.uniform(0.5, 1)


def retry_after(response: httpx.Response) -> float | None:
    """Seconds, which may be fractional, or a date."""
    header = response.headers.get("Retry-After", "")
    try:
        seconds = float(header)
    except ValueError:
        try:
            seconds = parsedate_to_datetime(header).timestamp() - time.time()
        except ValueError:
            return None
    return seconds if isfinite(seconds) and seconds > 0 else None
