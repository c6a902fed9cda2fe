"""Carrying out one command: look, read, undo, read again (rules 5, 6 and 7). No threads, clocks or policy here."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, ExitStack
from inspect import isawaitable
from typing import Any, Protocol

from rollback_processors.resources import Resources, Sight, UndoClearance
from rollback_processors.workers.readings import reading_from_snapshot
from rollback_producers.action import Action, Handler
from rollback_producers.errors import Conflict, RetryAfter
from rollback_producers.reading import failed_reading, reading_from_probe
from rollback_producers.secrets import describe
from rollback_producers.site import Site
from rollback_producers.step import ObservedStep, Step
from rollback_producers.waiting import Waits
from rollback_schemas.base import Payload
from rollback_schemas.commands import Command
from rollback_schemas.events import CheckRequested, CommandClaimed, Confirmation, Reading, UndoReported
from rollback_schemas.vocabulary import (
    UNKNOWN,
    CommandKind,
    Method,
    Obstacle,
    Purpose,
    Reversibility,
    Seen,
    UndoOutcome,
)

Answer = UndoReported | Confirmation

_READS = (Method.SNAPSHOT, Method.PROBE)


class Abandoned(BaseException):
    """The job timed out or lost its claim, and must not touch anything more."""


class Host(Protocol):
    """Where a job runs: on a thread that may block, or on an event loop."""

    waits: Waits

    def timed(self, on_begin: Callable[[], None] | None = None) -> AbstractContextManager[None]:
        """Holds what is inside it to the command's timeout, or raises `Abandoned`.

        No answer is drawn up between the check that the job may go on and `on_begin`.
        """

    def untimed(self) -> None:
        """Waits for the log follow, which has a timeout of its own."""

    async def outcome(self, awaitable: Awaitable[Any]) -> Any:
        """Wait for an async handler."""


class Port(Protocol):
    """All that a job needs from its worker and the log."""

    name: str
    lease: float
    site: Site

    def action_for(self, command: Command) -> Action | None: ...

    def outage_holding(self, command: Command) -> str | None:
        """Why no handler may be called now, if none may."""

    async def caught_up(self, waits: Waits) -> Resources: ...

    async def say(self, run_id: str, data: Payload, waits: Waits) -> bool:
        """Whether it counted."""


class Job:
    def __init__(self, command: Command, action: Action, port: Port, began_at: float) -> None:
        self.command = command
        self.action = action
        self.began_at = began_at
        self.read_error: Reading | None = None
        """How its first read failed. This and the next two are for telling an outage."""
        self.has_read = False
        self.is_calling = False
        self._port = port
        self._last_turn: int | None = None
        self._before: Reading | None = None
        self._called: UndoReported | None = None
        self._is_reading = False

    async def run(self, host: Host) -> Answer:
        command = self.command
        host.untimed()
        if outage := self._port.outage_holding(command):
            if command.kind == CommandKind.UNDO:
                return self._report(UndoOutcome.HELD, outage)
            return self._confirmation(Reading(seen=UNKNOWN, detail=outage), obstacle=Obstacle.OUTAGE)
        try:
            with ExitStack() as held:
                if command.reversibility == Reversibility.FILE_STATE and command.kind != CommandKind.LOOK:
                    # The action holds the same locks, so a slow action and its undo never overlap.
                    with host.timed():
                        held.callback(await self._port.site.lock_step(command.step_id, host.waits.sleep))
                        if self.action.has_guard:
                            held.enter_context(self.action.guard(self.action.step_for(command, self._port.site)))
                if command.purpose != Purpose.ROLLBACK:
                    return await self._observe(host)
                if command.kind == CommandKind.PROBE:
                    return self._confirmation(await self._read(host))
                return await self._undo(host)
        except Exception as error:
            return self.interrupted(describe(error))

    def interrupted(self, cause: str) -> Answer:
        """The truthful answer if the job gets no further than it is now."""
        unknown = Reading(seen=UNKNOWN, detail=cause)
        if self._is_reading and not self.has_read:
            self.has_read, self.read_error = True, unknown
        if self.command.kind == CommandKind.PROBE or self.command.purpose != Purpose.ROLLBACK:
            return self._confirmation(unknown)
        if self._called is not None:
            return self._called.model_copy(update={"after": unknown})
        return self._report(UndoOutcome.TIMED_OUT if self.is_calling else UndoOutcome.SKIPPED, cause)

    async def _undo(self, host: Host) -> UndoReported:
        command = self.command
        reads = command.method in _READS and command.kind == CommandKind.UNDO
        clearance = UndoClearance(0)
        if command.resource is not None:
            clearance = (await self._port.caught_up(host.waits)).clearance(command)
            self._last_turn = clearance.last_turn
        if reads and clearance.outcome is not UndoOutcome.POSTPONED:
            self._before = await self._read(host, near_secrets=clearance.near_secrets)
        if clearance.outcome is not None or command.kind == CommandKind.LOOK:
            return self._report(clearance.outcome or UndoOutcome.SKIPPED, clearance.reason)
        if skipped := self._reason_to_skip():
            return skipped
        await self._record_witness(host)
        self._called = await self._call_undo(host)
        if not reads or self._called.outcome == UndoOutcome.CONFLICT or self._called.retry_after is not None:
            return self._called
        return self._called.model_copy(update={"after": await self._read(host)})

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
        undo, step = _required(self.action.undo, self.command), self._step(self.action, self.command)
        try:
            with host.timed(self._note_call):
                await _call(undo, step, host)
        except Conflict as conflict:
            return self._report(UndoOutcome.CONFLICT, describe(conflict, with_type=False))
        except RetryAfter as error:
            return self._report(UndoOutcome.RAISED, describe(error), retry_after=error.seconds)
        except Exception as error:
            return self._report(UndoOutcome.RAISED, describe(error))
        return self._report(UndoOutcome.RETURNED, needs_result=_went_by_lost_result(step))

    def _note_call(self) -> None:
        self.is_calling = True

    async def _observe(self, host: Host) -> Confirmation:
        """Outside its rollback a step does not have the resource to itself, so a read may show another's work."""
        command = self.command
        if command.resource is None:
            return self._confirmation(await self._read(host), looked=True)
        sight = (await self._port.caught_up(host.waits)).sight(command)
        if sight.obstacle is not None:
            is_asked_for = command.purpose == Purpose.CHECK
            reading = await self._read(host, near_secrets=True) if is_asked_for else Reading(seen=UNKNOWN)
            return self._obstructed(reading, sight)
        reading = Reading(seen=Seen.APPLIED) if command.kind == CommandKind.LOOK else await self._read(host)
        if reading.seen != Seen.REVERSED or command.purpose == Purpose.SNAPSHOT:
            since = (await self._port.caught_up(host.waits)).sight(command)
            if since.obstacle is not None or since.history != sight.history:
                return self._obstructed(Reading(seen=reading.seen), since)
        is_explained = sight.after_undo_of is not None
        if sight.undone_since and (oldest := await self._check_older_steps(sight, host)) is not None:
            # Where both read the same snapshot, only the state before the oldest step is as it should be.
            same_state = command.method == Method.SNAPSHOT and sight.undone_since[0].action == command.action
            is_explained = is_explained and not (same_state and oldest == Seen.CHANGED)
        return self._confirmation(reading, looked=True, after_undo_of=sight.after_undo_of if is_explained else None)

    async def _check_older_steps(self, sight: Sight, host: Host) -> str | None:
        """This step's undo, landing late, would bring back the change of one that is not watched itself."""
        oldest, newest = sight.undone_since[0], sight.undone_since[-1]
        action = self._port.action_for(oldest)
        if action is not None and oldest.method in _READS and _can_run_beside(action, self.action):
            try:
                seen: str | None = (await self._read_with(action, oldest, host)).seen
            except Exception:
                seen = UNKNOWN
        else:
            seen = None
        if seen != Seen.REVERSED and seen != UNKNOWN:
            suspect = newest if seen == Seen.CHANGED else oldest
            request = CheckRequested(step=suspect.step, by="The ledger")
            await self._port.say(suspect.run_id, request, host.waits)
        return seen

    async def _read(self, host: Host, *, near_secrets: bool = False) -> Reading:
        command = self.command.model_copy(update={"secrets": True}) if near_secrets else self.command
        self._is_reading, error = True, None
        try:
            reading = await self._read_with(self.action, command, host)
        except Exception as failure:
            reading = error = failed_reading(failure)
        self._is_reading = False
        if not self.has_read:
            self.has_read, self.read_error = True, error
        return reading

    async def _read_with(self, action: Action, command: Command, host: Host) -> Reading:
        probes = command.method == Method.PROBE
        step = self._step(action, command)
        with host.timed():
            found = await _call(_required(action.probe if probes else action.snapshot, command), step, host)
        reading = reading_from_probe(found) if probes else reading_from_snapshot(action, command, found)
        return reading.model_copy(update={"needs_result": _went_by_lost_result(step)}) if command.in_doubt else reading

    def _step(self, action: Action, command: Command) -> Step:
        step = action.step_for(command, self._port.site)
        return ObservedStep.of(step) if command.in_doubt else step

    def _obstructed(self, reading: Reading, sight: Sight) -> Confirmation:
        reading = reading.model_copy(update={"detail": sight.reason})
        return self._confirmation(reading, obstacle=sight.obstacle or Obstacle.BUSY)

    def _confirmation(self, reading: Reading, **context: Any) -> Confirmation:
        return Confirmation(step=self.command.step, command=self.command.id, **vars(reading), **context)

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


def _can_run_beside(other: Action, ours: Action) -> bool:
    """A job on an event loop must not call a handler that blocks."""
    return other.undoes_without_blocking or not ours.undoes_without_blocking


def _went_by_lost_result(step: Step) -> bool | None:
    return step.went_by_lost_result if isinstance(step, ObservedStep) else None


def _required(handler: Handler | None, command: Command) -> Handler:
    if handler is None:
        raise LookupError(f"The action {command.action} no longer has the handler that this step needs.")
    return handler


async def _call(handler: Handler, step: Step, host: Host) -> Any:
    result = handler(step)
    return await host.outcome(result) if isawaitable(result) else result
