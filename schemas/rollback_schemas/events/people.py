"""Events that people cause."""

from typing import Annotated

from rollback_schemas.base import Name, Text, about, bounds, one_of
from rollback_schemas.limits import MAX_STEPS
from rollback_schemas.records import Payload
from rollback_schemas.vocabulary import WHOLE_RUN, CaseOutcome

CaseNumber = Annotated[int, *bounds(ge=WHOLE_RUN, le=MAX_STEPS), about("0 is the case about the run's record.")]


class RollbackRequested(Payload):
    """Someone wants the run rolled back, whether or not it completed."""

    TYPE = "rollback.run.rollback-requested"
    by: Name
    reason: Text = ""
    bulk: Annotated[Name | None, about("The bulk rollback that this was relayed from.")] = None


class StepRequest(Payload):
    step: CaseNumber
    by: Name


class CheckRequested(StepRequest):
    """Someone wants the step's real state read now."""

    TYPE = "rollback.step.check-requested"


class NotedRequest(StepRequest):
    note: Annotated[Text | None, about("It becomes a comment on the case, if the act counts.")] = None


class CaseClaimed(NotedRequest):
    """Someone is working on the case. The first claim in the log wins."""

    TYPE = "rollback.case.claimed"


class CaseReleased(NotedRequest):
    """The case is free again. `force` releases another person's claim."""

    TYPE = "rollback.case.released"
    force: bool = False


class CaseCommented(StepRequest):
    """A note on the case."""

    TYPE = "rollback.case.commented"
    note: Text


class CaseResolved(StepRequest):
    """A person's answer, which closes the case."""

    TYPE = "rollback.case.resolved"
    outcome: Annotated[str, one_of([CaseOutcome.COMPENSATED, CaseOutcome.WAIVED])]
    note: Text


class CaseRetried(NotedRequest):
    """Someone wants the undo tried again."""

    TYPE = "rollback.case.retried"


class CaseReopened(StepRequest):
    """Someone takes back the answer that closed the case as compensated or waived."""

    TYPE = "rollback.case.reopened"
    note: Text


class ImportMarker(Payload):
    events: Annotated[int, *bounds(ge=0), about("How many events the run's imported history has.")] = 0


class ImportStarted(ImportMarker):
    """The run's next events are history: nothing is decided or sent until the import has finished."""

    TYPE = "rollback.import.started"


class ImportFinished(ImportMarker):
    """All of the run's history has arrived."""

    TYPE = "rollback.import.finished"
