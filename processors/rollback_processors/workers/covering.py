"""An undo that found a newer step's change in its way, where no named resource had put the two in order (rule 6)."""

from rollback_processors.workers.ports import Host, Port
from rollback_schemas.errors import LedgerError
from rollback_schemas.events import UndoReported
from rollback_schemas.limits import split_step_id
from rollback_schemas.questions import ReportOf, ReportOnceSettled
from rollback_schemas.vocabulary import GONE, RunStatus, StepStatus, UndoOutcome

_SECONDS_IN_ONE_WAIT = 3.0
_SOON = 0.01
_YET_TO_UNDO = (StepStatus.STARTED, StepStatus.APPLIED, StepStatus.IN_DOUBT, StepStatus.REVERSING)


async def weigh(conflict: UndoReported, newer_step: str, port: Port, host: Host) -> UndoReported:
    """The conflict stands, unless that step is on its way out. Then the undo is asked for again."""
    run_id, number = split_step_id(newer_step)
    try:
        report = await port.ask(ReportOf(run_id), host.waits)
        newer = next((step for step in report.steps if step.number == number), None)
        if newer is None:
            return conflict
        if newer.status in GONE:
            # It has just gone. This uses an attempt, in case the connector goes on finding it there.
            return conflict.model_copy(update={"outcome": UndoOutcome.RAISED})
        is_being_undone = newer.rewound or (report.status is RunStatus.ROLLING_BACK and report.failure is not None)
        if not is_being_undone or newer.status not in _YET_TO_UNDO:
            return conflict
        await port.ask(ReportOnceSettled(run_id, seconds=_SECONDS_IN_ONE_WAIT), host.waits)
    except LedgerError:
        return conflict  # It is another ledger's step, or one that this worker may not see.
    return conflict.model_copy(update={"outcome": UndoOutcome.RAISED, "retry_after": _SOON})
