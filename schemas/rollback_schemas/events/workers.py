"""Events that workers and pollers write."""

from typing import Any

from pydantic import Field

from rollback_schemas.base import Model, Name, Payload, PositiveSeconds, Seconds, StepNumber, Text, one_of
from rollback_schemas.vocabulary import UNKNOWN, Obstacle, Seen, UndoOutcome


class Reading(Model):
    """What one probe saw."""

    seen: str = one_of([*Seen, UNKNOWN])
    detail: Text | None = None
    retry_after: Seconds | None = None
    needs_result: bool | None = Field(
        default=None, description="Of a step in doubt: false if the read could have found the change with no result."
    )
    value: tuple[Any, ...] | None = Field(
        default=None, max_length=1, description="The snapshot that was read, if it is none of the recorded ones."
    )


class Answer(Payload):
    step: StepNumber
    command: Name = Field(description="The id of the command that this answers.")


class CommandClaimed(Answer):
    """A worker took an undo command, or still holds it. The first claim in the log wins."""

    TYPE = "rollback.command.claimed"
    worker: Name
    lease: PositiveSeconds = 30
    witnessed: bool = Field(default=False, description="Its read showed the change, which it is about to reverse.")


class UndoReported(Answer):
    """A worker's account of an undo command, with the reads that it made around the call."""

    TYPE = "rollback.undo.reported"
    outcome: str = one_of(UndoOutcome)
    error: Text | None = None
    retry_after: Seconds | None = None
    before: Reading | None = None
    after: Reading | None = None
    needs_result: bool | None = Field(default=None, description="The undo went by a result that the step lacks.")
    in_outage: bool = Field(default=False, description="The action's undos are failing in numbers: no attempt is used.")
    last_turn: int | None = Field(default=None, ge=0, description="The newest turn on the resource at the time.")


class Confirmation(Answer, Reading):
    """A poller's answer to one probe command, from a read made after it received that command."""

    TYPE = "rollback.confirmation"
    obstacle: str | None = one_of(Obstacle, "From workers: why no read speaks of the step.", default=None)
    looked: bool = Field(default=False, description="From workers: no other step on the resource explains the read.")
    after_undo_of: Text | None = Field(
        default=None, description="From workers: an older step whose undo may have left what looks like this change."
    )


class UndoResumed(Payload):
    """What an undo waited for has come: its turn on the resource, or the end of an outage."""

    TYPE = "rollback.undo.resumed"
    step: StepNumber


class HandlerAppeared(Payload):
    """A worker can take the step of a `no_handler` case."""

    TYPE = "rollback.handler.appeared"
    step: StepNumber
    worker: Name
