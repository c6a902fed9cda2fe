"""Events that divide a run into parts, and undo one of them."""

from typing import Self

from pydantic import Field, model_validator

from rollback_schemas.base import AttemptNumber, Name, Payload, Text
from rollback_schemas.events.agents import Owned


class AttemptStarted(Owned):
    """A block began whose steps can be undone by themselves. They name it in their `attempt`."""

    TYPE = "rollback.attempt.started"
    attempt: AttemptNumber
    within: AttemptNumber | None = Field(default=None, description="The attempt that encloses it.")


class SavepointSet(Owned):
    """A name for this place in the run. Steps and children that first appear later in the log come after it."""

    TYPE = "rollback.savepoint.set"
    name: Name
    attempt: AttemptNumber | None = None


class RewindStarted(Owned):
    """The agent undoes a part of its run, which goes on."""

    TYPE = "rollback.rewind.started"
    to: Name | None = Field(default=None, description="A savepoint. Without one, the whole attempt is undone.")
    attempt: AttemptNumber | None = Field(default=None, description="Only what belongs to this attempt is undone.")
    error: Text = ""

    @model_validator(mode="after")
    def _names_a_part(self) -> Self:
        if self.to is None and self.attempt is None:
            raise ValueError("it needs `to`, `attempt` or both")
        return self


class RewindRequested(Payload):
    """Someone wants a completed run taken back to a savepoint."""

    TYPE = "rollback.rewind.requested"
    to: Name
    by: Name
    reason: Text = ""
