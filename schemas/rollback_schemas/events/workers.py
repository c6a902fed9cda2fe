"""Events that workers and pollers write."""

from pydantic import Field

from rollback_schemas.base import Model, Name, Payload, PositiveSeconds, Seconds, StepNumber, Text, one_of
from rollback_schemas.vocabulary import UNKNOWN, Seen, UndoOutcome


class Reading(Model):
    """What one probe saw."""

    seen: str = one_of([*Seen, UNKNOWN])
    detail: Text | None = None
    retry_after: Seconds | None = None


class Answer(Payload):
    step: StepNumber
    command: Name = Field(description="The id of the command that this answers.")


class CommandClaimed(Answer):
    """A worker took an undo command, or still holds it. The first claim in the log wins."""

    TYPE = "rollback.command.claimed"
    worker: Name
    lease: PositiveSeconds = 30


class UndoReported(Answer):
    """A worker's account of an undo command, with the reads that it made around the call."""

    TYPE = "rollback.undo.reported"
    outcome: str = one_of(UndoOutcome)
    error: Text | None = None
    retry_after: Seconds | None = None
    before: Reading | None = None
    after: Reading | None = None


class Confirmation(Answer, Reading):
    """A poller's answer to one probe command, from a read made after it received that command."""

    TYPE = "rollback.confirmation"


class HandlerAppeared(Payload):
    """A worker can take the step of a `no_handler` case."""

    TYPE = "rollback.handler.appeared"
    step: StepNumber
    worker: Name
