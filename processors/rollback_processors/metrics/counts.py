"""What each event adds to the counters and histograms. Every label comes from a bounded set."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator

from rollback_processors.changes import Change
from rollback_processors.core import StepState
from rollback_processors.core.run.state import ANSWERED
from rollback_schemas import events
from rollback_schemas.records import Payload
from rollback_schemas.vocabulary import (
    UNKNOWN,
    WHOLE_RUN,
    CaseReason,
    CommandKind,
    Purpose,
    Reversibility,
    Seen,
    StepStatus,
    UndoOutcome,
    known,
)

Key = tuple[str, ...]
"""A metric's short name, and then its label values."""

MAX_ACTIONS = 200
UNTAGGED = "(untagged)"
OTHER = "(other)"
NO_REASON = "none"
WORKER_LOST = "worker_lost"
CALL_OUTCOMES = (UndoOutcome.RETURNED, UndoOutcome.RAISED, UndoOutcome.TIMED_OUT)

_MINUTE, _HOUR, _DAY = 60, 3_600, 86_400
BUCKETS = {
    "time_to_confirm": (0.1, 0.5, 1, 2.5, 5, 10, 30, _MINUTE, 150, 300, 600, 1_800, _HOUR, 4 * _HOUR, _DAY),
    "time_to_resolve": (_MINUTE, 300, 900, _HOUR, 4 * _HOUR, 8 * _HOUR, _DAY, 3 * _DAY, 7 * _DAY, 30 * _DAY),
}

# These start at zero with an action's first step, since `increase()` cannot see the first count of a new series.
_LIKELY_VERDICTS: dict[Reversibility, list[tuple[str, str]]] = {
    Reversibility.FILE_STATE: [(StepStatus.REVERSED, NO_REASON), (StepStatus.NEEDS_HUMAN, CaseReason.UNDO_FAILED)],
    Reversibility.STATEFUL_EXTERNAL: [
        (StepStatus.REVERSED, NO_REASON),
        (StepStatus.NEEDS_HUMAN, CaseReason.UNCONFIRMED),
    ],
    Reversibility.TRUE_SIDE_EFFECT: [(StepStatus.NEEDS_HUMAN, CaseReason.IRREVERSIBLE)],
}


class Counts:
    def __init__(self, totals: Iterable[tuple[Key, float]] = ()) -> None:
        self.totals: defaultdict[Key, float] = defaultdict(float, totals)
        self._actions = {key[2] for key in self.totals if key[0] == "verdicts"} - {UNTAGGED, OTHER}

    def add(self, change: Change) -> None:
        """An event that was refused touches no step, and so adds nothing."""
        for before, step in change.steps():
            if step.number == WHOLE_RUN and before is None:
                continue
            if before is None:
                self._add_step(step)
            elif before is not step:
                self._add_progress(change.event.data, before, step)

    def _add_step(self, step: StepState) -> None:
        self.totals["steps", step.reversibility] += 1
        if not step.intent.untagged and len(self._actions) < MAX_ACTIONS:
            self._actions.add(step.intent.action)
        for outcome, reason in _LIKELY_VERDICTS[step.reversibility]:
            self.totals["verdicts", step.reversibility, self._action(step), outcome, reason] += 0

    def _add_progress(self, data: Payload, before: StepState, step: StepState) -> None:
        totals, reversibility, case = self.totals, step.reversibility, step.case
        totals["retractions", reversibility] += step.retractions - before.retractions
        for reading in _readings(data, before):
            totals["probes", known(Seen, reading.seen, UNKNOWN)] += 1
        if (outcome := _call_outcome(data, before)) is not None:
            totals["undo_attempts", reversibility, outcome] += 1
        if isinstance(data, events.Verdict):
            reason = case.reason if case is not None and step.status is StepStatus.NEEDS_HUMAN else NO_REASON
            totals["verdicts", reversibility, self._action(step), step.status, reason] += 1
            if step.confirm_seconds is not None:
                self._observe("time_to_confirm", reversibility, step.confirm_seconds)
        elif step.status in ANSWERED and before.status not in ANSWERED and case and case.closed_at is not None:
            self._observe("time_to_resolve", step.status, max(0.0, case.closed_at - case.opened_at))

    def _action(self, step: StepState) -> str:
        if step.intent.untagged:
            return UNTAGGED
        return step.intent.action if step.intent.action in self._actions else OTHER

    def _observe(self, name: str, label: str, seconds: float) -> None:
        self.totals[name, label, str(bisect_left(BUCKETS[name], seconds))] += 1
        self.totals[name, label, "sum"] += seconds


def _readings(data: Payload, before: StepState) -> Iterator[events.Reading]:
    if isinstance(data, events.Confirmation):
        if before.command is None or _was_read(data, before.command.order):
            yield data
    elif isinstance(data, events.UndoReported):
        yield from (reading for reading in (data.before, data.after) if reading is not None)


def _was_read(answer: events.Confirmation, order: events.CommandIssued) -> bool:
    """A look calls no probe. Nor does a worker that meets an obstacle first, unless a person asked for the read."""
    if order.kind == CommandKind.LOOK:
        return False
    return answer.obstacle is None or answer.seen != UNKNOWN or order.purpose == Purpose.CHECK


def _call_outcome(data: Payload, before: StepState) -> str | None:
    """How an undo call ended, if this event ends one."""
    if isinstance(data, events.UndoReported):
        outcome = known(UndoOutcome, data.outcome, UndoOutcome.TIMED_OUT)
        return outcome if outcome in CALL_OUTCOMES else None
    if isinstance(data, events.CommandExpired) and before.command is not None and before.command.worker is not None:
        return WORKER_LOST
    return None
