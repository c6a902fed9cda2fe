"""Which commands a worker can take, and the events with which it says so."""

import uuid
from collections.abc import Iterable

from rollback_processors.backend import Backend
from rollback_processors.store.queries import Need
from rollback_processors.workers.job import Job
from rollback_producers.catalog import Catalog
from rollback_producers.errors import LedgerUnavailable
from rollback_producers.journal import Author
from rollback_producers.site import Site
from rollback_schemas.commands import Command
from rollback_schemas.envelope import Event
from rollback_schemas.events import CommandClaimed, HandlerAppeared
from rollback_schemas.vocabulary import CommandKind, Method


class Fitting:
    """The part of a `Taker` that does not depend on how its jobs are run."""

    def __init__(
        self, catalog: Catalog, backend: Backend, author: Author, site: Site, *, kinds: Iterable[str], lease: float
    ) -> None:
        self.app = catalog.name
        self.kinds = frozenset(map(str, kinds))
        self.lease = lease
        self.name = uuid.uuid4().hex[:16]
        self._catalog = catalog
        self._backend = backend
        self._author = author
        self._site = site

    def fits(self, need: Need | Command) -> bool:
        if need.kind not in self.kinds or (need.kind == CommandKind.PROBE and need.method == Method.EXTERNAL):
            return False
        action = self._catalog.find(need.action, need.reversibility)
        # A step keeps the class and method that it was recorded with, whatever the catalog says today.
        return action is not None and action.method == need.method and self._is_at(need.site)

    def claim(self, command: Command) -> Event:
        claim = CommandClaimed(step=command.step, command=command.id, worker=self.name, lease=self.lease)
        return self._author.event(command.run_id, claim)

    def offers(self) -> list[Event]:
        """One for each `no_handler` case that this worker could take (rule 8)."""
        return [
            self._author.event(need.run_id, HandlerAppeared(step=need.number, worker=self.name))
            for need in self._backend.queries.cases_awaiting_workers(self.app)
            if self.fits(need)
        ]

    def job(self, command: Command) -> Job:
        action = self._catalog.find(command.action, command.reversibility)
        if action is None:
            raise LookupError(f"The catalog {self.app} has no action {command.action}.")
        return Job(command, action, self._backend, self._author, self._site)

    def _is_at(self, site: str | None) -> bool:
        try:
            return site is None or site == self._site.id
        except LedgerUnavailable:
            return False  # A site that cannot be used is not the step's, and must not stop the other classes.
