"""Carrying out one command: read, undo, read again (rules 5, 6 and 7). No threads or clocks here."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from rollback_processors.backend import Backend
from rollback_producers.action import Action, Handler
from rollback_producers.errors import Conflict, RetryAfter
from rollback_producers.journal import Author
from rollback_producers.reading import failed_reading, reading_from_probe
from rollback_producers.secrets import describe
from rollback_producers.site import Site
from rollback_producers.step import Step
from rollback_schemas.commands import Command
from rollback_schemas.events import Confirmation, Reading, ResourceReused, UndoReported
from rollback_schemas.vocabulary import UNKNOWN, CommandKind, Method, Reversibility, Seen, UndoOutcome

Answer = UndoReported | Confirmation
Call = Callable[[Callable[[], Any]], Any]
"""Runs something under the command's timeout, and awaits its result if that is awaitable."""


class Abandoned(BaseException):
    """The job timed out or lost its claim, and must not touch anything more."""


class Job:
    def __init__(self, command: Command, action: Action, backend: Backend, author: Author, site: Site) -> None:
        self.command = command
        self._action = action
        self._backend = backend
        self._author = author
        self._site = site
        self._before: Reading | None = None
        self._called: UndoReported | None = None
        self._calling = False

    def run(self, call: Call) -> Answer:
        try:
            step = self._action.step_for(self.command, self._site)
            with ExitStack() as held:
                if self.command.reversibility == Reversibility.FILE_STATE:
                    # The action holds the same locks, so a slow action and its undo never overlap.
                    call(lambda: held.enter_context(self._site.step_lock(step.id)))
                    call(lambda: held.enter_context(self._action.guard(step)))
                if self.command.kind == CommandKind.PROBE:
                    return self._confirmation(self._read(step, call))
                return self._undo(step, call)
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

    def _undo(self, step: Step, call: Call) -> UndoReported:
        command = self.command
        reads = command.method in (Method.SNAPSHOT, Method.PROBE)
        if reads:
            self._before = self._read(step, call)
        obstacle = self._other_runs_step() or self._reason_to_skip()
        if obstacle is not None:
            return obstacle
        self._end_watches()

        undo = self._handler(self._action.undo)

        def begin() -> Any:
            self._calling = True
            return undo(step)

        try:
            call(begin)
        except Conflict as conflict:
            return self._report(UndoOutcome.CONFLICT, describe(conflict, with_type=False))
        except RetryAfter as error:
            return self._report(UndoOutcome.RAISED, describe(error), retry_after=error.seconds)
        except Exception as error:
            self._called = self._report(UndoOutcome.RAISED, describe(error))
        else:
            self._called = self._report(UndoOutcome.RETURNED)
        return self._called.model_copy(update={"after": self._read(step, call)}) if reads else self._called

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

    def _end_watches(self) -> None:
        """Our write would look like drift to any reversed step that is still watched on this resource."""
        command = self.command
        if command.resource is not None:
            for run_id, number in self._backend.resource_use(command.resource).reversed:
                notice = self._author.event(run_id, ResourceReused(step=number, by=command.step_id))
                self._backend.append(notice).result()

    def _read(self, step: Step, call: Call) -> Reading:
        action, command = self._action, self.command
        try:
            if command.method == Method.PROBE:
                return reading_from_probe(call(lambda: self._handler(action.probe)(step)))
            snapshot = call(lambda: self._handler(action.snapshot)(step))
            return Reading(seen=action.compare(snapshot, command.before, command.expected))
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
