"""Which app a run belongs to, for callers whose token is limited to some."""

from collections.abc import Iterable

from rollback_ledger.server.access import Caller
from rollback_processors.transports.local import LocalLog
from rollback_producers.errors import UnknownRun
from rollback_producers.waiting import Waits

_RUNS_REMEMBERED = 50_000


class RunApps:
    """A run's app never changes, so it is looked up once. Safe from any thread."""

    def __init__(self, log: LocalLog) -> None:
        self._log = log
        self._apps: dict[str, str] = {}

    async def of(self, run_id: str, waits: Waits) -> str | None:
        """`None` if the log has no such run, and empty if the run's start cannot be read."""
        await self.learn([run_id], waits)
        return self.known(run_id)

    async def learn(self, run_ids: Iterable[str], waits: Waits) -> None:
        """Make `known` exact for these runs, which may have been started through another server."""
        if None in map(self.known, run_ids) and (catching_up := self._log.catch_up()) is not None:
            await waits.result(catching_up)

    async def require(self, caller: Caller, run_id: str, waits: Waits) -> None:
        """Another app's run gets the same answer as one that does not exist."""
        if caller.apps is not None and await self.of(run_id, waits) not in caller.apps:
            raise UnknownRun(f"There is no run {run_id!r} of {', '.join(sorted(caller.apps))}.")

    def known(self, run_id: str) -> str | None:
        app = self._apps.get(run_id)
        if app is None and (app := self._log.queries.app_of(run_id)):
            if len(self._apps) >= _RUNS_REMEMBERED:
                self._apps = {}
            self._apps[run_id] = app
        return app
