"""A child has its ancestors' labels. Readers work that out, so agents in any language get it."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from rollback_processors.core import RunState
from rollback_processors.search.records import Record, record_of
from rollback_processors.storage import Queries
from rollback_processors.storage.lookups import bodies_of
from rollback_schemas.errors import InvalidInput
from rollback_schemas.handles import Handle, read_handle

_EVENTS_BEFORE_MOST_STARTS = 2
"""An imported run opens with a mark of its own."""


class Origin(NamedTuple):
    labels: Mapping[str, str]
    parent: Handle | None
    owners: Collection[str]

    @classmethod
    def of_state(cls, run: RunState) -> "Origin":
        return cls(run.agent.labels or {}, run.family.parent, (run.agent.owner, *run.agent.former_owners))

    @classmethod
    def of_record(cls, record: Record | None) -> "Origin":
        if record is None:
            return cls({}, None, ())
        parent = None
        if record.start.parent is not None:
            with suppress(InvalidInput):
                parent = read_handle(record.start.parent)
        return cls({name: str(value) for name, value in (record.start.labels or {}).items()}, parent, record.owners)

    def gave_out(self, handle: Handle) -> bool:
        """Anyone can name any run as a parent, and must not learn its labels that way."""
        depth = 0 if self.parent is None else self.parent.depth + 1
        return depth == handle.depth and any(owner and handle.is_signed_by(owner) for owner in self.owners)


class Inheritance(NamedTuple):
    labels: dict[str, str]
    awaits: str | None
    """An ancestor that is not known to have given out its handle. On a copy, its events may be yet to come."""


def inherit(origin: Origin, giver_of: Callable[[Handle], Origin]) -> Inheritance:
    """The nearest run's value wins."""
    labels = dict(origin.labels)
    while (handle := origin.parent) is not None:
        if not (origin := giver_of(handle)).gave_out(handle):
            return Inheritance(labels, handle.run_id)
        labels = {**origin.labels, **labels}
    return Inheritance(labels, None)


class Lineage:
    """Reads origins from a store and keeps them, so use one for one answer."""

    def __init__(self, queries: Queries) -> None:
        self._read = cache(lambda run_id, limit: Origin.of_record(record_of(bodies_of(queries, run_id, limit))))

    def origin(self, run_id: str) -> Origin:
        """It may lack the owners who resumed the run."""
        origin = self._read(run_id, _EVENTS_BEFORE_MOST_STARTS)
        return origin if origin.owners else self._read(run_id, None)

    def inheritance(self, origin: Origin) -> Inheritance:
        return inherit(origin, self._giver_of)

    def labels(self, run_id: str) -> dict[str, str]:
        return self.inheritance(self.origin(run_id)).labels

    def labels_of(self, run: RunState) -> dict[str, str]:
        return self.inheritance(Origin.of_state(run)).labels

    def _giver_of(self, handle: Handle) -> Origin:
        origin = self.origin(handle.run_id)
        return origin if origin.gave_out(handle) else self._read(handle.run_id, None)
