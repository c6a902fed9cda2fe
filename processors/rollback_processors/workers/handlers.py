"""Calls a step's handlers, and notes what they went by and how the first read went."""

from asyncio import isfuture
from inspect import isawaitable, iscoroutine
from typing import Any

from rollback_processors.workers.ports import Host
from rollback_processors.workers.readings import reading_from_snapshot
from rollback_producers.action import Action, Handler
from rollback_producers.folders import StepFolder
from rollback_producers.forks import cached_property
from rollback_producers.large_values import whole_command
from rollback_producers.lazy_work import handler_to_its_end
from rollback_producers.reading import failed_reading, reading_from_probe
from rollback_producers.site import Site
from rollback_producers.step import ObservedStep, Step
from rollback_schemas.commands import Command
from rollback_schemas.events import Reading
from rollback_schemas.records import replace
from rollback_schemas.vocabulary import Method, Purpose, Seen


class Handlers:
    def __init__(self, action: Action, command: Command, site: Site) -> None:
        self.action = action
        self.has_read = False
        self.first_read_error: Reading | None = None
        self.has_called_undo = False
        self._command = command
        self._site = site
        self._is_reading = False

    def step(self) -> Step:
        return self.action.step_for(self._whole, self._site)

    @property
    def can_read(self) -> bool:
        return self._command.method in (Method.SNAPSHOT, Method.PROBE)

    async def read(self, host: Host, *, near_secrets: bool = False) -> Reading:
        action, command, error = self.action, self._command, None
        self._is_reading = True
        try:
            if command.method == Method.PROBE:
                found, needs_result = await self._call(action.probe, host)
                reading = reading_from_probe(found)
            else:
                found, needs_result = await self._call(action.snapshot, host)
                masked = command.secrets or near_secrets
                reading = reading_from_snapshot(action, self._whole, found, self.step, masked=masked)
            if reading.seen == Seen.REVERSED and command.purpose == Purpose.ROLLBACK and not self.has_called_undo:
                self._folder.before_trusting_absence()
            if needs_result is not None:
                reading = replace(reading, needs_result=needs_result)
        except Exception as failure:
            reading = error = failed_reading(failure)
        self.end_read(error)
        return reading

    def end_read(self, error: Reading | None) -> None:
        if self._is_reading and not self.has_read:
            self.has_read, self.first_read_error = True, error
        self._is_reading = False

    async def undo(self, host: Host) -> bool | None:
        """Whether it went by a lost result."""
        return (await self._call(self.action.undo, host, is_undo=True))[1]

    def _note_undo(self) -> None:
        self.has_called_undo = True

    @cached_property
    def _whole(self) -> Command:
        return whole_command(self._command, self._site)

    @cached_property
    def _folder(self) -> StepFolder:
        return StepFolder(self._whole)

    async def _call(self, handler: Handler | None, host: Host, *, is_undo: bool = False) -> tuple[Any, bool | None]:
        command = self._command
        if handler is None:
            raise LookupError(f"The action {command.action} no longer has the handler that this step needs.")
        step = self.step()
        observed = ObservedStep.of(step) if command.in_doubt or command.result_omitted else None
        to_its_end = handler_to_its_end if is_undo else _as_it_is
        is_async = handler in self.action.async_handlers
        if is_async:
            self._folder.before_call_in_place()
        with host.timed(self._note_undo if is_undo else None):
            if is_async:
                result = handler(observed or step)
            else:
                result = self._folder.call(lambda: to_its_end(handler(observed or step)))
                if isawaitable(result):
                    self._folder.before_call_in_place()
            is_pending = isawaitable(result)
            while is_pending:
                result = to_its_end(await host.outcome(result))
                # As when an `await` was forgotten. Other awaitables, such as some clients, give themselves for ever.
                is_pending = iscoroutine(result) or isfuture(result)
        if observed is None:
            return result, None
        return result, observed.went_by_lost_result if command.in_doubt else observed.read_its_result


def _as_it_is(result: Any) -> Any:
    return result
