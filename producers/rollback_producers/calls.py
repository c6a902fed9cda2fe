"""Calls an action between the record of its intent and the record of its result."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from rollback_producers.lazy_work import finished
from rollback_producers.recording import Recording
from rollback_producers.step import Step
from rollback_producers.waiting import Waits, complete

T = TypeVar("T")


@dataclass
class OpenStep:
    step: Step
    result: Any = None
    """What is recorded as the step's result if its block ends with no exception."""


class Call(NamedTuple):
    recording: Recording
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def perform(self, waits: Waits) -> Any:
        recording, args, kwargs = self
        with recording:
            complete(recording.begin(waits))
            try:
                with recording.as_current_step():
                    result = finished(recording.action.function(*args, **kwargs), recording.action.name)
            except BaseException as error:
                complete(recording.raised(error, waits))
                raise
            complete(recording.returned(result, waits))
            return result

    @contextmanager
    def opened(self, waits: Waits, *, encloses: bool) -> Iterator[OpenStep]:
        """The block stands in for the action's function. If it `encloses`, the steps begun in it are nested in it."""
        recording = self.recording
        with recording:
            complete(recording.begin(waits))
            opened = OpenStep(recording.step)
            try:
                with recording.as_current_step() if encloses else nullcontext():
                    yield opened
            except BaseException as error:
                complete(recording.raised(error, waits))
                raise
            complete(recording.returned(opened.result, waits))

    async def perform_async(self, waits: Waits) -> Any:
        recording, args, kwargs = self
        with recording:
            await recording.begin(waits)
            try:
                with recording.as_current_step():
                    result = finished(await recording.action.function(*args, **kwargs), recording.action.name)
            except BaseException as error:
                await recording.raised(error, waits)
                raise
            await recording.returned(result, waits)
            return result

    def for_later(self) -> "Call":
        """What is performed later must be what was recorded now, whatever the agent does to its objects meanwhile."""
        return Call(self.recording, _copy(self.args), _copy(self.kwargs))


def _copy(value: T) -> T:
    try:
        return deepcopy(value)
    except Exception:
        return value
