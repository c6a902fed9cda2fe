"""What the routes of one server share."""

from collections.abc import Iterable
from concurrent.futures import Future
from typing import Annotated

from fastapi import Depends, Request

from rollback_ledger.reaching.client import Client
from rollback_ledger.server.access import Access, Caller
from rollback_ledger.server.histories import Histories
from rollback_ledger.server.ledger_view import LedgerView
from rollback_ledger.server.rate_limits import RateLimits
from rollback_ledger.server.readiness import Readiness
from rollback_ledger.server.run_apps import RunApps
from rollback_ledger.server.sign_outs import SignOuts
from rollback_ledger.server.tokens import Token
from rollback_processors.metrics import Metrics
from rollback_processors.storage.conditions import Apps
from rollback_processors.storage.lookups import last_position
from rollback_processors.transports.local import LocalLog
from rollback_producers.authors import Author
from rollback_producers.clock import Clock
from rollback_producers.threads import HandlerThreads
from rollback_producers.waiting import Suspending

SOURCE = "rollback-ledger/server"


class Services:
    def __init__(self, log: LocalLog, metrics: Metrics, tokens: Iterable[Token], rate_limit: int) -> None:
        self.metrics = metrics
        self.log = log
        self.client = Client(log, Author(SOURCE, Clock()), waits_for_the_index=False)
        self.access = Access(tokens)
        self.limits = RateLimits(rate_limit)
        self.stopping: Future[None] = Future()
        """Resolved as soon as a shutdown begins, so that long polls can answer at once."""
        self.stopping.set_running_or_notify_cancel()  # A waiter that gives up must not cancel it for the others.
        self.run_apps = RunApps(log)
        self.waits = Suspending(Clock(), HandlerThreads())
        self.histories = Histories(log.queries)
        self.readiness = Readiness(log)
        self.sign_outs = SignOuts(log, self.client.author)
        self._views: dict[Apps, LedgerView] = {}

    def view_of(self, caller: Caller) -> LedgerView:
        """Tokens of the same apps share one, and so share its totals. Use it on the event loop only."""
        if caller.apps not in self._views:
            self._views[caller.apps] = LedgerView(self.log, self.histories, caller.apps)
        return self._views[caller.apps]

    def position(self) -> int:
        """Grows with every event."""
        return last_position(self.log.queries)


async def services_of(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


Shared = Annotated[Services, Depends(services_of)]
