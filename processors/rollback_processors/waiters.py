"""The steps in this process that wait for a resource, and are woken when another step there has moved on."""

import threading
from collections.abc import Container, Iterator
from contextlib import contextmanager

from rollback_producers.pending import Pending


class Waiters:
    """Safe from any thread."""

    def __init__(self) -> None:
        self._waiting: dict[Pending[None], str] = {}
        self._lock = threading.Lock()

    def __bool__(self) -> bool:
        return bool(self._waiting)

    @contextmanager
    def next_change(self, resource: str) -> Iterator[Pending[None]]:
        change: Pending[None] = Pending()
        with self._lock:
            self._waiting[change] = resource
        try:
            yield change
        finally:
            with self._lock:
                self._waiting.pop(change, None)

    def wake(self, resources: Container[str] | None) -> None:
        """`None` stands for any."""
        if not self._waiting:
            return
        with self._lock:
            woken = [change for change, name in self._waiting.items() if resources is None or name in resources]
            for change in woken:
                del self._waiting[change]
        for change in woken:
            change.set_result(None)
