"""Brokers that are away: each outage is told once in a process, however many clients meet it. It imports no client."""

import logging
from collections.abc import Callable
from math import inf
from time import monotonic, sleep
from typing import TypeVar

from rollback_producers.errors import LedgerUnavailable

T = TypeVar("T")

logger = logging.getLogger("rollback_ledger")

_SECONDS_BETWEEN_TRIES = 0.5
_AT_THE_START = "start"

# Each change is one operation on a dict. A lock could be held during a fork.
_told: dict[str, object] = {}
_reached_at: dict[str, float] = {}


class BrokersAway(LedgerUnavailable):
    """Waiting may help."""


def note_unreachable(broker: str, cause: str, tried_at: float) -> None:
    is_stale = tried_at < _reached_at.get(broker, -inf)
    if not is_stale and _is_news(broker):
        logger.warning("Cannot connect to the Kafka broker %s: %s Trying again, and any other brokers.", broker, cause)


def note_reached(broker: str) -> None:
    _reached_at[broker] = monotonic()
    if _told.pop(broker, None):
        logger.info("The Kafka broker %s answers again.", broker)


def outlast_outage(start: Callable[[], T], seconds: float = inf) -> T:
    """Call `start` again for as long as it finds the brokers away, or until `seconds` have passed."""
    give_up_at = monotonic() + seconds
    while True:
        try:
            started = start()
        except BrokersAway as outage:
            if monotonic() + _SECONDS_BETWEEN_TRIES >= give_up_at:
                raise
            if _is_news(_AT_THE_START):
                logger.warning("Waiting for the brokers. %s", outage)
            sleep(_SECONDS_BETWEEN_TRIES)
        else:
            if _told.pop(_AT_THE_START, None):
                logger.info("The brokers answer now.")
            return started


def _is_news(subject: str) -> bool:
    mark = object()
    return _told.setdefault(subject, mark) is mark
