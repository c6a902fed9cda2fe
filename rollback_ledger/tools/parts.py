"""What came after a savepoint, cut from the report of the whole run."""

from rollback_schemas.reports import Report, SavepointReport
from rollback_schemas.vocabulary import GONE, WHOLE_RUN, RunStatus, StepStatus

_CLOSED = (StepStatus.COMPENSATED, StepStatus.WAIVED)
_WORST_FIRST = (RunStatus.ROLLING_BACK, RunStatus.NEEDS_HUMAN, RunStatus.RESOLVED, RunStatus.ROLLED_BACK)


def part_after(run: Report, savepoint: SavepointReport, until: SavepointReport | None = None) -> Report:
    """It is `rolled_back` only if nothing there stands. A step that does makes it `rolling_back`."""
    last_step, last_place = (float("inf"),) * 2 if until is None else (until.after_step, until.place)
    steps = [one for one in run.steps if one.number == WHOLE_RUN or savepoint.after_step < one.number <= last_step]
    children = [one for one in run.children if savepoint.place < one.place < last_place]
    statuses = {*(_as_of_a_run(step.status) for step in steps), *(child.status for child in children)}
    worst = next((one for one in _WORST_FIRST if one in statuses), RunStatus.ROLLED_BACK)
    return Report(
        run_id=run.run_id,
        app=run.app,
        status=RunStatus.ROLLING_BACK if statuses - {*_WORST_FIRST} else worst,
        started_at=run.started_at,
        failure=run.failure or (run.rewinds[-1].cause if run.rewinds else None),
        steps=steps,
        unreadable=run.unreadable,
        part=f"part after savepoint {savepoint.name!r}",
        children=children,
        not_covered=run.not_covered,
    )


def _as_of_a_run(status: StepStatus) -> RunStatus:
    if status in GONE:
        return RunStatus.ROLLED_BACK
    if status in _CLOSED:
        return RunStatus.RESOLVED
    return RunStatus.NEEDS_HUMAN if status is StepStatus.NEEDS_HUMAN else RunStatus.ROLLING_BACK
