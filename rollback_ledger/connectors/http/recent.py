"""Lets a step see this process's last write, on a server whose reads lag."""

import threading
from dataclasses import dataclass
from pathlib import Path

from rollback_ledger.connectors.http.remote import Remote
from rollback_ledger.connectors.http.states import State
from rollback_producers.clock import Clock
from rollback_producers.disk import site_of
from rollback_producers.errors import NoActiveRun
from rollback_producers.forks import in_each_process
from rollback_producers.run import CURRENT_RUN
from rollback_producers.session import Session
from rollback_producers.step import Step

_POLLS = 10


@dataclass(frozen=True)
class _Write:
    replaced: frozenset[tuple[str, str | None]]
    """The digest and ETag of each state that only a stale read can show."""
    clock: Clock
    shows_by: float

    @property
    def seconds_left(self) -> float:
        return self.shows_by - self.clock.monotonic()


class RecentWrites:
    """Without it, an update straight after a create would find nothing, or send an ETag that is out of date."""

    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        in_each_process(self, RecentWrites._start_empty)

    def _start_empty(self) -> None:
        self._lock = threading.Lock()
        self._writes: dict[tuple[Path, str], _Write] = {}

    def note(self, url: str, before: State, left: State) -> None:
        session = _session()
        key, clock = (session.site.directory, url), session.author.clock
        with self._lock:
            earlier = self._writes.pop(key, None)
            replaced = {self._mark(before), *(earlier.replaced if earlier and earlier.seconds_left > 0 else ())}
            shows_by = clock.monotonic() + self._remote.settle
            self._writes[key] = _Write(frozenset(replaced - {self._mark(left)}), clock, shows_by)
            while self._writes and self._writes[oldest := next(iter(self._writes))].seconds_left <= 0:
                del self._writes[oldest]

    async def read(self, url: str, step: Step | None = None) -> State:
        """Waits, for at most `settle`, only while reads show what that write replaced. A handler must give its step."""
        # Each ledger in a test has a site and a clock of its own.
        key = (_session().site if step is None else site_of(step)).directory, url
        while True:
            write = self._writes.get(key)
            seconds_left = 0 if write is None else write.seconds_left
            state = await self._remote.read(url)
            if write is None or seconds_left <= 0 or self._mark(state) not in write.replaced:
                return state
            await self._remote.transport.sleep(self._remote.settle / _POLLS, write.clock)

    def _mark(self, state: State) -> tuple[str, str | None]:
        return self._remote.digest(state), state.etag


def _session() -> Session:
    run = CURRENT_RUN.get()
    if run is None:
        raise NoActiveRun("An HTTP resource was used outside a run.")
    return run._session
