"""What a report says of a run's attempts, savepoints, children and rewinds."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from rollback_processors.core import RunState
from rollback_processors.core.run.family import NO_FAMILY, Child
from rollback_processors.core.run.parts import NO_PARTS, Mark, Rewind
from rollback_schemas.reports import AttemptReport, ChildReport, Report, RewindReport, SavepointReport
from rollback_schemas.vocabulary import WHOLE_RUN, RunStatus


def outline_of(run: RunState, of_children: Mapping[str, Report]) -> dict[str, Any]:
    """Fields of the run's report."""
    parts, family = run.parts, run.family
    if parts is NO_PARTS and family is NO_FAMILY:
        return {}
    attempts = sorted(parts.attempts.values(), key=lambda attempt: attempt.mark.place)
    savepoints = sorted(parts.savepoints.values(), key=lambda savepoint: savepoint.number)
    return {
        "parent": family.parent and family.parent.run_id,
        "children": child_reports(family.children_after(), of_children),
        "attempts": [
            AttemptReport(number=one.number, rewound=one.rewind is not None, **_at(one.mark, one.within))
            for one in attempts
        ],
        "savepoints": [
            SavepointReport(
                name=one.name, usable=one.passed_by is None and not run.failed, **_at(one.mark, one.attempt)
            )
            for one in savepoints
        ],
        "rewinds": [_rewind_report(run, parts.rewinds[number]) for number in sorted(parts.rewinds)],
        "not_covered": [family.nested[index].run_id for index in range(len(family.nested))],
    }


def child_reports(children: Iterable[Child], reports: Mapping[str, Report]) -> list[ChildReport]:
    return [
        ChildReport(
            run_id=child.id,
            app=child.app,
            status=child.status,
            rewound=child.rewind is not None,
            report=reports.get(child.id),
            **_at(child.mark, child.attempt),
        )
        for child in children
    ]


def status_of_part(run: RunState, rewind: Rewind) -> RunStatus:
    """As a failed run's. It looks only at what is unfinished, so it is cheap however long the run is."""
    parts, sets, family = run.parts, run.sets, run.family

    def has_step(numbers: Iterable[int]) -> bool:
        return any(number != WHOLE_RUN and parts.covers(rewind, run.steps[number]) for number in numbers)

    def has_child(ids: Mapping[int, str]) -> bool:
        return any(parts.covers(rewind, family.children[child_id]) for child_id in ids.values())

    in_lanes = (number for lane in parts.lanes.values() for number in lane.values())
    if has_step(in_lanes) or has_step(sets.in_flight) or has_child(family.rewinding):
        return RunStatus.ROLLING_BACK
    # The run's own case bears on any part of it.
    is_in_doubt = WHOLE_RUN in run.steps and (
        bool(run.holes) or any(child.given_up for child in children_in(run, rewind))
    )
    if has_step(sets.open_cases) or has_child(family.troubled) or (is_in_doubt and WHOLE_RUN in sets.open_cases):
        return RunStatus.NEEDS_HUMAN
    if has_step(sets.answered) or has_child(family.resolved) or is_in_doubt:
        return RunStatus.RESOLVED
    return RunStatus.ROLLED_BACK


def children_in(run: RunState, rewind: Rewind) -> list[Child]:
    return [child for child in run.family.children_after(rewind.since.place) if run.parts.covers(rewind, child)]


def unplaced_children(
    run: RunState, rewind: Rewind, status_of: Callable[[Child], RunStatus | None] = lambda child: child.status
) -> Iterator[str]:
    """Another process joined while the attempt was open, with a handle from outside it. Its block may have begun it."""
    for child in run.family.children_after(rewind.since.place) if rewind.attempt is not None else ():
        is_from_outside = run.parts.is_within(rewind.attempt, child.attempt) and child.rewind is None
        may_be_its_own = is_from_outside and child.place < rewind.until and not child.placed
        # One that has failed by itself may have left its changes with a person.
        if may_be_its_own and status_of(child) is not RunStatus.ROLLED_BACK:
            yield (
                f"the child run {child.id} joined during the attempt, with a handle that was taken outside it. "
                "Read `run.handle` inside the attempt that the child belongs to."
            )


def _rewind_report(run: RunState, rewind: Rewind) -> RewindReport:
    return RewindReport(
        part=rewind.part,
        savepoint=None if rewind.savepoint is None else rewind.savepoint.name,
        attempt=rewind.attempt,
        cause=rewind.cause,
        status=status_of_part(run, rewind),
        unplaced=list(unplaced_children(run, rewind)),
    )


def _at(mark: Mark, attempt: int | None) -> dict[str, Any]:
    return {"after_step": mark.after_step, "place": mark.place, "attempt": attempt}
