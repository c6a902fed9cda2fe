"""Lets a command that runs until it is stopped start during an outage. It imports no Kafka client."""

import signal
import sys
from collections.abc import Callable
from typing import TypeVar

from rollback_producers.kafka.outages import outlast_outage

T = TypeVar("T")


def wait_for_brokers(start: Callable[[], T]) -> T:
    """Call `start`, and again for as long as Kafka's brokers are away. Any other error is raised at once.

    Meanwhile SIGINT and SIGTERM end the process with 0, so this is for the main thread.
    """
    before = {number: signal.signal(number, lambda *_: sys.exit(0)) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        return outlast_outage(start)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
