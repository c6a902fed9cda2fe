"""Who writes events."""

import os
from hashlib import blake2b
from itertools import count

from rollback_producers.clock import Clock
from rollback_schemas.envelope import Event, wrap
from rollback_schemas.records import Payload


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

    def event(self, run_id: str, data: Payload, traceparent: str | None = None) -> Event:
        time = self.clock.now()
        return wrap(data, id=self.unique(), source=self._source, run_id=run_id, time=time, traceparent=traceparent)
