"""Where in a trace a run began, for a child or a successor in another process."""

from rollback_producers.ports import Log
from rollback_producers.waiting import Waits
from rollback_schemas.errors import LedgerError
from rollback_schemas.questions import ReportOf

_RUNS_REMEMBERED = 1_000


class Origins:
    """It remembers them, since a parent's report grows with each child."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._known: dict[str, str | None] = {}

    async def of(self, run_id: str, waits: Waits) -> str | None:
        """The run's traceparent. `None` also if this process may not read that run."""
        try:
            return self._known[run_id]
        except KeyError:
            pass
        try:
            origin = (await self._log.ask(ReportOf(run_id), waits)).traceparent
        except LedgerError:
            return None
        if len(self._known) >= _RUNS_REMEMBERED:
            self._known.clear()
        self._known[run_id] = origin
        return origin
