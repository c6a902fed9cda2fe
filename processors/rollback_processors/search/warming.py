"""A server's background work on the search index."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from time import monotonic, thread_time

from rollback_processors.search.index import SearchIndex
from rollback_processors.storage import Queries
from rollback_processors.storage.lookups import last_position
from rollback_producers.errors import LedgerUnavailable

logger = logging.getLogger("rollback_ledger")

_SECONDS_A_REQUEST_WAITS = 3.0
"""Less than a thin client waits before it repeats a request."""
_SECONDS_BETWEEN_LOOKS = 2.0
_SECONDS_AFTER_AN_ERROR = 60.0
_SECONDS_BETWEEN_REPORTS = 10.0
_SECONDS_BETWEEN_BATCHES = 0.01
_REST_FACTOR = 30
_EVENTS_A_SECOND_WHEN_BUSY = 200


@contextmanager
def kept_warm(index: SearchIndex, queries: Queries) -> Iterator[None]:
    """Meanwhile, a search that finds the index far behind says so, and does not outlast its request."""
    stop = threading.Event()
    arguments = (index, _Traffic(queries), stop)
    thread = threading.Thread(target=_follow, args=arguments, name="rollback-ledger-search", daemon=True)
    index.patience = _SECONDS_A_REQUEST_WAITS
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        index.patience = inf


class _Traffic:
    """Judged over seconds, since events come in bursts."""

    def __init__(self, queries: Queries) -> None:
        self._queries = queries
        self._position, self._since = last_position(queries), monotonic()
        self._is_heavy = False

    def is_heavy(self) -> bool:
        if (seconds := monotonic() - self._since) >= _SECONDS_BETWEEN_LOOKS:
            position = last_position(self._queries)
            self._is_heavy = position - self._position > seconds * _EVENTS_A_SECOND_WHEN_BUSY
            self._position, self._since = position, monotonic()
        return self._is_heavy


def _follow(index: SearchIndex, traffic: _Traffic, stop: threading.Event) -> None:
    """While agents are busy it works for a thirtieth of the time at most, and otherwise for as long as it needs."""
    rest, reported_at = _SECONDS_BETWEEN_LOOKS, monotonic()
    while not stop.wait(rest):
        began = thread_time()
        try:
            share, is_busy = index.catch_up(0), traffic.is_heavy()
        except LedgerUnavailable as error:
            logger.warning("%s", error)
            rest = _SECONDS_AFTER_AN_ERROR
            continue
        now = monotonic()
        rest = _SECONDS_BETWEEN_LOOKS if share == 1 else _SECONDS_BETWEEN_BATCHES
        if is_busy:
            rest = max(rest, (thread_time() - began) * _REST_FACTOR)
        if share == 1 or is_busy:
            reported_at = now
        elif now - reported_at >= _SECONDS_BETWEEN_REPORTS:
            logger.info("Building the search index: %d%% done.", share * 100)
            reported_at = now
