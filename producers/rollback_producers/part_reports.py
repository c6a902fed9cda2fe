"""Waiting for a rewind to end."""

from rollback_producers.clock import Clock
from rollback_producers.ports import Log
from rollback_producers.waiting import Waits
from rollback_schemas.questions import ReportOfPart
from rollback_schemas.reports import Report

_LONGEST_ASK = 20.0


async def once_settled(log: Log, clock: Clock, run_id: str, rewind_id: str, seconds: float, waits: Waits) -> Report:
    """The part's report when it has settled, or as it stands when the time is up."""
    give_up_at = clock.monotonic() + seconds
    while True:
        left = min(_LONGEST_ASK, max(0.0, give_up_at - clock.monotonic()))
        if (report := await log.ask(ReportOfPart(run_id, rewind_id, seconds=left), waits)) is not None:
            return report
