"""The words that events, reports, metrics and docs share."""

from enum import StrEnum
from typing import TypeVar


class Reversibility(StrEnum):
    """What a rollback may do about an action."""

    FILE_STATE = "file_state"
    STATEFUL_EXTERNAL = "stateful_external"
    TRUE_SIDE_EFFECT = "true_side_effect"


class Method(StrEnum):
    """How a step is undone and checked."""

    UNDO = "undo"
    SNAPSHOT = "snapshot"
    PROBE = "probe"
    EXTERNAL = "external"
    NONE = "none"


DIFFERENCE = "difference"
"""An intent's word for `snapshot` on terms that format 1 lacks, so that its readers hand the step to a person."""


class Seen(StrEnum):
    """What a probe found: our change, its absence, or someone else's change."""

    APPLIED = "applied"
    REVERSED = "reversed"
    CHANGED = "changed"


UNKNOWN = "unknown"
"""Stands in for a `Seen` when the real state could not be read."""


class Doubt(StrEnum):
    """Whose write, made less than `settle` before, a prior read may have missed."""

    OWN_RUN = "own_run"
    OTHER_RUN = "other_run"


class RunStatus(StrEnum):
    RUNNING = "running"
    PAUSED = "paused"
    COMPLETED = "completed"
    ROLLING_BACK = "rolling_back"
    ROLLED_BACK = "rolled_back"
    NEEDS_HUMAN = "needs_human"
    RESOLVED = "resolved"

    @property
    def settled(self) -> bool:
        """Whether neither the agent nor the rollback has more to do."""
        return self not in _UNSETTLED


_UNSETTLED = frozenset({RunStatus.RUNNING, RunStatus.PAUSED, RunStatus.ROLLING_BACK})


class StepStatus(StrEnum):
    DEFERRED = "deferred"
    STARTED = "started"
    APPLIED = "applied"
    IN_DOUBT = "in_doubt"
    NOT_APPLIED = "not_applied"
    UNCHANGED = "unchanged"
    REVERSING = "reversing"
    REVERSED = "reversed"
    NEEDS_HUMAN = "needs_human"
    COMPENSATED = "compensated"
    WAIVED = "waived"


GONE = frozenset({StepStatus.REVERSED, StepStatus.UNCHANGED, StepStatus.NOT_APPLIED})
"""The statuses of a step that has left nothing behind."""


class CaseReason(StrEnum):
    IRREVERSIBLE = "irreversible"
    UNCONFIRMED = "unconfirmed"
    UNDO_FAILED = "undo_failed"
    CONFLICT = "conflict"
    NO_HANDLER = "no_handler"
    BLOCKED = "blocked"
    DRIFTED = "drifted"
    UNREADABLE = "unreadable"


WHOLE_RUN = 0
"""The step number of the case that a run gets when part of its record cannot be read."""


class CaseStatus(StrEnum):
    OPEN = "open"
    CLAIMED = "claimed"
    CLOSED = "closed"


class CaseOutcome(StrEnum):
    """Why a case is closed. Only the first two are a person's answer."""

    COMPENSATED = "compensated"
    WAIVED = "waived"
    RETRIED = "retried"
    WITHDRAWN = "withdrawn"


class CommandKind(StrEnum):
    """A `look` calls no handler. It asks a worker who else is at the step's resource."""

    UNDO = "undo"
    PROBE = "probe"
    LOOK = "look"


class Purpose(StrEnum):
    """Why a command was issued: to earn a verdict, to see that one holds, on request, or to see what an action did."""

    ROLLBACK = "rollback"
    WATCH = "watch"
    CHECK = "check"
    SNAPSHOT = "snapshot"


class UndoOutcome(StrEnum):
    """How a worker's turn at an undo command ended. The handler was called only in the first three."""

    RETURNED = "returned"
    RAISED = "raised"
    TIMED_OUT = "timed_out"
    SKIPPED = "skipped"
    POSTPONED = "postponed"
    CONFLICT = "conflict"
    HELD = "held"
    PRIOR_DOUBTED = "prior_doubted"


class Obstacle(StrEnum):
    """Why no read speaks of a step: a newer step stands, another is at work, or the action has an outage."""

    COVERED = "covered"
    BUSY = "busy"
    OUTAGE = "outage"
    NO_COPY = "no_copy"
    """A poller cannot tell. The command stays open for a worker, and its own read counts only if none answers."""


_Word = TypeVar("_Word", bound=StrEnum)
_Fallback = TypeVar("_Fallback")


def known(words: type[_Word], value: str | None, fallback: _Fallback) -> _Word | _Fallback:
    """Read a word from the log, where a newer writer may have used one that we lack."""
    member = words._value2member_map_.get(value)
    return member if isinstance(member, words) else fallback
