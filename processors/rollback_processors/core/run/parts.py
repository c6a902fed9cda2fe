"""The parts of a run: its attempts and savepoints, and the rewinds that undo one of them."""

from collections.abc import Collection, Iterator
from typing import Protocol

from msgspec import Struct

from rollback_processors.core.maps import EMPTY, Map
from rollback_schemas.records import replace


class Mark(Struct, frozen=True, gc=False):
    """A point between a run's steps."""

    place: int
    """Steps, children and marks are counted in the order in which they first appear in the log."""
    steps_before: int
    after_step: int
    """The highest step number before it."""


class Attempt(Struct, frozen=True, gc=False):
    number: int
    within: int | None
    mark: Mark
    rewind: int | None = None


class Savepoint(Struct, frozen=True, gc=False):
    name: str
    number: int
    attempt: int | None
    mark: Mark
    passed_by: int | None = None
    """The rewind that went back past it."""

    @property
    def place(self) -> int:
        return self.mark.place


class Rewind(Struct, frozen=True, gc=False):
    number: int
    savepoint: Savepoint | None
    attempt: int | None
    since: Mark
    until: int
    """Its own place."""
    cause: str
    began_at: float

    @property
    def part(self) -> str:
        if self.savepoint is None:
            return f"attempt {self.attempt}"
        of_attempt = "" if self.attempt is None else f" of attempt {self.attempt}"
        return f"part{of_attempt} after savepoint {self.savepoint.name!r}"


class Placed(Protocol):
    @property
    def place(self) -> int: ...
    @property
    def attempt(self) -> int | None: ...


class Parts(Struct, frozen=True, gc=False):
    attempts: Map[int, Attempt] = EMPTY
    savepoints: Map[str, Savepoint] = EMPTY
    usable: tuple[str, ...] = ()
    """The savepoints that no rewind has passed, oldest first."""
    rewinds: Map[int, Rewind] = EMPTY
    """Numbered from 1."""
    by_event: Map[str, int] = EMPTY
    lanes: Map[int, Map[int, int]] = EMPTY
    """For each lane that has any, the steps that await their verdict, by rank. A lane has its rewind's number."""
    merged: Map[int, int] = EMPTY
    """For a rewind whose lane has joined that of a later one, the later lane."""

    def lane_of(self, rewind: int | None) -> int | None:
        return None if rewind is None else self.merged.get(rewind, rewind)

    def with_lanes_merged(self, earlier: Collection[int], into: int) -> "Parts":
        lanes, merged = self.lanes, self.merged
        for rewind in [*earlier, *(rewind for rewind, lane in self.merged.items() if lane in earlier)]:
            merged = merged.set(rewind, into)
        for lane in (lane for lane in earlier if lane in self.lanes):
            for rank, number in self.lanes[lane].items():
                lanes = lanes.set(into, lanes.get(into, EMPTY).set(rank, number))
            lanes = lanes.delete(lane)
        return replace(self, lanes=lanes, merged=merged)

    def around(self, attempt: int | None) -> Iterator[Attempt]:
        """That attempt, and those that enclose it."""
        while attempt is not None and (found := self.attempts.get(attempt)) is not None:
            yield found
            attempt = found.within

    def is_within(self, attempt: int | None, scope: int | None) -> bool:
        return scope is None or any(each.number == scope for each in self.around(attempt))

    def rewind_of(self, attempt: int | None) -> int | None:
        """The rewind that has ended the attempt, or one around it."""
        return next((each.rewind for each in self.around(attempt) if each.rewind is not None), None)

    def covers(self, rewind: Rewind, thing: Placed) -> bool:
        """An attempt keeps even what is recorded after its rewind began."""
        in_range = rewind.savepoint is None or rewind.since.place < thing.place < rewind.until
        return in_range and self.is_within(thing.attempt, rewind.attempt)


NO_PARTS = Parts()
