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
_REST_FACTOR = 20
_EVENTS_A_SECOND_WHEN_BUSY = 200


@contextmanager
def kept_warm(index: SearchIndex, queries: Queries) -> Iterator[None]:
    """Meanwhile, a search that finds the index far behind says so, and does not outlast its request."""
    stop = threading.Event()
    thread = threading.Thread(target=_follow, args=(index, queries, stop), name="rollback-ledger-search", daemon=True)
    index.patience = _SECONDS_A_REQUEST_WAITS
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        index.patience = inf


def _follow(index: SearchIndex, queries: Queries, stop: threading.Event) -> None:
    """It takes a twentieth of the processor's time at most while agents are busy, and all that it needs otherwise."""
    rest, position, looked_at, reported_at = _SECONDS_BETWEEN_LOOKS, 0, -inf, monotonic()
    while not stop.wait(rest):
        try:
            began = thread_time()
            share = index.catch_up(0)
            before, position = position, last_position(queries)
        except LedgerUnavailable as error:
            logger.warning("%s", error)
            rest = _SECONDS_AFTER_AN_ERROR
            continue
        now = monotonic()
        is_busy, looked_at = position - before > (now - looked_at) * _EVENTS_A_SECOND_WHEN_BUSY, now
        rest = _SECONDS_BETWEEN_LOOKS if share == 1 else 0.01
        if is_busy:
            rest = max(rest, (thread_time() - began) * _REST_FACTOR)
        if share == 1 or is_busy:
            reported_at = now
        elif now - reported_at >= _SECONDS_BETWEEN_REPORTS:
            logger.info("Building the search index: %d%% done.", share * 100)
            reported_at = now
