"""Carrying out one command: read, undo, read again (rules 5, 6 and 7). No threads or clocks here."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, ExitStack
from inspect import isawaitable
from typing import Any, Protocol

from rollback_processors.backend import Backend
from rollback_producers.action import Action, Handler
from rollback_producers.errors import Conflict, RetryAfter
from rollback_producers.journal import Author
from rollback_producers.reading import failed_reading, reading_from_probe
from rollback_producers.secrets import describe
from rollback_producers.site import Site
from rollback_producers.step import Step
from rollback_producers.waiting import Waits
from rollback_schemas.commands import Command
from rollback_schemas.events import Confirmation, Reading, ResourceReused, UndoReported
from rollback_schemas.vocabulary import UNKNOWN, CommandKind, Method, Reversibility, Seen, UndoOutcome

Answer = UndoReported | Confirmation


class Abandoned(BaseException):
    """The job timed out or lost its claim, and must not touch anything more."""


class Host(Protocol):
    """Where a job runs: on a thread that may block, or on an event loop."""

    waits: Waits

    def timed(self, on_begin: Callable[[], None] | None = None) -> AbstractContextManager[None]:
        """Holds what is inside it to the command's timeout, or raises `Abandoned`.

        No answer is drawn up between the check that the job may go on and `on_begin`.
        """

    async def outcome(self, awaitable: Awaitable[Any]) -> Any:
        """Wait for an async handler."""


class Job:
    def __init__(self, command: Command, action: Action, backend: Backend, author: Author, site: Site) -> None:
        self.command = command
        self.action = action
        self._backend = backend
        self._author = author
        self._site = site
        self._before: Reading | None = None
        self._called: UndoReported | None = None
        self._calling = False

    async def run(self, host: Host) -> Answer:
        try:
            step = self.action.step_for(self.command, self._site)
            with ExitStack() as held:
                if self.command.reversibility == Reversibility.FILE_STATE:
                    # The action holds the same locks, so a slow action and its undo never overlap.
                    with host.timed():
                        held.callback(await self._site.lock_step(step.id, host.waits.sleep))
                        held.enter_context(self.action.guard(step))
                if self.command.kind == CommandKind.PROBE:
                    return self._confirmation(await self._read(step, host))
                return await self._undo(step, host)
        except Exception as error:
            return self.interrupted(describe(error))

    def interrupted(self, cause: str) -> Answer:
        """The truthful answer if the job gets no further than it is now."""
        unknown = Reading(seen=UNKNOWN, detail=cause)
        if self.command.kind == CommandKind.PROBE:
            return self._confirmation(unknown)
        if self._called is not None:
            return self._called.model_copy(update={"after": unknown})
        if self._calling:
            return self._report(UndoOutcome.TIMED_OUT, cause)
        return self._report(UndoOutcome.SKIPPED, cause)

    async def _undo(self, step: Step, host: Host) -> UndoReported:
        command = self.command
        reads = command.method in (Method.SNAPSHOT, Method.PROBE)
        obstacle = self._other_runs_step()
        if reads and obstacle is None:
            self._before = await self._read(step, host)
            # Again, since on Kafka another process's step can reach our copy of the log meanwhile.
            obstacle = self._other_runs_step() or self._reason_to_skip()
        if obstacle is not None:
            return obstacle
        await self._end_watches(host)

        undo = self._handler(self.action.undo)
        try:
            with host.timed(self._note_call):
                await _call(undo, step, host)
        except Conflict as conflict:
            return self._report(UndoOutcome.CONFLICT, describe(conflict, with_type=False))
        except RetryAfter as error:
            return self._report(UndoOutcome.RAISED, describe(error), retry_after=error.seconds)
        except Exception as error:
            self._called = self._report(UndoOutcome.RAISED, describe(error))
        else:
            self._called = self._report(UndoOutcome.RETURNED)
        return self._called.model_copy(update={"after": await self._read(step, host)}) if reads else self._called

    def _note_call(self) -> None:
        self._calling = True

    def _other_runs_step(self) -> UndoReported | None:
        rival = self._backend.queries.rival(self.command) if self.command.resource is not None else None
        if rival is None:
            return None
        if rival.standing:
            return self._report(UndoOutcome.CONFLICT, f"Step {rival.step_id} has since used the same resource.")
        return self._report(UndoOutcome.POSTPONED, f"Step {rival.step_id} is newer, and is not undone yet.")

    def _reason_to_skip(self) -> UndoReported | None:
        before = self._before
        if before is None or before.seen == Seen.APPLIED:
            return None
        if self.command.reversibility == Reversibility.FILE_STATE:
            if before.seen == Seen.CHANGED:
                detail = "It is neither as it was before the action nor as the action left it, so it was left alone."
                return self._report(UndoOutcome.CONFLICT, detail)
        elif before.seen == Seen.REVERSED and self.command.first_call:
            return None  # The change itself may not be visible yet.
        return self._report(UndoOutcome.SKIPPED, before.detail)

    async def _end_watches(self, host: Host) -> None:
        """Our write would look like drift to any reversed step that is still watched on this resource."""
        command = self.command
        if command.resource is not None:
            for run_id, number in self._backend.resource_use(command.resource).reversed:
                notice = self._author.event(run_id, ResourceReused(step=number, by=command.step_id))
                with host.timed():
                    await host.waits.result(self._backend.append(notice))

    async def _read(self, step: Step, host: Host) -> Reading:
        action, command = self.action, self.command
        probes = command.method == Method.PROBE
        try:
            with host.timed():
                found = await _call(self._handler(action.probe if probes else action.snapshot), step, host)
            if probes:
                return reading_from_probe(found)
            return Reading(seen=action.compare(found, command.before, command.expected))
        except Exception as error:
            return failed_reading(error)

    def _handler(self, handler: Handler | None) -> Handler:
        if handler is None:
            raise LookupError(f"The action {self.command.action} no longer has the handler that this step needs.")
        return handler

    def _confirmation(self, reading: Reading) -> Confirmation:
        return Confirmation(
            step=self.command.step,
            command=self.command.id,
            seen=reading.seen,
            detail=reading.detail,
            retry_after=reading.retry_after,
        )

    def _report(self, outcome: UndoOutcome, error: str | None = None, retry_after: float | None = None) -> UndoReported:
        return UndoReported(
            step=self.command.step,
            command=self.command.id,
            outcome=outcome,
            error=error,
            retry_after=retry_after,
            before=self._before,
        )


async def _call(handler: Handler, step: Step, host: Host) -> Any:
    result = handler(step)
    return await host.outcome(result) if isawaitable(result) else result
