"""What the routes of one server share."""

from collections.abc import Iterable
from functools import partial
from typing import Annotated

from fastapi import Depends, Request

from rollback_ledger.client import Client
from rollback_ledger.server.access import Access
from rollback_ledger.server.background import Background
from rollback_ledger.server.histories import Histories
from rollback_ledger.server.listings import Listings
from rollback_ledger.server.overview import overview_of, queue_size
from rollback_ledger.server.readiness import Readiness
from rollback_ledger.server.tokens import Token
from rollback_processors.audit import audit
from rollback_processors.backend import Backend
from rollback_processors.metrics import Metrics
from rollback_producers.clock import Clock
from rollback_producers.journal import Author
from rollback_producers.sqlite import log

SOURCE = "rollback-ledger/server"


class Services:
    def __init__(self, backend: Backend, metrics: Metrics, tokens: Iterable[Token]) -> None:
        self.metrics = metrics
        self.backend = backend
        self.client = Client(backend, Author(SOURCE, Clock()))
        self.access = Access(tokens)
        self.histories = Histories(backend.queries)
        self.listings = Listings(backend.queries, self.histories)
        self.queue_size = Background(partial(queue_size, backend.queries), rest_factor=5)
        self.overview = Background(partial(overview_of, backend.queries), rest_factor=20)
        self.audit = Background(partial(audit, backend.queries), rest_factor=50)
        self.readiness = Readiness(backend)

    def position(self) -> int:
        """Grows with every event."""
        with self.backend.queries.database.reading() as connection:
            return log.last_position(connection)


async def services_of(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


Shared = Annotated[Services, Depends(services_of)]
