"""Tells a model the truth about a run, in few enough words for a tool result."""

from rollback_schemas.limits import clip
from rollback_schemas.reports import Report, StepReport, printable
from rollback_schemas.vocabulary import RunStatus, StepStatus

_STEPS_PER_GROUP = 20
_LONGEST_LINE = 400

_PERSON = "NOT undone. A person must act, so tell the user"
_PENDING = "NOT undone yet. The rollback is still working on these"
_DOUBTFUL = "In doubt. These may or may not have happened"
_HELD = "Held back. These have NOT happened, and will only if the run completes"
_STANDING = "Done, and still in effect"
_SETTLED = "NOT undone by the ledger. A person has dealt with these or waived them"
_UNDONE = "Undone"
_UNCHANGED = "Left as they are, because they were already so before the run"
_NEVER = "Never happened"
_ORDER = (_PERSON, _PENDING, _DOUBTFUL, _HELD, _STANDING, _SETTLED, _UNDONE, _UNCHANGED, _NEVER)
_GROUPS = {
    StepStatus.NEEDS_HUMAN: _PERSON,
    StepStatus.REVERSING: _PENDING,
    StepStatus.DEFERRED: _HELD,
    StepStatus.APPLIED: _STANDING,
    StepStatus.COMPENSATED: _SETTLED,
    StepStatus.WAIVED: _SETTLED,
    StepStatus.REVERSED: _UNDONE,
    StepStatus.UNCHANGED: _UNCHANGED,
    StepStatus.NOT_APPLIED: _NEVER,
}


def summary_for_model(report: Report) -> str:
    """What a person must do, what is pending and what was undone. Its length is bounded, whatever the run's."""
    lines = report.summary.splitlines()[: 2 if report.failure else 1]
    for group in _ORDER:
        steps = [step for step in report.steps if _group(step, report.status) == group]
        if steps:
            lines.append(f"{group}:")
        for step in steps[:_STEPS_PER_GROUP]:
            lines.append(f"- step {step.number}, {step.action}{' (untagged)' * step.untagged}: {step.args}")
            if group == _PERSON:
                lines.append(f"  Case {step.id} ({step.reason}). {step.detail}")
                lines.extend(f"  * {instruction}" for instruction in step.next_steps)
        if len(steps) > _STEPS_PER_GROUP:
            lines.append(f"- and {len(steps) - _STEPS_PER_GROUP} more")
    return "\n".join(clip(printable(line.rstrip()), _LONGEST_LINE) for line in lines)


def _group(step: StepReport, status: RunStatus) -> str:
    group = _GROUPS.get(step.status, _DOUBTFUL)
    return _PENDING if status is RunStatus.ROLLING_BACK and group in (_STANDING, _DOUBTFUL) else group
