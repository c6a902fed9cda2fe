"""A value in a system that answers a write before the write takes effect."""

import time
from itertools import cycle
from typing import Generic, NamedTuple, TypeVar

from pydantic import BaseModel, NonNegativeFloat, NonNegativeInt

T = TypeVar("T")


class Lag(BaseModel, frozen=True):
    delay: NonNegativeFloat = 0
    """Seconds from the answer to a write until it is in force."""
    replica_lag: NonNegativeFloat = 0
    """Every other read is this much further behind, so reads flip back."""
    dropped_reversals: NonNegativeInt = 0
    """This many of the writes that would bring the first value back are answered, and then lost."""


class _Write(NamedTuple, Generic[T]):
    accepted_at: float
    in_force_at: float
    value: T


class Replicated(Generic[T]):
    def __init__(self, value: T, lag: Lag | None = None) -> None:
        lag = lag or Lag()
        self._writes = [_Write(0.0, 0.0, value)]
        self._delay = lag.delay
        self._replica_lags = cycle((0.0, lag.replica_lag))
        self._drops_left = lag.dropped_reversals

    @property
    def latest(self) -> T:
        """What the next write is checked against, and what all reads will come to."""
        return self._writes[-1].value

    def write(self, value: T) -> None:
        if self._drops_left and value == self._writes[0].value:
            self._drops_left -= 1
            return
        now = time.time()
        self._writes.append(_Write(now, now + self._delay, value))

    def read(self) -> T:
        """What a client sees."""
        return self._in_force(time.time() - next(self._replica_lags))

    def truth(self, at: float) -> list[T]:
        """The value that was in force at a moment, and then those that were still on their way."""
        return [self._in_force(at), *(w.value for w in self._writes if w.accepted_at <= at < w.in_force_at)]

    def _in_force(self, at: float) -> T:
        return next(write.value for write in reversed(self._writes) if write.in_force_at <= at)
