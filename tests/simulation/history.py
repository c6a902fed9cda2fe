"""What the judge goes by: what truly happened, and what the ledger said. Plain data, with times on one true clock.

Anything that can record these can use the judge, whether it is simulated or runs real processes.
"""

from dataclasses import dataclass, field
from math import inf
from typing import Any, NamedTuple

ACTION, UNDO, OUTSIDER = "action", "undo", "outsider"


class Call(NamedTuple):
    """An action or an undo was called, whether or not it came to anything."""

    time: float
    by: str
    step: str
    caller: str = ""
    """Names the thread, which ties an undo to the read that it went by."""


class Write(NamedTuple):
    """The moment at which a resource took a value. Every resource starts as `None`."""

    time: float
    resource: str
    value: Any
    by: str
    step: str | None = None
    call: Call | None = None
    after_call: bool = False
    """It landed after its call had ended, as a request can that timed out."""


class Read(NamedTuple):
    """A read made for a step, which returned the state as it was at `as_of`."""

    time: float
    as_of: float
    step: str
    caller: str = ""


class Said(NamedTuple):
    """The ledger gave a step a status, or noted one of the facts below about it or about a child run."""

    time: float
    step: str
    word: str
    position: int = 0
    """Of the event in the log, which tells apart two rewinds of one instant."""


RESULT = "has its result"
COMMANDED = "issued a command for its rollback"
GAVE_UP_ON_ACTION = "gave up on the action's call"
AGENT_SILENT = "found its agent silent"
GAVE_UP_ON_UNDO = "gave up on an undo call"
SAW_CHANGE = "was told of someone else's change"
REWOUND = "put it in a part that is rewound"
JOINED = "took it as a child"
GAVE_UP_ON_CHILD = "gave up on the child's answer"
RECALLED = "failed it on its parent's word"
LET_GO = "was told by someone else than its parent to undo it"
NOTES = (
    *(RESULT, COMMANDED, GAVE_UP_ON_ACTION, AGENT_SILENT, GAVE_UP_ON_UNDO, SAW_CHANGE),
    *(REWOUND, JOINED, GAVE_UP_ON_CHILD, RECALLED, LET_GO),
)


class Step(NamedTuple):
    """A step as its agent meant it."""

    id: str
    resource: str
    undoable: bool
    settle: float = 0.0
    independent: bool = False
    """Its undo may run beside those of its independent neighbours on other resources."""
    readable: bool = True
    """It has a probe or a snapshot."""
    blind: bool = False
    """Its handlers look at something else than the action wrote."""
    needs_result: bool = False
    """Its handlers find what the action wrote by its result alone."""
    learns_effect: bool = False
    """An external snapshot with no `expect`, so the ledger learns the effect by reading, even after the result."""

    @property
    def run(self) -> str:
        return self.id.rpartition(":")[0]

    @property
    def number(self) -> int:
        return int(self.id.rpartition(":")[2])


class Place(NamedTuple):
    """Where in a run its agent put a step, a child or a held-back call."""

    run: str
    attempts: tuple[int, ...]
    """Those around it, outermost first."""
    earliest: float
    latest: float = inf
    """It reached the log between the two, if it did at all."""


UNDONE, NOT_UNDONE, REFUSED, NO_OPEN_CASE = "undone", "not undone", "refused", "no open case"


@dataclass
class Part:
    """What someone asked to have undone, and what they were told of it."""

    run: str
    asked_at: float
    attempts: tuple[int, ...] = ()
    """It has only what lies in the last of these."""
    savepoint: Place | None = None
    told: str | None = None
    """`None` if they never learned whether their request counted."""
    told_at: float = inf


@dataclass
class Truth:
    steps: dict[str, Step] = field(default_factory=dict)
    """Each step whose action was called."""
    calls: list[Call] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)
    reads: list[Read] = field(default_factory=list)
    told_completed: dict[str, float] = field(default_factory=dict)
    """When each agent was told that its run had completed."""
    places: dict[str, Place] = field(default_factory=dict)
    """Of steps, in runs that may have parts."""
    held_back: dict[str, Place] = field(default_factory=dict)
    """By the resource that each call alone would write to."""
    children: dict[str, Place] = field(default_factory=dict)
    """From when the work was handed over until the child's block was entered."""
    with_early_handles: set[str] = field(default_factory=set)
    """Children whose place the ledger may not be able to tell. It must then say so, and need not undo them."""
    begun_at: dict[str, float] = field(default_factory=dict)
    """When each child's agent set out to start it."""
    parts: list[Part] = field(default_factory=list)
    reports: list[Part] = field(default_factory=list)
    """What those who waited for a whole run were told of it."""
    calm_from: float = inf
    """From when nothing kept the ledger from reading and deciding in time."""
    longest_lag: float = 0.0
    """The oldest state that a read could show, in seconds."""


@dataclass
class Account:
    """The ledger's side, taken once it has gone quiet."""

    said: list[Said] = field(default_factory=list)
    """Each run's are in the order of the log."""
    runs: dict[str, str] = field(default_factory=dict)
    """Each run's last status."""
    run_statuses: list[Said] = field(default_factory=list)
    """Each status that a run took, under its id."""
    completed: set[str] = field(default_factory=set)
    """Runs that completed, even if they were rolled back later."""
    failed_at: dict[str, float] = field(default_factory=dict)
    open_cases: list[str] = field(default_factory=list)
    copies: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The whole state as each of its holders has it, a rebuilt one among them."""
