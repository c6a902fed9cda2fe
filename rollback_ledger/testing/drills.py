"""Tries one action's tag against a sandbox: apply it, see it, undo it twice, see it gone, and do it once more."""

import asyncio
import inspect
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, ParamSpec

from rollback_ledger.connectors.drilling import DRILL_ATTRIBUTE
from rollback_ledger.testing.bench import Bench
from rollback_processors.core.run.state import NEVER
from rollback_processors.core.run.timing import poll_interval
from rollback_producers.action import Action
from rollback_producers.clock import Clock
from rollback_producers.errors import NotApplied, RetryAfter
from rollback_producers.run import ACTION_ATTRIBUTE
from rollback_producers.secrets import describe
from rollback_schemas.errors import InvalidInput
from rollback_schemas.events import Intent, Reading
from rollback_schemas.snapshots import without
from rollback_schemas.vocabulary import UNKNOWN, Method, Seen

P = ParamSpec("P")

_UNKNOWN_READS_IN_A_ROW = 5
_FEWEST_READS_OF_THE_EFFECT = 3
"""Even if `settle` is 0, so that a probe which changes its answer by itself gets the chance."""
_FIELDS_SHOWN = 5
_NOT_REPEATED = "So a probe that reads a record of the undo, and not the effect, was not ruled out."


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

    It runs on the real clock, and takes four to nine times the action's `settle`.
    """
    return _drill(action, args, kwargs, None)


async def drill_async(action: Callable[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> Drill:
    """As `drill`, with async actions and handlers on the caller's event loop."""
    return await asyncio.to_thread(_drill, action, args, kwargs, asyncio.get_running_loop())


def _drill(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], loop: asyncio.AbstractEventLoop | None
) -> Drill:
    action: Action | None = getattr(function, ACTION_ATTRIBUTE, None)
    if (plan := getattr(function, DRILL_ATTRIBUTE, None)) is not None and inspect.ismethod(function):
        action, kwargs = plan(function.__self__, *args, **kwargs)
        args = ()
    if action is None:
        raise InvalidInput(f"{function!r} is not an action. Pass the decorated function, then its arguments.")
    if action.method is Method.NONE:
        raise InvalidInput(f"{action.name} is a true side effect, so there is no undo to drill. It was not run.")
    if action.method is Method.EXTERNAL:
        raise InvalidInput(f"{action.name} leaves its reads to an outside poller, so it cannot be drilled here.")
    return _Examination(action, args, kwargs).carry_out(loop)


class _Examination:
    def __init__(self, action: Action, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._action = action
        self._call = (args, kwargs)
        self._settle = action.terms.settle
        self._result = Drill(action.name)
        self._clock = Clock()

    def carry_out(self, loop: asyncio.AbstractEventLoop | None) -> Drill:
        with closing(Bench(self._action, "drill", loop)) as bench:
            bench.apply(*self._call, check=self._require_absent)
            if self._action.method is Method.UNDO:
                self._undo(bench, "The undo raised")
                self._undo_again(bench)
                self._result.caveats.append("A plain undo has nothing to read with, so its effect was not checked.")
                return self._result
            self._see_and_undo(bench)
            first_result = bench.command().result
        # A ledger of its own, so that no record of the first call corrects a read.
        with closing(Bench(self._action, "drill-again", loop)) as bench:
            self._repeat(bench, first_result)
        return self._result

    def _see_and_undo(self, bench: Bench) -> None:
        applied_at = self._clock.monotonic()
        with self._cleaning_up(bench):
            self._require_applied(bench)
            self._require_lasting(bench, applied_at)
            works_in_doubt = self._require_applied_in_doubt(bench)
        self._undo(bench, "The undo raised")
        self._require_gone(
            bench, "the undo", "The undo does nothing, the probe cannot see it work, or `settle` is too short."
        )
        self._undo_again(bench)
        self._require_gone(
            bench, "the second undo", "An undo can be called more than once, and must then change nothing."
        )
        if works_in_doubt and (reading := bench.read(in_doubt=True)).seen != Seen.REVERSED:
            self._note_need_of_result(reading)

    def _repeat(self, bench: Bench, first_result: Any) -> None:
        """A probe that goes by a cancellation record, or a flag that the undo sets, cannot see the effect come back."""
        if not self._apply_again(bench):
            return
        elapsed, reading = self._wait_for_effect(bench)
        if reading.seen == Seen.APPLIED:
            self._result.passed.append("After the action was applied again, a read showed its effect.")
        elif self._action.creates or (isinstance(first_result, dict | list) and bench.command().result == first_result):
            # An order that was cancelled is not placed again under the same id, and the probe is right to say so.
            self._result.caveats.append(
                f"Applied again, the action showed no effect. The system may take it for a repeat. {_NOT_REPEATED}"
            )
        else:
            with self._cleaning_up(bench):
                raise self._failure(
                    f"{elapsed:.1f} s after the action was applied again, the probe said {reading.seen}, not applied. "
                    "It may read a record of the undo, such as a cancellation or a flag, and not the effect. If the "
                    "action makes something whose id can be used only once, declare `creates=True`."
                )
        self._undo(bench, "The undo of the repeated action raised")
        self._require_gone(bench, "the last undo", "The undo works only once, or the probe cannot see it work.")

    def _apply_again(self, bench: Bench) -> bool:
        was_called = False

        def check(intent: Intent) -> None:
            nonlocal was_called
            if intent.prior == UNKNOWN:
                raise NotApplied(f"The read before it failed. {intent.prior_error}")
            if intent.prior not in (None, Seen.REVERSED):
                raise self._failure(f"After the undo was confirmed, the probe said {intent.prior} again.")
            was_called = True

        try:
            bench.apply(*self._call, check=check)
        except DrillFailed:
            raise
        except Exception as error:
            if was_called and not isinstance(error, NotApplied):
                with suppress(DrillFailed):
                    self._undo(bench, "")
            self._result.caveats.append(f"The action could not be applied again ({describe(error)}). {_NOT_REPEATED}")
            return False
        return True

    def _require_absent(self, intent: Intent) -> None:
        if intent.prior == UNKNOWN:
            raise self._failure(f"The read before the action failed, so it was not run. {intent.prior_error}")
        if intent.prior not in (None, Seen.REVERSED):
            raise self._failure(
                f"Before the action, the probe already said {intent.prior}, so it was not run. "
                "The probe is constant, or the sandbox needs resetting."
            )
        if intent.prior is not None:
            self._result.passed.append("Before the action, a read showed no effect.")

    def _require_applied(self, bench: Bench) -> None:
        elapsed, reading = self._wait_for_effect(bench)
        if reading.seen == Seen.CHANGED and (in_doubt := bench.read(in_doubt=True)).needs_result:
            self._refuse_denial(in_doubt)  # The likelier cause, since the agent's snapshots have no result either.
        if reading.seen != Seen.APPLIED:
            raise self._failure(
                f"{elapsed:.1f} s after the action, the probe said {reading.seen}, not applied. It is constant or "
                f"reads the wrong thing, or `settle` is too short.{_what_differs(reading, bench, Seen.APPLIED)}"
            )
        self._result.passed.append("After the action, a read showed its effect.")

    def _wait_for_effect(self, bench: Bench) -> tuple[float, Reading]:
        """The first read that shows the effect, or else the first once `settle` has passed."""
        reads = self._reads(bench, self._clock.monotonic())
        while True:
            elapsed, reading = next(reads)
            if elapsed >= self._settle and reading.value and bench.snapshot_is_due:
                bench.take_as_effect(reading)  # As the ledger does with its second snapshot.
                return elapsed, Reading(seen=Seen.APPLIED)
            if reading.seen == Seen.APPLIED or elapsed >= self._settle:
                return elapsed, reading

    def _require_lasting(self, bench: Bench, applied_at: float) -> None:
        """For as long as an undo is confirmed, so that what the probe says after the undo is the undo's work."""
        if broken := self._break_in_series(bench, Seen.APPLIED, applied_at, _FEWEST_READS_OF_THE_EFFECT):
            elapsed, reading = broken
            raise self._failure(
                f"{elapsed:.1f} s after the action, the probe said {reading.seen}, though nothing had been undone. Its "
                f"answer changes by itself, or `settle` is too short.{_what_differs(reading, bench, Seen.APPLIED)}"
            )
        self._result.passed.append(f"Until the undo, reads spanning {self._settle:g} s still showed the effect.")

    def _require_applied_in_doubt(self, bench: Bench) -> bool:
        """Whether a read without the result shows the effect. It may fail, but never deny it."""
        reading = bench.read(in_doubt=True)
        self._refuse_denial(reading)
        if reading.seen == Seen.APPLIED:
            self._result.passed.append("Without the action's result, a read still showed the effect.")
        else:
            self._note_need_of_result(reading)
        return reading.seen == Seen.APPLIED

    def _refuse_denial(self, reading: Reading) -> None:
        if reading.seen == Seen.REVERSED:
            fault = "reads `step.result` without asking `step.in_doubt`" if reading.needs_result else "finds nothing"
            raise self._failure(
                f"Without the action's result, the probe said reversed while the effect stood: it {fault}. "
                "For a step in doubt, look by the arguments or the idempotency key, or else raise."
            )

    def _note_need_of_result(self, reading: Reading) -> None:
        outcome = "failed" if reading.seen == UNKNOWN else f"said {reading.seen}"
        caveat = f"Without the action's result the read {outcome}, so a step in doubt will need a person."
        self._result.caveats.append(f"{caveat} {reading.detail or ''}".rstrip())

    def _require_gone(self, bench: Bench, after: str, likely_cause: str) -> None:
        if broken := self._break_in_series(bench, Seen.REVERSED, self._clock.monotonic(), 1):
            elapsed, reading = broken
            raise self._failure(
                f"{elapsed:.1f} s after {after}, the probe said {reading.seen}. "
                f"{likely_cause}{_what_differs(reading, bench, Seen.REVERSED)}"
            )
        self._result.passed.append(f"After {after}, reads spanning {self._settle:g} s showed the effect gone.")

    def _break_in_series(self, bench: Bench, seen: Seen, wrote_at: float, fewest: int) -> tuple[float, Reading] | None:
        """As rule 5 does, wait for equal reads that span `settle`. Any other is excused until `settle` has passed."""
        since, length = NEVER, 0
        for elapsed, reading in self._reads(bench, wrote_at):
            if reading.seen == seen:
                since, length = min(since, elapsed), length + 1
                if elapsed - since >= self._settle and length >= fewest:
                    break
            elif elapsed >= self._settle:
                return elapsed, reading
            else:
                since, length = NEVER, 0
        return None

    def _reads(self, bench: Bench, wrote_at: float) -> Iterator[tuple[float, Reading]]:
        """Known reads, without end, each with the seconds from the write to its start."""
        terms, unknown = self._action.terms, 0
        while True:
            elapsed, reading = self._clock.monotonic() - wrote_at, bench.read()
            unknown = unknown + 1 if reading.seen == UNKNOWN else 0
            if unknown == _UNKNOWN_READS_IN_A_ROW:
                raise self._failure(f"{unknown} reads in a row failed, so the effect may remain. {reading.detail}")
            if not unknown:
                yield elapsed, reading
            pause = poll_interval(terms, 0, terms.confirm_within)
            self._clock.sleep(reading.retry_after or (pause if unknown else min(pause, self._settle)))

    def _undo_again(self, bench: Bench) -> None:
        self._undo(bench, "An undo can be called more than once, but the second call raised")
        self._result.passed.append("The undo returned twice.")

    def _undo(self, bench: Bench, complaint: str) -> None:
        for attempts_left in reversed(range(self._action.terms.attempts)):
            try:
                bench.undo()
                return
            except Exception as error:
                if not (isinstance(error, RetryAfter) and attempts_left):
                    raise self._failure(f"{complaint}: {describe(error)}") from error
                self._clock.sleep(error.seconds)

    @contextmanager
    def _cleaning_up(self, bench: Bench) -> Iterator[None]:
        try:
            yield
        except DrillFailed as failure:
            with suppress(DrillFailed):
                self._undo(bench, "")
            raise DrillFailed(f"{failure} The undo was called once, to clean up.") from None

    def _failure(self, problem: str) -> DrillFailed:
        return DrillFailed(f"{self._result}\nfailed: {problem}")


def _what_differs(reading: Reading, bench: Bench, wanted: Seen) -> str:
    """For a snapshot, the fields that are not as wanted, spelled as `ignore` takes them."""
    command = bench.command()
    states = command.expected if wanted is Seen.APPLIED else (command.before,)
    if not reading.value or not states:
        return ""
    paths = _unequal_fields(without(states[-1], command.ignore), without(reading.value[0], command.ignore), "")
    names = ", ".join(sorted(set(paths) - {""})[:_FIELDS_SHOWN])
    return names and f" The snapshot differs in: {names}. A field that the system sets itself belongs in `ignore=`."


def _unequal_fields(one: Any, other: Any, path: str) -> Iterator[str]:
    if isinstance(one, dict) and isinstance(other, dict):
        for key in one.keys() | other.keys():
            yield from _unequal_fields(one.get(key), other.get(key), f"{path}.{key}" if path else key)
    elif isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
        for item, counterpart in zip(one, other, strict=True):
            yield from _unequal_fields(item, counterpart, path)
    elif one != other:
        yield path
