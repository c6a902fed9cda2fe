"""A run's attempts, savepoints, steps and children as the rows of a tree.

The rows are one flat list with a level each, so that any depth can be shown and the list can be cut into pages.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Literal, NamedTuple

from rollback_processors.core import RunState, StepState
from rollback_processors.core.run.family import Child, Nested
from rollback_processors.core.run.parts import Attempt, Rewind, Savepoint
from rollback_processors.families import Tree
from rollback_processors.storage.conditions import Apps
from rollback_schemas.vocabulary import StepStatus

_LONGEST_SERIES = 8
_SHOWN_AT_EACH_END = 2

_Thing = StepState | Attempt | Savepoint | Rewind | Child | Nested
_Contents = dict[int | None, list[_Thing]]
"""What lies directly in each attempt, and under `None` in the run itself, in the log's order."""


class Row(NamedTuple):
    kind: Literal["step", "series", "attempt", "savepoint", "rewind", "child", "not_covered"]
    run: RunState
    """The run that it lies in."""
    level: int
    place: int
    thing: _Thing | Sequence[StepState]
    child: RunState | None = None
    """A child's own state, if the reader may see it."""


def rows_of(tree: Tree, apps: Apps, level: int = 1) -> Iterator[Row]:
    return _rows_within(None, tree, _contents(tree.run), apps, level)


def has_outline(run: RunState) -> bool:
    return bool(run.parts.attempts or run.parts.savepoints or run.family.children or run.family.nested)


def rows_around(rows: list[Row], index: int) -> list[Row]:
    """The attempts and children that enclose a row, outermost first."""
    found = [rows[index]]
    for row in reversed(rows[:index]):
        if row.level < found[-1].level:
            found.append(row)
    return found[:0:-1]


def not_covered(tree: Tree, apps: Apps, after: int = 0) -> list[str]:
    """The independent runs that began after that place, in the run or in its descendants."""
    family = tree.run.family
    found = [nested.run_id for index in range(len(family.nested)) if (nested := family.nested[index]).place > after]
    for child in family.children_after(after):
        if (its := tree.children.get(child.id)) is not None and its.is_shown_to(apps):
            found += not_covered(its, apps)
    return found


def tally(run: RunState) -> Counter[StepStatus]:
    return Counter(run.steps[number].status for number in sorted(run.steps))


def _contents(run: RunState) -> _Contents:
    parts, family = run.parts, run.family
    placed: list[tuple[int, int | None, _Thing]] = [
        *((step.place, step.attempt, step) for step in run.steps.values()),
        *((attempt.mark.place, attempt.within, attempt) for attempt in parts.attempts.values()),
        *((savepoint.mark.place, savepoint.attempt, savepoint) for savepoint in parts.savepoints.values()),
        # The rewind of a whole attempt is told in that attempt's own row.
        *((rewind.until, rewind.attempt, rewind) for rewind in parts.rewinds.values() if rewind.savepoint),
        *((child.place, child.attempt, child) for child in family.children.values()),
        *((nested.place, nested.attempt, nested) for nested in family.nested.values()),
    ]
    contents: _Contents = defaultdict(list)
    for _, attempt, thing in sorted(placed, key=itemgetter(0)):
        # An attempt's start may be among the events that cannot be read.
        contents[attempt if attempt is not None and attempt in parts.attempts else None].append(thing)
    return contents


def _rows_within(attempt: int | None, tree: Tree, contents: _Contents, apps: Apps, level: int) -> Iterator[Row]:
    run = tree.run
    for series, things in groupby(contents[attempt], _series_of):
        if series is not None:
            yield from _of_series(run, level, (thing for thing in things if isinstance(thing, StepState)))
            continue
        for thing in things:
            match thing:
                case Attempt():
                    yield Row("attempt", run, level, thing.mark.place, thing)
                    yield from _rows_within(thing.number, tree, contents, apps, level + 1)
                case Savepoint():
                    yield Row("savepoint", run, level, thing.mark.place, thing)
                case Rewind():
                    yield Row("rewind", run, level, thing.until, thing)
                case Nested():
                    yield Row("not_covered", run, level, thing.place, thing)
                case Child() if (its := tree.children.get(thing.id)) is not None and its.is_shown_to(apps):
                    yield Row("child", run, level, thing.place, thing, its.run)
                    yield from rows_of(its, apps, level + 1)
                case Child():
                    yield Row("child", run, level, thing.place, thing)


def _series_of(thing: _Thing) -> tuple[StepStatus, bool] | None:
    """Only steps that stand alike are folded together, so a fold never hides a status."""
    return (thing.status, thing.rewind is None) if isinstance(thing, StepState) else None


def _of_series(run: RunState, level: int, alike: Iterable[StepState]) -> list[Row]:
    def each(steps: list[StepState]) -> list[Row]:
        return [Row("step", run, level, step.place, step) for step in steps]

    if len(steps := list(alike)) <= _LONGEST_SERIES:
        return each(steps)
    ends = _SHOWN_AT_EACH_END
    return [*each(steps[:ends]), Row("series", run, level, steps[ends].place, steps[ends:-ends]), *each(steps[-ends:])]
