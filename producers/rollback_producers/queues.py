"""Lets one process's steps at a resource one at a time, first come, first served.

The log alone would keep them apart, but all of them would read, record an intent and withdraw each time it came free.
"""

import threading
from collections import deque

from rollback_producers.pending import Pending


class Place:
    __slots__ = ("handover", "key", "step_id")

    def __init__(self, key: tuple[str, str | None], step_id: str) -> None:
        self.key = key
        self.step_id = step_id
        self.handover: Pending[None] | None = None
        """Done when the place has become the first. `None` if it was from the start."""


class Queues:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._queues: dict[tuple[str, str | None], deque[Place]] = {}

    def join(self, resource: str, step_id: str, enclosing: tuple[str, ...]) -> Place:
        """Steps that are nested in the resource's holder have a queue of their own."""
        with self._lock:
            key: tuple[str, str | None] = (resource, None)
            while (queue := self._queues.get(key)) and queue[0].step_id in enclosing:
                key = (resource, queue[0].step_id)
            place = Place(key, step_id)
            if queue:
                place.handover = Pending()
            self._queues.setdefault(key, deque()).append(place)
        return place

    def first(self, place: Place) -> str:
        with self._lock:
            return self._queues[place.key][0].step_id

    def leave(self, place: Place) -> None:
        with self._lock:
            queue = self._queues[place.key]
            was_first = queue[0] is place
            queue.remove(place)
            if not queue:
                del self._queues[place.key]
            handover = queue[0].handover if queue and was_first else None
        if handover is not None:
            handover.set_result(None)
