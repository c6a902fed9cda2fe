"""What steps and their undos ask about a resource, and the answers of the policy (rule 6)."""

from enum import StrEnum, auto
from typing import Any, NamedTuple

from rollback_schemas.commands import Command
from rollback_schemas.vocabulary import Doubt, Obstacle, UndoOutcome


class Entrant(NamedTuple):
    """A step that wants a resource."""

    resource: str
    run_id: str
    number: int
    settle: float
    enclosing: tuple[str, ...] = ()
    """The ids of the steps from whose actions it was called."""


class Blocker(NamedTuple):
    run_id: str
    """Empty for a step of an app that the asker may not see."""
    number: int
    holds: bool
    """Its action is running. Otherwise it is being rolled back."""


class Write(NamedTuple):
    """An earlier step, whose action or undo a read may not show yet."""

    step_id: str
    run_id: str
    action: str
    args: dict[str, Any]
    stands: bool
    """Its action returned, and no undo has been called."""
    has_result: bool
    left: tuple[Any, ...]
    """The snapshot that it left behind, if that is known."""
    replaced: tuple[Any, ...]
    """Snapshots that a read which misses it would show."""
    prior_is_known: bool = True
    is_rewound: bool = False
    """No undo of it will follow that of a later step of its run."""


class Approach(NamedTuple):
    """How a resource stood before a step's prior read."""

    blocker: Blocker | None
    turn: int
    history: str
    """Differs from a later one if anything was written in between."""
    recent_writes: tuple[Write, ...] = ()
    """Oldest first."""
    free_in: float | None = None
    """Seconds after which the blocker is gone, if time alone ends it."""


class Admission(StrEnum):
    """What a step does once its intent is in the log."""

    ACT = auto()
    WAIT = auto()
    WITHDRAW = auto()


class Prior(NamedTuple):
    """The state before an action."""

    seen: str | None
    """`None` if no read was made."""
    before: tuple[Any, ...] = ()
    """The snapshot, if the action takes one."""
    doubt: Doubt | None = None
    """With any doubt, it cannot show that the action had nothing to change."""
    cause: str = ""
    usable: bool = True
    """Whether an undo can go by it."""
    relies_on: tuple[int, ...] = ()
    """It can only if these steps of the same run are undone too."""


class PriorRead(NamedTuple):
    """A prior state as it was read, and what the handler went by."""

    prior: Prior
    run_id: str
    action: str
    args: dict[str, Any]
    args_read: frozenset[str] | None
    """`None` if it went by more than arguments, so that no other step's read is sure to have been the same."""
    ignore: tuple[str, ...] = ()


class UndoClearance(NamedTuple):
    """With no `outcome`, the undo may go ahead."""

    last_turn: int
    outcome: UndoOutcome | None = None
    reason: str | None = None
    near_secrets: bool = False
    """The step in the way may have written a secret."""


class Sight(NamedTuple):
    """What a read of the resource can say about one step."""

    obstacle: Obstacle | None = None
    reason: str | None = None
    history: str = ""
    after_undo_of: str | None = None
    has_older_reversed_since: bool = False
    oldest_reversed_since: Command | None = None
    """For reading with, unless it is another app's."""
    oldest_undone_since: str | None = None
    """`after_undo_of` names it too, if the state that it left can look like this step's change."""
