"""The steps in this process that wait for a resource, and are woken when another step there has moved on."""

import threading
from collections.abc import Container, Iterator
from concurrent.futures import Future
from contextlib import contextmanager


class Waiters:
    """Safe from any thread."""

    def __init__(self) -> None:
        self._waiting: dict[Future[None], str] = {}
        self._lock = threading.Lock()

    def __bool__(self) -> bool:
        return bool(self._waiting)

    @contextmanager
    def next_change(self, resource: str) -> Iterator[Future[None]]:
        change: Future[None] = Future()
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
