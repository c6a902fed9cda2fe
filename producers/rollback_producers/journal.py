"""What an agent needs from a log."""

import os
from abc import ABC, abstractmethod
from concurrent.futures import Future
from contextlib import AbstractContextManager
from hashlib import blake2b
from itertools import count
from typing import NamedTuple, Protocol

from rollback_producers.clock import Clock
from rollback_schemas.base import Payload
from rollback_schemas.envelope import Event, wrap
from rollback_schemas.resources import Admission, Approach, Entrant, Prior, PriorRead
from rollback_schemas.vocabulary import RunStatus


class Receipt(NamedTuple):
    """The event is durable, and this is what it did at its place in the log."""

    refusal: str | None
    """Why it did not count, if it did not."""
    status: RunStatus | None
    duplicate: bool = False


class Gate(Protocol):
    """The policy for resources, as a step that is about to act asks it (rule 6)."""

    def approach(self, entrant: Entrant) -> Approach: ...

    def prior(self, read: PriorRead, approached: Approach) -> Prior:
        """What the read is worth, given the ledger's own recent writes."""

    def admit(self, entrant: Entrant, approached: Approach) -> Admission:
        """Ask once the step's intent has counted, and the journal has then caught up."""


class Journal(ABC):
    resources: Gate

    @abstractmethod
    def append(self, event: Event) -> Future[Receipt]:
        """Never blocks. The future ends in bounded time; if it fails, the event may or may not be in the log."""

    @abstractmethod
    def next_change(self, resource: str) -> AbstractContextManager[Future[None]]:
        """Done when a step on the resource has moved on."""

    def catch_up(self) -> Future[None] | None:
        """Done once `resources` knows all that is in the log now. `None` where it always does."""
        return None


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
