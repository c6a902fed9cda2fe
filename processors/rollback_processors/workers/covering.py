"""An undo that found a newer step's change in its way, where no named resource had put the two in order (rule 6)."""

from enum import Enum, auto

from rollback_processors.workers.ports import Host, Port
from rollback_schemas.errors import LedgerError
from rollback_schemas.limits import split_step_id
from rollback_schemas.questions import ReportOf, ReportOnceSettled
from rollback_schemas.reports import Report
from rollback_schemas.vocabulary import GONE, RunStatus, StepStatus

_YET_TO_UNDO = (StepStatus.STARTED, StepStatus.APPLIED, StepStatus.IN_DOUBT, StepStatus.REVERSING)


class Cover(Enum):
    STAYS = auto()
    GOING = auto()
    GONE = auto()


async def await_undo_of(newer_step: str, port: Port, host: Host) -> Cover:
    """Waits only briefly, since that step's own undo may need this job's place in the worker."""
    run_id, number = split_step_id(newer_step)
    try:
        cover = _cover(await port.ask(ReportOf(run_id), host.waits), number)
        if cover is not Cover.GOING:
            return cover
        settled = await port.ask(ReportOnceSettled(run_id, seconds=host.seconds_for_other_jobs), host.waits)
    except LedgerError:
        return Cover.STAYS  # It is another ledger's step, or one that this worker may not see.
    return cover if settled is None else _cover(settled, number)


def _cover(report: Report, number: int) -> Cover:
    step = next((step for step in report.steps if step.number == number), None)
    if step is None:
        return Cover.STAYS
    if step.status in GONE:
        return Cover.GONE
    is_wanted_gone = step.rewound or (report.status is RunStatus.ROLLING_BACK and report.failure is not None)
    return Cover.GOING if is_wanted_gone and step.status in _YET_TO_UNDO else Cover.STAYS
