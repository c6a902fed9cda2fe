"""What a subscriber asks a server. Each question says all that its answer needs, so any server may be asked, twice."""

from datetime import datetime
from typing import Annotated, NamedTuple

from msgspec import Meta

from rollback_schemas.cases import CaseUpdate
from rollback_schemas.questions import Count, Question, Waiting

MAX_LEASE_SECONDS = 300
NAME_PATTERN = r"\A[A-Za-z0-9][A-Za-z0-9._-]*\Z"
MAX_NAME_LENGTH = 100

Name = Annotated[str, Meta(pattern=NAME_PATTERN, max_length=MAX_NAME_LENGTH)]
Place = dict[Count, Count]
"""An offset for each partition of the queue. A partition that is left out is at its beginning."""


class QueuedChange(NamedTuple):
    partition: int
    offset: int
    time: datetime
    update: CaseUpdate


class Page(NamedTuple):
    changes: list[QueuedChange]
    read_to: Place
    """Where the next page begins. It passes over what is not for this subscriber."""


class Move(NamedTuple):
    """Everything from `start` to just before `end` has been acknowledged."""

    start: Count
    end: Count


class Holding(NamedTuple):
    place: Place
    scope: str
    """Stands for the token's apps, which can be changed at any time. What was read for some is no use for others."""


class NextChanges(Waiting[Page | None], frozen=True):
    """The answer is `None` if `scope` is no longer the token's."""

    scope: str
    read_from: Place


class HoldSubscription(Waiting[Holding | None], frozen=True):
    """Take or renew the lease, and move the place. The answer is `None` while another consumer has it."""

    name: Name
    consumer: Name
    lease: Annotated[float, Meta(ge=1, le=MAX_LEASE_SECONDS)]
    scope: str
    moves: dict[Count, Move]
    """By partition. They count only if `scope` is still the token's."""


class ReleaseSubscription(Question[None], frozen=True):
    IS_QUICK = True
    name: Name
    consumer: Name
