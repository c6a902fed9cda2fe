"""Calls a step's handlers, and notes what they went by and how the first read went."""

from collections.abc import Callable
from inspect import isawaitable
from typing import Any

from rollback_processors.workers.ports import Host
from rollback_processors.workers.readings import reading_from_snapshot
from rollback_producers.action import Action, Handler
from rollback_producers.reading import failed_reading, reading_from_probe
from rollback_producers.site import Site
from rollback_producers.step import ObservedStep
from rollback_schemas.commands import Command
from rollback_schemas.events import Reading
from rollback_schemas.vocabulary import Method


class Handlers:
    def __init__(self, action: Action, command: Command, site: Site) -> None:
        self.action = action
        self.has_read = False
        self.first_read_error: Reading | None = None
        self.has_called_undo = False
        self._command = command
        self._site = site
        self._is_reading = False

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
                reading = reading_from_snapshot(action, command, found, masked=command.secrets or near_secrets)
            if needs_result is not None:
                reading = reading.model_copy(update={"needs_result": needs_result})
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
        return (await self._call(self.action.undo, host, self._note_undo))[1]

    def _note_undo(self) -> None:
        self.has_called_undo = True

    async def _call(
        self, handler: Handler | None, host: Host, on_begin: Callable[[], None] | None = None
    ) -> tuple[Any, bool | None]:
        if handler is None:
            raise LookupError(f"The action {self._command.action} no longer has the handler that this step needs.")
        step = self.action.step_for(self._command, self._site)
        observed = ObservedStep.of(step) if self._command.in_doubt else None
        with host.timed(on_begin):
            result = handler(observed or step)
            if isawaitable(result):
                result = await host.outcome(result)
        return result, None if observed is None else observed.went_by_lost_result
