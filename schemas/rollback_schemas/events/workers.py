"""Events that workers and pollers write."""

from typing import Annotated, Any

from rollback_schemas.base import Name, PositiveSeconds, Seconds, StepNumber, Text, about, bounds, one_of
from rollback_schemas.records import Payload, Record
from rollback_schemas.vocabulary import UNKNOWN, Obstacle, Seen, UndoOutcome


class Reading(Record):
    """What one probe saw."""

    seen: Annotated[str, one_of([*Seen, UNKNOWN])]
    detail: Text | None = None
    retry_after: Seconds | None = None
    needs_result: Annotated[
        bool | None, about("Of a step in doubt: false if the read could have found the change with no result.")
    ] = None
    value: Annotated[
        Annotated[tuple[Any, ...], *bounds(max_length=1)] | None,
        about("The snapshot that was read, if it is none of the recorded ones."),
    ] = None


CommandId = Annotated[Name, about("The id of the command that this answers.")]


class Answer(Payload):
    step: StepNumber
    command: CommandId


class CommandClaimed(Answer):
    """A worker took an undo command, or still holds it. The first claim in the log wins."""

    TYPE = "rollback.command.claimed"
    worker: Name
    lease: PositiveSeconds = 30.0
    witnessed: Annotated[bool, about("Its read showed the change, which it is about to reverse.")] = False


class UndoReported(Answer):
    """A worker's account of an undo command, with the reads that it made around the call."""

    TYPE = "rollback.undo.reported"
    outcome: Annotated[str, one_of(UndoOutcome)]
    error: Text | None = None
    retry_after: Seconds | None = None
    before: Reading | None = None
    after: Reading | None = None
    needs_result: Annotated[bool | None, about("The undo went by a result that the step lacks.")] = None
    in_outage: Annotated[bool, about("The action's undos are failing in numbers: no attempt is used.")] = False
    last_turn: Annotated[
        Annotated[int, *bounds(ge=0)] | None, about("The newest turn on the resource at the time.")
    ] = None


class Confirmation(Reading, Payload):
    """A poller's answer to one probe command, from a read made after it received that command."""

    TYPE = "rollback.confirmation"
    step: StepNumber
    command: CommandId
    obstacle: Annotated[str | None, one_of([*Obstacle, None], "From workers: why no read speaks of the step.")] = None
    looked: Annotated[bool, about("From workers: no other step on the resource explains the read.")] = False
    after_undo_of: Annotated[
        Text | None, about("From workers: an older step whose undo may have left what looks like this change.")
    ] = None


class UndoResumed(Payload):
    """What an undo waited for has come: its turn on the resource, or the end of an outage."""

    TYPE = "rollback.undo.resumed"
    step: StepNumber


class HandlerAppeared(Payload):
    """A worker can take the step of a `no_handler` case."""

    TYPE = "rollback.handler.appeared"
    step: StepNumber
    worker: Name
