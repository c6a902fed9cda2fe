"""Events that the processor writes.

Each names in `causationid` the run's latest event when it was decided, and counts only if it follows that event
directly. So a decision that lost a race, or came from a replaced processor, changes nothing.
"""

from typing import Annotated

from rollback_schemas.base import PositiveSeconds, StepNumber, Text, about, one_of
from rollback_schemas.events.people import CaseNumber
from rollback_schemas.records import Payload
from rollback_schemas.vocabulary import CaseReason, CommandKind, Purpose, StepStatus


class RunExpired(Payload):
    """The run failed because a deadline passed."""

    TYPE = "rollback.run.expired"
    deadline: Annotated[
        str, one_of(["lease", "timeout", "pause", "parent"], "With `parent`, a child stops waiting for its turn.")
    ]


class StepAbandoned(Payload):
    """The step's result did not come in time, so it is in doubt."""

    TYPE = "rollback.step.abandoned"
    step: StepNumber
    silent: Annotated[bool, about("The agent's lease had lapsed: it died, froze or was cut off.")] = False


class CommandIssued(Payload):
    """An order about one step. The flags say what the processor's clock showed when it gave the order."""

    TYPE = "rollback.command.issued"
    step: StepNumber
    kind: Annotated[str, one_of(CommandKind)]
    purpose: Annotated[str, one_of(Purpose)] = Purpose.ROLLBACK
    within: Annotated[PositiveSeconds, about("Seconds allowed for a claim, or for a probe's answer.")]
    closing: Annotated[bool, about("The current series of equal reads began `settle` ago or more.")] = False
    ripe: Annotated[bool, about("The last call, or else the action, has had its time to show.")] = False
    final: Annotated[bool, about("The time for confirming, or for watching, is up.")] = False


class CommandExpired(Payload):
    """A command's deadline passed. It is `excused` if no processor was running then."""

    TYPE = "rollback.command.expired"
    step: StepNumber
    excused: bool = False


class Verdict(Payload):
    """How a step's rollback ended. `needs_human` opens a case, and retracts an earlier `reversed`."""

    TYPE = "rollback.verdict"
    step: StepNumber
    status: Annotated[str, one_of([StepStatus.REVERSED, StepStatus.UNCHANGED, StepStatus.NEEDS_HUMAN])]
    reason: Annotated[str | None, one_of([*CaseReason, None])] = None
    detail: Text = ""
    continues_case: Annotated[
        bool | None, about("A retry has failed, and the case keeps its claim and its due time.")
    ] = None


class StepUnblocked(Payload):
    """The step that blocked this one was reversed after all."""

    TYPE = "rollback.step.unblocked"
    step: StepNumber


class CaseOverdue(Payload):
    """The case is still open at its due time."""

    TYPE = "rollback.case.overdue"
    step: CaseNumber
