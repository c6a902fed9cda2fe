"""Tells a model the truth about a run, in few enough words for a tool result."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from rollback_schemas.limits import clip
from rollback_schemas.reports import ChildReport, Report, StepReport, printable
from rollback_schemas.summaries import caveats, headline, is_yet_to_be_undone
from rollback_schemas.vocabulary import Reversibility, RunStatus, StepStatus

STEPS_PER_GROUP = 20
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
_DROPPED = (StepStatus.NOT_APPLIED, Reversibility.TRUE_SIDE_EFFECT, None)
"""Any other step that never happened has an error that says why."""
_GROUPS_OF_CHILDREN = {
    RunStatus.NEEDS_HUMAN: _PERSON,
    RunStatus.ROLLING_BACK: _PENDING,
    RunStatus.RESOLVED: _SETTLED,
    RunStatus.ROLLED_BACK: _UNDONE,
    RunStatus.COMPLETED: _STANDING,
}


def summary_for_model(report: Report) -> str:
    """What a person must do, what is pending and what was undone. Its length is bounded, whatever the run's."""
    return summary_within(report, STEPS_PER_GROUP)


def summary_within(report: Report, steps_per_group: int) -> str:
    lines = [headline(report)]
    if report.failure:
        lines.append(f"Cause: {report.failure}")
    groups: dict[str, list[list[str]]] = defaultdict(list)
    for group, entry in _entries(report, "", is_doomed=False):
        groups[group].append(entry)
    for group in filter(groups.__contains__, _ORDER):
        lines.append(f"{group}:")
        lines.extend(line for entry in groups[group][:steps_per_group] for line in entry)
        if len(groups[group]) > steps_per_group:
            lines.append(f"- and {len(groups[group]) - steps_per_group} more")
    left_alone = (caveat for one in family_of(report) for caveat in caveats(one))
    lines.extend(islice(left_alone, steps_per_group))
    if more := sum(1 for _ in left_alone):
        lines.append(f"And {more} more that a rollback leaves standing.")
    return "\n".join(map(one_line, lines))


def one_line(text: str) -> str:
    return clip(printable(text.rstrip()), _LONGEST_LINE)


def family_of(report: Report) -> Iterator[Report]:
    """The report, and those of its descendants."""
    yield report
    for child in report.children:
        if child.report is not None:
            yield from family_of(child.report)


def _entries(report: Report, whose: str, *, is_doomed: bool) -> Iterator[tuple[str, list[str]]]:
    """Children's steps go in the same groups, so that no case hides behind a child's name.

    A child is doomed while it waits for its turn in an ancestor's rollback, of which its own report shows nothing.
    """
    for step in report.steps:
        group = _GROUPS.get(step.status, _DOUBTFUL)
        if is_yet_to_be_undone(report, step) or (is_doomed and group in (_STANDING, _DOUBTFUL)):
            group = _PENDING
        yield group, list(_lines_of_step(step, whose))
    for child in report.children:
        dooms_it = is_doomed or child.rewound or report.failure is not None
        if child.report is None:
            yield _entry_of_unseen(child, is_doomed=dooms_it)
        else:
            yield from _entries(child.report, f" of child run {child.run_id}", is_doomed=dooms_it)


def _lines_of_step(step: StepReport, whose: str) -> Iterator[str]:
    yield f"- step {step.number}{whose}, {step.action}{' (untagged)' * step.untagged}: {step.args}"
    if step.status is StepStatus.NEEDS_HUMAN:
        yield f"  Case {step.id} ({step.reason}). {step.detail}"
        yield from (f"  * {instruction}" for instruction in step.next_steps)
    elif (step.status, step.reversibility, step.error) == _DROPPED:
        yield "  It was held back, and has been dropped. It will NOT be performed."


def _entry_of_unseen(child: ChildReport, *, is_doomed: bool) -> tuple[str, list[str]]:
    group = _GROUPS_OF_CHILDREN.get(child.status, _DOUBTFUL)
    line = f"- child run {child.run_id} of {child.app}, last known as {child.status}. Its steps cannot be shown."
    return _PENDING if is_doomed and group in (_STANDING, _DOUBTFUL) else group, [line]
