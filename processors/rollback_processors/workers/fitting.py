"""Which commands a worker can take, the events with which it says so, and its jobs' way to the log."""

import uuid
from collections.abc import Iterable
from itertools import groupby
from operator import attrgetter
from typing import TypeVar

from rollback_processors.workers.job import Answer, Job
from rollback_processors.workers.outages import Outages
from rollback_producers.action import Action
from rollback_producers.authors import Author
from rollback_producers.catalog import Catalog
from rollback_producers.errors import LedgerUnavailable
from rollback_producers.ports import Log
from rollback_producers.site import Site
from rollback_producers.waiting import Waits
from rollback_schemas.commands import Command
from rollback_schemas.envelope import Event
from rollback_schemas.events import CommandClaimed, HandlerAppeared, UndoResumed
from rollback_schemas.questions import Need, Question, StalledSteps
from rollback_schemas.records import Payload
from rollback_schemas.vocabulary import CommandKind, Method

T = TypeVar("T")


class Fitting:
    """The part of a `Taker` that does not depend on how its jobs are run."""

    def __init__(
        self, catalog: Catalog, log: Log, author: Author, site: Site, *, kinds: Iterable[str], lease: float
    ) -> None:
        self.app = catalog.name
        self.kinds = frozenset(map(str, kinds))
        if CommandKind.UNDO in self.kinds:
            self.kinds |= {str(CommandKind.LOOK)}
        self.lease = lease
        self.name = uuid.uuid4().hex[:16]
        self.site = site
        self._outages = Outages(author.clock)
        self._catalog = catalog
        self._log = log
        self._author = author
        self._has_offered = False

    @property
    def site_id(self) -> str | None:
        try:
            return self.site.id
        except LedgerUnavailable:
            return None  # A site that cannot be used is no step's, and must not stop the other classes.

    def fits(self, need: Need | Command) -> bool:
        if need.kind not in self.kinds or (need.kind == CommandKind.PROBE and need.method == Method.EXTERNAL):
            return False
        action = self._catalog.find(need.action, need.reversibility)
        # A step keeps the class and method that it was recorded with, whatever the catalog says today.
        return action is not None and action.method == need.method and self._is_at(need.site)

    def claim(self, command: Command) -> Event:
        claim = CommandClaimed(step=command.step, command=command.id, worker=self.name, lease=self.lease)
        return self._author.event(command.run_id, claim)

    async def offers(self, waits: Waits) -> list[Event]:
        """For the steps that wait and need not: for a fitting worker (rule 8), or the end of an outage."""
        is_routine, self._outages.has_ended = self._has_offered and not self._outages.has_ended, False
        stalled, event = await self.ask(StalledSteps(self.app, is_routine), waits), self._author.event
        self._has_offered = True
        awaiting = filter(self.fits, stalled.without_a_worker)
        offers = [event(need.run_id, HandlerAppeared(step=need.number, worker=self.name)) for need in awaiting]
        for _, held in groupby(filter(self.fits, stalled.held_by_an_outage), attrgetter("kind", "action")):
            resumed = self._outages.to_resume(list(held))
            offers += [event(need.run_id, UndoResumed(step=need.number)) for need in resumed]
        return offers

    def job(self, command: Command) -> Job:
        action = self._catalog.find(command.action, command.reversibility)
        if action is None:
            raise LookupError(f"The catalog {self.app} has no action {command.action}.")
        return Job(command, action, self, self._author.clock.monotonic())

    def conclude(self, job: Job, answer: Answer) -> Event:
        return self._author.event(job.command.run_id, self._outages.note(job, answer), job.span.traceparent)

    def action_for(self, command: Command) -> Action | None:
        fits = command.app == self.app and self._is_at(command.site)
        return self._catalog.find(command.action, command.reversibility) if fits else None

    def outage_holding(self, command: Command) -> str | None:
        return self._outages.holding(command)

    async def ask(self, question: Question[T], waits: Waits) -> T:
        return await self._log.ask(question, waits)

    async def say(self, run_id: str, data: Payload, waits: Waits) -> bool:
        return (await waits.result(self._log.append(self._author.event(run_id, data)))).refusal is None

    def _is_at(self, site: str | None) -> bool:
        return site is None or site == self.site_id
