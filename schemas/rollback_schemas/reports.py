"""What the ledger says about a run."""

from datetime import datetime
from typing import Any

from pydantic import Field

from rollback_schemas.base import Model
from rollback_schemas.summaries import lines_of
from rollback_schemas.vocabulary import CaseReason, Reversibility, RunStatus, StepStatus


class Evidence(Model):
    """One fact behind a step's status. `kind` is prior, undo, read, expired, verdict or retraction."""

    time: datetime
    kind: str
    outcome: str
    detail: str = ""


class Difference(Model):
    """One place where the three states disagree. Each is JSON text, `(absent)` or `(unknown)`."""

    path: str
    """Dotted, and empty for the whole value."""
    before: str
    after: str
    read: str


class Values(Model):
    """The states behind a case: snapshots, or for an action with a probe, what that said."""

    before: Any = None
    after: Any = None
    read: Any = None
    unknown: list[str]
    """Those of the three that the ledger does not have."""
    differences: list[Difference]
    more_differences: int = 0
    """How many were left out of the list."""
    in_words: list[Difference] | None = None
    """For the files connector's steps: the differences as people read them, in plain text and not JSON."""

    @property
    def lines(self) -> list[str]:
        """The differences as plain text."""
        shown = self.in_words or self.differences
        lines = [f"{d.path or 'state'}: before {d.before}, after {d.after}, read {d.read}" for d in shown]
        return [*lines, f"and {self.more_differences:,} more differences"] if self.more_differences else lines


class StepReport(Model):
    id: str
    number: int
    action: str
    reversibility: Reversibility
    status: StepStatus
    reason: CaseReason | None = None
    detail: str = ""
    next_steps: list[str]
    evidence: list[Evidence]
    args: dict[str, Any]
    result: Any = None
    error: str | None = None
    in_doubt: bool = False
    untagged: bool = False
    values: Values | None = None
    waiting: str | None = None
    """Why its undo is held up, if it is: for its turn on a resource, or by an outage."""
    attempt: int | None = None
    """The innermost attempt that it belongs to."""
    rewound: bool = False
    """It lies in a part that was rewound. Only its status says whether it is undone."""


class Placed(Model):
    """Something that lies between a run's steps."""

    after_step: int
    """The highest step number before it, or 0."""
    place: int
    """Orders those that follow the same step."""
    attempt: int | None = None
    """The innermost attempt that it lies in."""


class AttemptReport(Placed):
    number: int
    rewound: bool


class SavepointReport(Placed):
    name: str
    usable: bool
    """False once a rewind has gone back past it."""


class ChildReport(Placed):
    run_id: str
    app: str
    status: RunStatus
    rewound: bool
    report: "Report | None" = None
    """`None` if the reader may not see its app, or the ledger does not have it."""


class RewindReport(Model):
    """One partial rollback. Its status is that of a run's rollback, for the part alone."""

    part: str
    savepoint: str | None
    attempt: int | None
    cause: str
    status: RunStatus
    unplaced: list[str] = Field(default_factory=list)
    """Children that may or may not belong to the part, and still stand."""


class Report(Model):
    """A run, or a part of one, and its steps in call order. `str(report)` is its summary."""

    run_id: str
    app: str
    status: RunStatus
    started_at: datetime
    failure: str | None = None
    steps: list[StepReport]
    unreadable: list[str] = Field(default_factory=list)
    """The events that were set aside. If there are any, `steps` ends with the run's own case, as step 0."""
    part: str | None = None
    """Set if this tells only of a rewound part. The status, the failure and the lists are then that part's."""
    parent: str | None = None
    labels: dict[str, str] = Field(default_factory=dict)
    """Its own, and those of its ancestors that it does not set itself."""
    traceparent: str | None = None
    """Of the run's span, if it was traced."""
    children: list[ChildReport] = Field(default_factory=list)
    attempts: list[AttemptReport] = Field(default_factory=list)
    savepoints: list[SavepointReport] = Field(default_factory=list)
    rewinds: list[RewindReport] = Field(default_factory=list)
    not_covered: list[str] = Field(default_factory=list)
    """The ids of independent runs that began inside this one's block. Its rollback leaves them as they are."""
    unplaced: list[str] = Field(default_factory=list)
    """Of an attempt: steps and children that may or may not be its own, and were left standing."""

    @property
    def summary(self) -> str:
        """Plain text that says what was undone, what is pending and what a person must do."""
        return "\n".join(printable(line) for line in lines_of(self))

    def __str__(self) -> str:
        return self.summary


def printable(text: str) -> str:
    """Escape control characters, so that untrusted text cannot pose as another line or steer a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
