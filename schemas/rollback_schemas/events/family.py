"""Events about a run's children and its parent.

Each run is folded alone, and may lie on a partition of its own. So what one run must tell another is a decision in its
own log, which the ledger then relays into the other's.
"""

from typing import Annotated

from rollback_schemas.base import AttemptNumber, Name, about, bounds, one_of
from rollback_schemas.events.agents import HandleText, Owned
from rollback_schemas.records import Payload
from rollback_schemas.vocabulary import RunStatus


class ChildJoined(Payload):
    """Written to the parent by a child's agent, after the child's own start. The child acts only if this counts."""

    TYPE = "rollback.child.joined"
    handle: HandleText
    child: Name
    app: Name
    placed: Annotated[bool, about("The handle was taken at the very place where the child began.")] = False


class RunNested(Owned):
    """An independent run began inside this one's block. This run's rollback does not cover it."""

    TYPE = "rollback.run.nested"
    run_id: Name
    attempt: AttemptNumber | None = None


class ChildRecalled(Payload):
    """The child is to be rolled back. It stops at once, and is undone when its turn has come."""

    TYPE = "rollback.child.recalled"
    child: Name
    undo: Annotated[bool, about("Its turn has come.")]


class ChildGivenUp(Payload):
    """The child's rollback cannot be followed, so the run's own case opens, at step 0."""

    TYPE = "rollback.child.given-up"
    child: Name


class Standing(Payload):
    status: Annotated[str, one_of(RunStatus)]
    failed: Annotated[bool, about("The status is that of the whole run's rollback, and not of a part's.")]
    revision: Annotated[int, *bounds(ge=1, lt=2**62)]


class ParentNotified(Standing):
    """The run's standing has changed, which its parent is to learn."""

    TYPE = "rollback.parent.notified"


class RunRecalled(Payload):
    """The parent's `rollback.child.recalled`, relayed to the child. Only the ledger writes it."""

    TYPE = "rollback.run.recalled"
    parent: Name
    undo: bool


class ChildReported(Standing):
    """The child's `rollback.parent.notified`, relayed to the parent. Only the ledger writes it."""

    TYPE = "rollback.child.reported"
    handle: HandleText
    child: Name
    app: Name
    has_acted: Annotated[bool, about("It has steps or children, so it is the parent's even if it never joined.")]
