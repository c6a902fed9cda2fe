"""A report in words."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from rollback_schemas.limits import MAX_NESTED_RUNS_NAMED
from rollback_schemas.vocabulary import WHOLE_RUN, RunStatus, StepStatus

if TYPE_CHECKING:
    from rollback_schemas.reports import ChildReport, Report, StepReport

_RUN_WORDS = {
    RunStatus.RUNNING: "is running",
    RunStatus.PAUSED: "is paused",
    RunStatus.COMPLETED: "completed",
    RunStatus.ROLLING_BACK: "is still being rolled back",
    RunStatus.ROLLED_BACK: "was rolled back",
    RunStatus.NEEDS_HUMAN: "was not fully rolled back and needs a person",
    RunStatus.RESOLVED: "was not fully rolled back; a person has closed every case",
}
_STEP_WORDS = {
    StepStatus.DEFERRED: "held back until the run succeeds",
    StepStatus.STARTED: "started, with no result yet",
    StepStatus.APPLIED: "applied",
    StepStatus.IN_DOUBT: "in doubt: it may have happened",
    StepStatus.NOT_APPLIED: "not applied",
    StepStatus.UNCHANGED: "unchanged: it was already so",
    StepStatus.REVERSING: "being undone, not confirmed yet",
    StepStatus.REVERSED: "reversed",
    StepStatus.NEEDS_HUMAN: "needs a person",
    StepStatus.COMPENSATED: "compensated by a person",
    StepStatus.WAIVED: "waived by a person",
}
_WORDS_WITHOUT_A_FAILURE = {
    RunStatus.ROLLING_BACK: "completed, and a part of it is still being rolled back",
    RunStatus.NEEDS_HUMAN: "completed, but a part of it was not fully rolled back and needs a person",
}
_MOST_LISTED = 20


def lines_of(report: "Report") -> Iterator[str]:
    yield headline(report)
    if report.failure:
        yield f"Cause: {report.failure}"
    yield from (f"Set aside as unreadable: {account}" for account in report.unreadable)
    if len(report.rewinds) > _MOST_LISTED:
        yield f"It has had {len(report.rewinds):,} rewinds. These are the last:"
    for rewind in report.rewinds[-_MOST_LISTED:]:
        yield f"Its {rewind.part} {_words_for(rewind.status, rewind.unplaced)}. {rewind.cause}"
        yield from _left_standing(rewind.unplaced)
    yield from _body(report)
    yield from caveats(report)


def headline(report: "Report") -> str:
    counts = [f"{count} {status}" for status, count in Counter(step.status for step in report.steps).items()]
    if children := len(report.children):
        counts.append(f"{children} child run{'s' * (children > 1)}")
    tally, words = ", ".join(counts) or "no steps", _words_for(report.status, report.unplaced)
    if report.part is not None:
        return f"In run {report.run_id}, the {report.part} {words} ({tally})."
    if report.failure is None:
        words = _WORDS_WITHOUT_A_FAILURE.get(report.status, words)
    return f"Run {report.run_id} {words} ({tally})."


def caveats(report: "Report") -> Iterator[str]:
    """What a rollback leaves as it is."""
    for run_id in report.not_covered[:_MOST_LISTED]:
        yield f"Not covered: run {run_id} began inside this one and is independent, so this rollback leaves it alone."
    if len(report.not_covered) > _MOST_LISTED:
        least = "at least " * (len(report.not_covered) >= MAX_NESTED_RUNS_NAMED)
        yield f"Not covered: {least}{len(report.not_covered) - _MOST_LISTED:,} more such runs."
    yield from _left_standing(report.unplaced)


def is_yet_to_be_undone(report: "Report", step: "StepReport") -> bool:
    stands = step.status in (StepStatus.APPLIED, StepStatus.IN_DOUBT, StepStatus.STARTED)
    return stands and (step.rewound or (report.status is RunStatus.ROLLING_BACK and report.failure is not None))


def _words_for(status: RunStatus, unplaced: list[str]) -> str:
    return "may not be fully rolled back" if unplaced and status is RunStatus.ROLLED_BACK else _RUN_WORDS[status]


def _left_standing(unplaced: list[str]) -> Iterator[str]:
    return (f"Left standing: {what}" for what in unplaced[:_MOST_LISTED])


def _body(report: "Report") -> Iterator[str]:
    last = float("inf")
    entries = [((last if s.number == WHOLE_RUN else s.number, -1), _of_step(report, s)) for s in report.steps]
    entries += [((child.after_step, child.place), _of_child(child)) for child in report.children]
    usable = [savepoint for savepoint in report.savepoints if savepoint.usable][-_MOST_LISTED:]
    entries += [((one.after_step, one.place), iter([f"Savepoint {one.name!r}."])) for one in usable]
    for _, lines in sorted(entries, key=lambda entry: entry[0]):
        yield from lines


def _of_step(report: "Report", step: "StepReport") -> Iterator[str]:
    line = f"{step.number}. {step.action}: {_STEP_WORDS[step.status]}"
    if step.status is StepStatus.NEEDS_HUMAN:
        yield f"{line} ({step.reason}). {step.detail}"
        yield from (f"   {difference}" for difference in (step.values.lines if step.values else ()))
        yield from (f"   - {instruction}" for instruction in step.next_steps)
    elif step.waiting:
        yield f"{line}. {step.waiting}"
    elif step.status is not StepStatus.STARTED and is_yet_to_be_undone(report, step):
        yield f"{line}; not undone yet."
    else:
        yield f"{line}."


def _of_child(child: "ChildReport") -> Iterator[str]:
    if child.report is None:
        yield f"Child of {child.app}: run {child.run_id} was last known as {child.status}. Its steps cannot be shown."
        return
    first, *rest = lines_of(child.report)
    yield f"Child of {child.app}: {first}"
    yield from (f"   {line}" for line in rest)
