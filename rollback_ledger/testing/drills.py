"""Tries one action's tag against a sandbox: apply it, see it, undo it twice, and see it gone."""

import asyncio
import inspect
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any, ParamSpec

from rollback_ledger.testing.hooks import with_hooks
from rollback_ledger.testing.memory import MemoryLedger
from rollback_processors.core import RunState
from rollback_processors.core.run.state import NEVER, OpenCommand
from rollback_processors.core.run.timing import poll_interval
from rollback_processors.views import command_of
from rollback_producers.action import Action
from rollback_producers.catalog import Catalog
from rollback_producers.clock import Clock
from rollback_producers.errors import RetryAfter
from rollback_producers.run import ACTION_ATTRIBUTE
from rollback_producers.secrets import describe
from rollback_schemas.commands import Command
from rollback_schemas.errors import InvalidInput
from rollback_schemas.events import CommandIssued, Reading
from rollback_schemas.vocabulary import UNKNOWN, CommandKind, Method, Seen

P = ParamSpec("P")

_RUN_ID = "drill"
_UNKNOWN_READS_IN_A_ROW = 5


class DrillFailed(AssertionError):
    """An action does not behave as its tag says."""


@dataclass(frozen=True)
class Drill:
    """What a drill showed, and what it could not. `str()` gives both as text."""

    action: str
    passed: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [*(f"ok: {line}" for line in self.passed), *(f"note: {line}" for line in self.caveats)]
        return "\n".join([f"Drill of {self.action}", *lines])


def drill(action: Callable[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> Drill:
    """Really perform the action with these arguments, and undo it. Raises `DrillFailed` if its tag does not hold.

    It runs on the real clock, and takes two to five times the action's `settle`.
    """
    return _drill(action, args, kwargs, None)


async def drill_async(action: Callable[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> Drill:
    """As `drill`, with async actions and handlers on the caller's event loop."""
    return await asyncio.to_thread(_drill, action, args, kwargs, asyncio.get_running_loop())


def _drill(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], loop: asyncio.AbstractEventLoop | None
) -> Drill:
    action: Action | None = getattr(function, ACTION_ATTRIBUTE, None)
    if action is None:
        raise InvalidInput(f"{function!r} is not an action. Pass the decorated function, then its arguments.")
    if action.method is Method.NONE:
        raise InvalidInput(f"{action.name} is a true side effect, so there is no undo to drill. It was not run.")
    if action.method is Method.EXTERNAL:
        raise InvalidInput(f"{action.name} leaves its reads to an outside poller, so it cannot be drilled here.")
    with closing(_Bench(action, loop)) as bench:
        return bench.drill(args, kwargs)


class _Bench(MemoryLedger):
    """Records the step as any ledger would, so that the handlers get just what they would after a crash."""

    def __init__(self, action: Action, loop: asyncio.AbstractEventLoop | None) -> None:
        super().__init__(Catalog("drill"))
        self._action = action
        self._perform = self.catalog.add(with_hooks(action, before=self._require_absent))
        self._can_read = action.method is not Method.UNDO
        self._result = Drill(action.name)
        self._real_clock = Clock()
        self._enter(loop)

    def close(self) -> None:
        self.__exit__()

    def drill(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Drill:
        self._apply(args, kwargs)
        if self._can_read:
            self._require_applied()
        self._undo("The undo raised")
        self._require_gone("the undo", "The undo does nothing, the probe cannot see it work, or `settle` is too short.")
        self._undo("An undo can be called more than once, but the second call raised")
        self._result.passed.append("The undo returned twice.")
        self._require_gone("the second undo", "An undo can be called more than once, and must then change nothing.")
        if self._can_read:
            self._try_in_doubt()
        else:
            self._result.caveats.append("A plain undo has nothing to read with, so its effect was not checked.")
        return self._result

    def _apply(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._backend.stop_serving(self._queued)  # The drill makes every call itself.
        run = self.run(_RUN_ID)
        with run:
            result = self._perform(*args, **kwargs)
            if inspect.isawaitable(result):
                self._queued.call(lambda: run.bind(_awaited)(result))

    def _require_absent(self) -> None:
        intent = self._state().steps[1].intent
        if intent.prior == UNKNOWN:
            raise self._failure(f"The read before the action failed, so it was not run. {intent.prior_error}")
        if intent.prior not in (None, Seen.REVERSED):
            raise self._failure(
                f"Before the action, the probe already said {intent.prior}, so it was not run. "
                "The probe is constant, or the sandbox needs resetting."
            )
        if intent.prior is not None:
            self._result.passed.append("Before the action, a read showed no effect.")

    def _require_applied(self) -> None:
        for elapsed, seen in self._reads():
            if seen == Seen.APPLIED:
                self._result.passed.append("After the action, a read showed its effect.")
                return
            if elapsed >= self._action.terms.settle:
                with suppress(DrillFailed):
                    self._undo("")
                raise self._failure(
                    f"{elapsed:.1f} s after the action, the probe said {seen}, not applied. It is constant or reads "
                    "the wrong thing, or `settle` is too short. The undo was called once, to clean up."
                )

    def _require_gone(self, after: str, likely_cause: str) -> None:
        """As rule 5 does: an unbroken series of reads that spans `settle`."""
        if not self._can_read:
            return
        settle, since = self._action.terms.settle, NEVER
        for elapsed, seen in self._reads():
            if seen == Seen.REVERSED:
                since = min(since, elapsed)
                if elapsed - since >= settle:
                    self._result.passed.append(f"After {after}, reads spanning {settle:g} s showed the effect gone.")
                    return
            elif elapsed >= settle:
                raise self._failure(f"{elapsed:.1f} s after {after}, the probe said {seen}. {likely_cause}")
            else:
                since = NEVER

    def _try_in_doubt(self) -> None:
        reading = self._read(self._command().model_copy(update={"result": None, "in_doubt": True}))
        if reading.seen == UNKNOWN:
            self._result.caveats.append(
                f"Without the action's result the read failed, so a step in doubt will need a person. {reading.detail}"
            )

    def _undo(self, complaint: str) -> None:
        action, step = self._action, self._action.step_for(self._command(), self._runtime.session.site)
        for attempts_left in reversed(range(action.terms.attempts)):
            try:
                with action.guard(step):
                    self._queued.call(lambda: action.undo and action.undo(step))
                return
            except Exception as error:
                if not (isinstance(error, RetryAfter) and attempts_left):
                    raise self._failure(f"{complaint}: {describe(error)}") from error
                self._real_clock.sleep(error.seconds)

    def _reads(self) -> Iterator[tuple[float, str]]:
        """Known reads, without end, each with the seconds from now to its start."""
        terms, clock = self._action.terms, self._real_clock
        began_at, unknown = clock.now(), 0
        while True:
            elapsed, reading = clock.now() - began_at, self._read(self._command())
            unknown = unknown + 1 if reading.seen == UNKNOWN else 0
            if unknown == _UNKNOWN_READS_IN_A_ROW:
                raise self._failure(f"{unknown} reads in a row failed, so the effect may remain. {reading.detail}")
            if not unknown:
                yield elapsed, reading.seen
            clock.sleep(reading.retry_after or poll_interval(terms, 0, terms.confirm_within))

    def _read(self, command: Command) -> Reading:
        answer = self._queued.answer(self._queued.job(command))
        return Reading.model_validate(answer.model_dump())

    def _command(self) -> Command:
        run = self._state()
        order = CommandIssued(step=1, kind=CommandKind.PROBE, within=self._action.terms.timeout)
        return command_of(run, run.steps[1], OpenCommand(_RUN_ID, order, NEVER))

    def _state(self) -> RunState:
        return self._backend.queries.state(_RUN_ID)

    def _failure(self, problem: str) -> DrillFailed:
        return DrillFailed(f"{self._result}\nfailed: {problem}")


async def _awaited(awaitable: Any) -> Any:
    return await awaitable
