"""What a server needs from the queue, and the rules for leases and places that both logs share.

A lease only spares consumers each other's changes. No change is skipped if two believe that they have it, because a
place moves only over what the consumer that moves it has acknowledged.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import NamedTuple

from rollback_schemas.subscriptions import MAX_LEASE_SECONDS, Move, Page, Place


class Lease(NamedTuple):
    consumer: str = ""
    ends_at: float = 0.0
    """On the wall clock, which is the only one that servers share."""

    @property
    def is_live(self) -> bool:
        """Not if it ends later than any could: the clock has been set back since."""
        return 0 < self.ends_at - time.time() <= 2 * MAX_LEASE_SECONDS


class CaseQueue(ABC):
    """Safe from any thread. Every method blocks."""

    @abstractmethod
    def end(self) -> Place: ...

    @abstractmethod
    def page_from(self, place: Place, apps: Collection[str] | None) -> Page:
        """It may be empty though the end is still far, if the changes on the way were other apps'."""

    @abstractmethod
    def hold(self, name: str, consumer: str, seconds: float, moves: Mapping[int, Move]) -> Place | None:
        """As `HoldSubscription`. A consumer that uses the log directly counts as another."""

    @abstractmethod
    def release(self, name: str, consumer: str) -> None: ...


def moved(offset: int, move: Move | None) -> int:
    """A place outside the move was set by someone else, or restored from a backup, and stays."""
    return move.end if move is not None and move.start <= offset <= move.end else offset
