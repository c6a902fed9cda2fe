"""Events that divide a run into parts, and undo one of them."""

from typing import Annotated

from rollback_schemas.base import AttemptNumber, Name, Text, about
from rollback_schemas.events.agents import Owned
from rollback_schemas.records import Payload


class AttemptStarted(Owned):
    """A block began whose steps can be undone by themselves. They name it in their `attempt`."""

    TYPE = "rollback.attempt.started"
    attempt: AttemptNumber
    within: Annotated[AttemptNumber | None, about("The attempt that encloses it.")] = None


class SavepointSet(Owned):
    """A name for this place in the run. Steps and children that first appear later in the log come after it."""

    TYPE = "rollback.savepoint.set"
    name: Name
    attempt: AttemptNumber | None = None


class RewindStarted(Owned):
    """The agent undoes a part of its run, which goes on."""

    TYPE = "rollback.rewind.started"
    to: Annotated[Name | None, about("A savepoint. Without one, the whole attempt is undone.")] = None
    attempt: Annotated[AttemptNumber | None, about("Only what belongs to this attempt is undone.")] = None
    error: Text = ""

    def __post_init__(self) -> None:
        if self.to is None and self.attempt is None:
            raise ValueError("it needs `to`, `attempt` or both")


class RewindRequested(Payload):
    """Someone wants a completed run taken back to a savepoint."""

    TYPE = "rollback.rewind.requested"
    to: Name
    by: Name
    reason: Text = ""
