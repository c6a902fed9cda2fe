"""Whether what the server shows is in step with the log."""

from concurrent.futures import wait
from time import monotonic

from rollback_ledger.server.background import Background
from rollback_processors.storage.lookups import has_runs
from rollback_processors.transports.local import LocalLog
from rollback_producers.pending import Pending
from rollback_schemas.errors import LedgerError
from rollback_schemas.limits import clip

_SECONDS_TO_CATCH_UP = 5.0
_SECONDS_A_PAGE_WAITS = 3.0
_BEHIND = "The server has not caught up with the log. It is still reading it, or cannot reach it."


class Readiness:
    """One check runs at a time, however many ask, so a broker that hangs ties up one thread."""

    def __init__(self, log: LocalLog) -> None:
        self._log = log
        self._checks = Background(self._check)
        self._checking_since = float("inf")
        self._overdue: Pending[None] | None = None

    async def try_to_catch_up(self) -> None:
        """While the log is out of reach, pages show what there is, under a banner, and only the first one waits."""
        if self._overdue is not None and not self._overdue.done():
            return
        if (catching_up := self._log.catch_up()) is not None:
            await catching_up.wait_async(_SECONDS_A_PAGE_WAITS)  # The banner reports a failure.
            self._overdue = catching_up

    def problem(self) -> str | None:
        """Waits for a check."""
        check = self._checks.refresh(object())
        return check.result() if wait([check], _SECONDS_TO_CATCH_UP).done else _BEHIND

    def last_problem(self) -> str | None:
        """Starts a check, and answers from the one before it."""
        problem = self._checks.get(object(), 0)
        return problem or (_BEHIND if monotonic() - self._checking_since > _SECONDS_TO_CATCH_UP else None)

    def _check(self) -> str | None:
        self._checking_since = monotonic()
        try:
            self._log.sync()
            has_runs(self._log.queries)
        except LedgerError as error:
            return clip(str(error))
        finally:
            self._checking_since = float("inf")
        return None
