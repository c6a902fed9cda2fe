"""All that can be asked of a log. Each question is plain data, so it is answered alike here or by a server.

Asking one twice does no harm. One about a run that the log does not have raises `UnknownRun`.
"""

from enum import StrEnum
from typing import Annotated, Any, ClassVar, Generic, NamedTuple, TypeVar

from msgspec import Meta, Struct

from rollback_schemas.cases import Case
from rollback_schemas.events import Intent
from rollback_schemas.limits import MAX_SECONDS, MAX_STEPS
from rollback_schemas.listings import Audit, CaseFilter, CaseInFull, CaseKey, Entry, PlannedStep, RunRow
from rollback_schemas.reports import Report
from rollback_schemas.resources import Admission, Approach, Entrant, Sight, UndoClearance
from rollback_schemas.vocabulary import RunStatus, StepStatus

Answer = TypeVar("Answer")

Count = Annotated[int, Meta(ge=0, le=2**62)]
Number = Annotated[int, Meta(ge=0, le=MAX_STEPS)]
Seconds = Annotated[float, Meta(ge=0, le=MAX_SECONDS)]

CASES_PER_QUESTION = 200
RUNS_PER_QUESTION = 256
CONVERSATIONS_PER_QUESTION = 1_000
RUNS_PER_CONVERSATION = 1_000


class Question(Struct, Generic[Answer], frozen=True, tag=True, tag_field="ask", forbid_unknown_fields=True):
    NEEDS_CATCHING_UP: ClassVar[bool] = True
    """Its answer must rest on all that was in the log when it was asked."""
    IS_QUICK: ClassVar[bool] = False
    """It may be answered on an event loop."""


class Waiting(Question[Answer], frozen=True, kw_only=True):
    """If the answer is not yet the one hoped for, it is held back. It may still come early, so ask in a loop."""

    IS_QUICK = True
    seconds: Seconds = 0


class AboutRun(Question[Answer], frozen=True):
    run_id: str


# An agent's


class PastStep(NamedTuple):
    intent: Intent
    """Without its owner and its snapshots."""
    status: StepStatus
    has_finished: bool
    result: Any


class Past(NamedTuple):
    """What a run has done, for the agent that resumes it."""

    app: str
    steps: list[PastStep]
    """By number."""
    savepoints: tuple[str, ...] = ()
    last_attempt: int = 0
    rewinds: int = 0
    depth: int = 0
    """How many ancestors it has."""


class ConversationRun(NamedTuple):
    run_id: str
    status: RunStatus
    has_undone: bool
    """It has failed, or has rewound a part, or has children, which may have."""


class Work(StrEnum):
    """What goes on in the background once an agent has let go of a run."""

    ROLLBACK = "rollback"
    SNAPSHOTS = "snapshots"


class ApproachFor(Waiting[Approach], frozen=True):
    """Whether a resource is free. If it is not, this waits until a step there has moved on."""

    NEEDS_CATCHING_UP = False  # Admission finds out if anything was missed.
    entrant: Entrant


class AdmissionFor(Waiting[Admission], frozen=True):
    """Ask once the step's intent has counted, with the `turn` and `history` of its approach."""

    entrant: Entrant
    turn: Count
    history: str


class PastOf(AboutRun[Past], frozen=True):
    pass


class PausedRuns(Question[list[str]], frozen=True):
    app: str
    key: str


class RunsOfConversation(Question[list[ConversationRun]], frozen=True):
    """The newest `RUNS_PER_CONVERSATION` runs that have a step made in any of these, oldest first."""

    app: str
    conversations: Annotated[list[str], Meta(max_length=CONVERSATIONS_PER_QUESTION)]


class ObjectionToChild(Question[str | None], frozen=True):
    """Why a run could not join with this handle. The handle is all the right that it takes to ask."""

    handle: str


class ObjectionToRewind(AboutRun[str | None], frozen=True):
    """Why the run could not go back to this savepoint."""

    to: str
    by_its_agent: bool = False


class ReportOfPart(Waiting[Report | None], frozen=True):
    """Once the part has settled, or with no `seconds` as it stands. `rewind` is the id of the event that began it."""

    run_id: str
    rewind: str


class StatusOf(AboutRun[RunStatus], frozen=True):
    IS_QUICK = True


class ReportOf(AboutRun[Report], frozen=True):
    pass


class ReportOnceSettled(Waiting[Report | None], frozen=True):
    run_id: str


class StillAtWork(Question[list[str]], frozen=True):
    """Those of the runs whose work is not done."""

    work: Work
    run_ids: Annotated[list[str], Meta(max_length=RUNS_PER_QUESTION)]


class IsDone(Waiting[bool], frozen=True):
    work: Work
    run_id: str


class KeysOfFinished(AboutRun[dict[int, str | None]], frozen=True):
    """The steps' idempotency keys, by number. None are given while any of their undos may still be needed."""


# A worker's


class Need(NamedTuple):
    """A step that needs a worker, with what decides whether one fits."""

    run_id: str
    number: int
    kind: str
    action: str
    reversibility: str
    method: str
    site: str | None


class Stalled(NamedTuple):
    without_a_worker: list[Need]
    held_by_an_outage: list[Need]


class StalledSteps(Question[Stalled], frozen=True):
    """The log also wakes the app's undos whose turn has come, in case whoever ended the last turn died."""

    NEEDS_CATCHING_UP = False
    app: str
    is_routine: bool = False
    """A transport that would have heard of any may answer without looking."""


class AboutCommand(AboutRun[Answer], frozen=True):
    IS_QUICK = True
    step: Number
    command_id: str


class ClearanceFor(AboutCommand[UndoClearance], frozen=True):
    pass


class SightFor(AboutCommand[Sight], frozen=True):
    pass


class CheckOnOlder(AboutCommand[None], frozen=True):
    """Have one of a sight's `undone_since` read again. The log asks for that, since it may be another app's step."""

    newest: bool


# A person's


class Runs(Question[list[RunRow]], frozen=True):
    """Newest first."""

    status: RunStatus | None = None
    app: str | None = None
    limit: Count | None = None


class TimelineOf(AboutRun[list[Entry]], frozen=True):
    pass


class PreviewOf(AboutRun[list[PlannedStep]], frozen=True):
    pass


class PreviewOfRewind(AboutRun[list[PlannedStep]], frozen=True):
    to: str


class CaseKeys(Question[list[CaseKey]], frozen=True):
    """Open cases come most urgent first, and then closed ones, latest first."""

    wanted: CaseFilter
    limit: Count | None = None


class CasesAt(Question[list[Case]], frozen=True):
    steps: Annotated[list[tuple[str, Number]], Meta(max_length=CASES_PER_QUESTION)]


class CaseOf(AboutRun[CaseInFull | None], frozen=True):
    step: Count


class AuditOf(Question[Audit], frozen=True):
    app: str | None
    runs: Annotated[int, Meta(ge=1, le=10**7)]
