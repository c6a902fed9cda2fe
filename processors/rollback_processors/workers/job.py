"""Carrying out one command: look, read, undo, read again (rules 5, 6 and 7). No threads, clocks or policy here."""

from contextlib import ExitStack
from typing import Any

from rollback_processors.workers import spans
from rollback_processors.workers.covering import Cover, await_undo_of
from rollback_processors.workers.handlers import Handlers
from rollback_processors.workers.observing import confirmation, observe
from rollback_processors.workers.ports import Abandoned, Host, Port
from rollback_producers.action import Action
from rollback_producers.errors import Conflict, Covered, RetryAfter, Unfinished
from rollback_producers.secrets import describe
from rollback_producers.tracing import NO_SPAN
from rollback_schemas.commands import Command
from rollback_schemas.events import CommandClaimed, Confirmation, Reading, UndoReported
from rollback_schemas.questions import ClearanceFor
from rollback_schemas.records import replace
from rollback_schemas.resources import UndoClearance
from rollback_schemas.vocabulary import UNKNOWN, CommandKind, Obstacle, Purpose, Reversibility, Seen, UndoOutcome

Answer = UndoReported | Confirmation

_SECONDS_UNTIL_NEXT_TRY = 0.25


class Job:
    def __init__(self, command: Command, action: Action, port: Port, began_at: float) -> None:
        self.command = command
        self.action = action
        self.began_at = began_at
        self.handlers = Handlers(action, command, port.site)
        self.span = NO_SPAN
        self.covered_by: str | None = None
        """The newer step that the undo found in its way."""
        self._port = port
        self._last_turn: int | None = None
        self._before: Reading | None = None
        self._called: UndoReported | None = None

    async def run(self, host: Host) -> Answer:
        """If this raises, the caller takes the answer from `interrupted`."""
        host.untimed()
        self.span = spans.start_for(self.command)
        with self.span.as_current():
            answer = await self._carry_out(host)
            if self.covered_by is not None:
                answer = await self._past_newer_steps(answer, host)
        spans.end_with(self.span, answer)
        return answer

    def interrupted(self, cause: str) -> Answer:
        """The truthful answer if the job gets no further than it is now."""
        answer = self._answer_so_far(cause)
        spans.end_with(self.span, answer)
        return answer

    async def _carry_out(self, host: Host) -> Answer:
        command = self.command
        if outage := self._port.outage_holding(command):
            if command.kind == CommandKind.UNDO:
                return self._report(UndoOutcome.HELD, outage)
            return confirmation(self.command, Reading(seen=UNKNOWN, detail=outage), obstacle=Obstacle.OUTAGE)
        try:
            calls_a_handler = command.kind != CommandKind.LOOK or command.reads
            if command.reversibility != Reversibility.FILE_STATE or not calls_a_handler:
                return await self._work(host)
            with ExitStack() as held:
                # The action holds the same locks, so a slow action and its undo never overlap.
                with host.timed():
                    held.callback(await self._port.site.lock_step(command.step_id, host.waits.sleep))
                    if self.action.has_guard:
                        held.enter_context(self.action.guard(self.handlers.step()))
                return await self._work(host)
        except Exception as error:
            return self._answer_so_far(describe(error))

    async def _work(self, host: Host) -> Answer:
        command = self.command
        if command.purpose != Purpose.ROLLBACK:
            return await observe(command, self.handlers, self._port, host)
        if command.kind == CommandKind.PROBE:
            return confirmation(command, await self.handlers.read(host))
        return await self._undo(host)

    async def _past_newer_steps(self, answer: Answer, host: Host) -> Answer:
        """Waits with no lock held, since the newer step's undo may need the same."""
        gone: set[str] = set()
        while (newer := self.covered_by) is not None and newer not in gone and isinstance(answer, UndoReported):
            host.untimed()
            cover = await await_undo_of(newer, self._port, host)
            if cover is Cover.STAYS:
                break
            if cover is Cover.GOING:
                return replace(answer, outcome=UndoOutcome.RAISED, retry_after=_SECONDS_UNTIL_NEXT_TRY)
            gone.add(newer)
            self.covered_by = self._called = None
            answer = await self._carry_out(host)
        return answer

    def _answer_so_far(self, cause: str) -> Answer:
        unknown = Reading(seen=UNKNOWN, detail=cause)
        self.handlers.end_read(unknown)
        if self.command.kind == CommandKind.PROBE or self.command.purpose != Purpose.ROLLBACK:
            return confirmation(self.command, unknown)
        if self._called is not None:
            return replace(self._called, after=unknown)
        return self._report(UndoOutcome.TIMED_OUT if self.handlers.has_called_undo else UndoOutcome.SKIPPED, cause)

    async def _undo(self, host: Host) -> UndoReported:
        command = self.command
        reads = self.handlers.can_read and command.kind == CommandKind.UNDO
        clearance = UndoClearance(0)
        if command.resource is not None:
            clearance = await self._port.ask(ClearanceFor(command.run_id, command.step, command.id), host.waits)
            self._last_turn = clearance.last_turn
        if reads and clearance.outcome is not UndoOutcome.POSTPONED:
            read = self.handlers.read(host, near_secrets=clearance.near_secrets)
            self._before = await spans.traced("read", command, read, self.span)
        if clearance.outcome is not None or command.kind == CommandKind.LOOK:
            return self._report(clearance.outcome or UndoOutcome.SKIPPED, clearance.reason)
        if skipped := self._reason_to_skip():
            return skipped
        await self._record_witness(host)
        self._called = await self._call_undo(host)
        if not reads or self._called.outcome == UndoOutcome.CONFLICT or self._called.retry_after is not None:
            return self._called
        after = await spans.traced("confirm", command, self.handlers.read(host), self.span)
        return replace(self._called, after=after)

    def _reason_to_skip(self) -> UndoReported | None:
        before = self._before
        if before is None or before.seen == Seen.APPLIED or (before.seen == Seen.REVERSED and self.command.first_call):
            return None
        if self.command.reversibility == Reversibility.FILE_STATE and before.seen == Seen.CHANGED:
            detail = "It is neither as it was before the action nor as the action left it, so it was left alone."
            return self._report(UndoOutcome.CONFLICT, detail)
        return self._report(UndoOutcome.SKIPPED, before.detail)

    async def _record_witness(self, host: Host) -> None:
        """Before the call, since nobody could see the change again if this worker died after it."""
        command, port = self.command, self._port
        if command.needs_witness and self._before is not None and self._before.seen == Seen.APPLIED:
            claim = CommandClaimed(
                step=command.step, command=command.id, worker=port.name, lease=port.lease, witnessed=True
            )
            if not await port.say(command.run_id, claim, host.waits):
                raise Abandoned

    async def _call_undo(self, host: Host) -> UndoReported:
        try:
            needs_result = await self.handlers.undo(host)
        except Conflict as conflict:
            self.covered_by = conflict.step_id if isinstance(conflict, Covered) else None
            return self._report(UndoOutcome.CONFLICT, describe(conflict, with_type=False))
        except RetryAfter as error:
            return self._report(UndoOutcome.RAISED, describe(error), retry_after=error.seconds)
        except Unfinished as error:
            return self._report(UndoOutcome.TIMED_OUT, describe(error, with_type=False))
        except Exception as error:
            if not self.handlers.has_called_undo:
                raise
            return self._report(UndoOutcome.RAISED, describe(error))
        return self._report(UndoOutcome.RETURNED, needs_result=needs_result)

    def _report(self, outcome: UndoOutcome, error: str | None = None, **details: Any) -> UndoReported:
        return UndoReported(
            step=self.command.step,
            command=self.command.id,
            outcome=outcome,
            error=error,
            before=self._before,
            last_turn=self._last_turn,
            **details,
        )
