"""What an agent needs from a log."""

import os
from abc import ABC, abstractmethod
from concurrent.futures import Future
from hashlib import blake2b
from itertools import count
from typing import NamedTuple

from rollback_producers.clock import Clock
from rollback_schemas.base import Payload
from rollback_schemas.envelope import Event, wrap
from rollback_schemas.vocabulary import RunStatus


class Receipt(NamedTuple):
    """The event is durable, and this is what it did at its place in the log."""

    refusal: str | None
    """Why it did not count, if it did not."""
    status: RunStatus | None
    duplicate: bool = False


class ResourceUse(NamedTuple):
    """Who else is at a resource. Steps are given as a run id and a step number."""

    last_turn: int
    queued: list[tuple[str, int]]
    """Steps of failed runs whose undo has not begun."""
    undoing: list[tuple[str, int]]
    reversed: list[tuple[str, int]]
    """Reversed steps whose reads still speak of them, since nothing has touched the resource."""


class Journal(ABC):
    @abstractmethod
    def append(self, event: Event) -> Future[Receipt]:
        """Never blocks. The future ends in bounded time; if it fails, the event may or may not be in the log."""

    @abstractmethod
    def resource_use(self, resource: str) -> ResourceUse: ...


class Author:
    """Wraps payloads as events from one source, with ids that never repeat."""

    def __init__(self, source: str, clock: Clock, token: str | None = None) -> None:
        self.clock = clock
        self._source = source
        self._token = token or os.urandom(10).hex()
        self._key = token.encode()[:64] if token else os.urandom(16)
        self._serial = count(1)

    def unique(self) -> str:
        return f"{self._token}-{next(self._serial):x}"

    def unguessable(self) -> str:
        """For owner tokens, which must not follow from the event ids that anyone may read."""
        return blake2b(self.unique().encode(), key=self._key, digest_size=12).hexdigest()

    def event(self, run_id: str, data: Payload) -> Event:
        return wrap(data, id=self.unique(), source=self._source, run_id=run_id, time=self.clock.now())
