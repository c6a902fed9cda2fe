"""Picks out the few steps whose latest read may contradict their status, so that lists need compare no others."""

from rollback_processors.core import RunState, StepState
from rollback_schemas import events
from rollback_schemas.vocabulary import CaseReason, Seen, StepStatus

_CONTRADICTED_BY = {
    StepStatus.APPLIED: Seen.REVERSED,
    StepStatus.NOT_APPLIED: Seen.APPLIED,
    StepStatus.REVERSED: Seen.APPLIED,
    StepStatus.COMPENSATED: Seen.APPLIED,
    StepStatus.NEEDS_HUMAN: Seen.APPLIED,
}
_REPORTED_AS_UNDONE = (CaseReason.DRIFTED, CaseReason.UNCONFIRMED)


def may_mismatch(run: RunState, step: StepState) -> bool:
    """True of every step whose comparison is a mismatch. It goes by the step alone, so it changes only with that."""
    if len(step.trail) == 1 or (contradiction := _CONTRADICTED_BY.get(step.status)) is None:
        return False
    if step.status is StepStatus.NEEDS_HUMAN and (step.case is None or step.case.reason not in _REPORTED_AS_UNDONE):
        return False
    reading = latest_reading(step)
    return reading is not None and reading.seen == contradiction


def latest_reading(step: StepState) -> events.Reading | None:
    """Since the action, whether or not it could tell anything."""
    for event in reversed(step.trail):
        data = event.data
        if type(data) is events.Confirmation:
            return data
        if type(data) is events.UndoReported and (reading := data.after or data.before) is not None:
            return reading
    return None
