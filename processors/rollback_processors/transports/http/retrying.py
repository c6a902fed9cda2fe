"""How long a request is given before it is sent again, and what is said while none gets through."""

import logging
import random
import threading
from time import monotonic

logger = logging.getLogger("rollback_ledger")

_SECONDS_BEFORE_A_WARNING = 3.0
_TRIES_PER_ROUND = 4
_MARGIN = 4


class Timeouts:
    """A frozen server never answers, and a slow one only later. So most tries are short, and every fourth is longer."""

    def __init__(self, shortest: float, longest: float) -> None:
        self._shortest = shortest
        self._longest = longest
        self._recent_seconds = 0.0

    def after(self, timeouts: int) -> float:
        """With jitter, or two lanes could take turns at a round-robin proxy, and one always get the frozen server."""
        rounds, place = divmod(timeouts + 1, _TRIES_PER_ROUND)
        seconds = max(self._shortest, _MARGIN * self._recent_seconds) * (1 if place else _MARGIN ** min(rounds, 8))
        return min(seconds * random.uniform(0.8, 1.2), self._longest)

    def note_answer(self, seconds: float) -> None:
        self._recent_seconds = max(seconds, self._recent_seconds / 2)


class Health:
    """Says once that the server is away, however many requests find that out, and once that it is back."""

    def __init__(self, url: str) -> None:
        self.is_reported = False
        """Not while the ledger is being opened, which raises an error of its own."""
        self._url = url
        self._lock = threading.Lock()
        self._failing_since: float | None = None
        self._has_warned = False

    def failed(self, why: Exception) -> None:
        with self._lock:
            self._failing_since = self._failing_since or monotonic()
            is_brief = monotonic() - self._failing_since < _SECONDS_BEFORE_A_WARNING
            if self._has_warned or is_brief or not self.is_reported:
                return
            self._has_warned = True
        logger.warning("Cannot reach the server at %s: %s. Trying again.", self._url, why)

    def worked(self) -> None:
        if self._failing_since is None:
            return
        with self._lock:
            had_warned, self._has_warned, self._failing_since = self._has_warned, False, None
        if had_warned:
            logger.warning("The server at %s answers again.", self._url)
