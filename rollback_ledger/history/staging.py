"""Holds a whole file's events on disk, checked and grouped by run, before any of them is imported."""

from base64 import b64decode
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from rollback_ledger.history.exporting import MARKERS
from rollback_ledger.history.reading import BadLine, read_events
from rollback_processors.storage.scratch import Scratch, scratch_for
from rollback_schemas.envelope import PAYLOADS, Event, decode_stored, encode
from rollback_schemas.errors import InvalidInput
from rollback_schemas.events import DECISIONS, BulkListed, EventUnreadable, RunStarted


def same_event(one: Event, other: Event) -> bool:
    """A field that is null is the same as one that is left out, since the ledger does not write those."""
    return _unwrapped(one).spelled_out() == _unwrapped(other).spelled_out()


def _unwrapped(event: Event) -> Event:
    """An export wraps an event that its own ledger can read, but that is past the limits."""
    if isinstance(event.data, EventUnreadable):
        with suppress(ValueError):
            return decode_stored(b64decode(event.data.content))
    return event


class Staged:
    def __init__(self, scratch: Scratch, name: str) -> None:
        self.name = name
        self._scratch = scratch
        self._runs_with_holes: set[str] = set()

    def run_ids(self) -> Iterator[str]:
        return self._scratch.run_ids()

    def events(self, run_id: str, skip: int = 0) -> Iterator[Event]:
        return map(decode_stored, self._scratch.bodies(run_id, skip))

    def load(self, stream: BinaryIO) -> None:
        for number, event in read_events(stream, self.name):
            if not isinstance(event.data, MARKERS):
                try:
                    self._add(number, event)
                except InvalidInput as error:
                    raise BadLine(self.name, number, str(error)) from None
        if headless := self._scratch.first_run_without_a_start():
            run_id, number = headless
            raise BadLine(self.name, number, f"Run {run_id!r} has no {RunStarted.TYPE} event. Export the whole run")

    def _add(self, number: int, event: Event) -> None:
        body, earlier = encode(event), self._scratch.with_the_id_of(event)
        if earlier is not None:
            if not same_event(decode_stored(earlier[1]), event):
                raise InvalidInput(f"It has the id of the event on line {earlier[0]}, but says something else")
            return
        # A decision without its cause would not count, and what it had finished would be done again.
        if (
            isinstance(event.data, DECISIONS)
            and event.causationid is not None
            and event.subject not in self._runs_with_holes
            and not self._scratch.has_event(event.subject, event.causationid)
        ):
            raise InvalidInput(
                f"It follows the event {event.causationid}, which is not above it. Lines are missing or out of order"
            )
        may_start = isinstance(event.data, RunStarted | BulkListed | EventUnreadable)
        self._scratch.add(number, event, body, starts_its_run=may_start, needs_a_start=event.type in PAYLOADS)
        if isinstance(event.data, EventUnreadable) and not event.data.dead_letter:
            self._runs_with_holes.add(event.subject)


@contextmanager
def stage(stream: BinaryIO, name: str) -> Iterator[Staged]:
    with scratch_for(name) as scratch:
        staged = Staged(scratch, name)
        staged.load(stream)
        yield staged
