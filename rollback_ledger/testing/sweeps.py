"""Fails a whole flow at every step, and holds each report against the user's own view of the world."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping, Set
from contextlib import closing, contextmanager
from copy import deepcopy
from inspect import iscoroutinefunction
from typing import Any, Literal, NamedTuple

from rollback_ledger.testing.hooks import Hook, with_hooks
from rollback_ledger.testing.memory import MemoryLedger, VirtualClock
from rollback_producers.action import Action
from rollback_producers.calls import OpenStep
from rollback_producers.catalog import Catalog
from rollback_producers.run import Run
from rollback_producers.session import Session
from rollback_producers.step import current_step
from rollback_schemas.errors import InvalidInput
from rollback_schemas.reports import Report
from rollback_schemas.vocabulary import StepStatus

Flow = Callable[[Run], object | Awaitable[object]]
_Facts = dict[tuple[Any, ...], Any]
"""A view, flattened: each leaf under the keys that lead to it."""

_SECOND_LOOK_SECONDS = 86_400
_FAILURES_SHOWN = 5


class SweepFailed(AssertionError):
    """A report said that something was undone, and the view showed otherwise."""


class _Injected(BaseException):
    """Not an `Exception`, so that a flow's own error handling does not swallow it."""


class _Point(NamedTuple):
    """Where to fail: with the step recorded but not run, with its result lost, or with its result recorded."""

    when: Literal["before", "during", "after"]
    call: int


class _Plan(NamedTuple):
    catalog: Catalog
    flow: Flow
    view: Callable[[], object]
    reset: Callable[[], object] | None
    clock: VirtualClock
    loop: asyncio.AbstractEventLoop | None


def sweep(
    catalog: Catalog,
    flow: Flow,
    *,
    view: Callable[[], object],
    reset: Callable[[], object] | None = None,
    clock: VirtualClock | None = None,
) -> dict[str, Report]:
    """Run `flow(run)` many times on an in-memory ledger, failing it before, during and after each step.

    `view()` returns the true state of the world. After each rollback it must be as it was, except where a step that
    the report hands to a person changed it; otherwise this raises `SweepFailed`. `reset()` is called before each run.
    Returns the reports by where the flow failed, such as "during 2 assign_policy".
    """
    return _sweep(_Plan(catalog, flow, view, reset, clock or VirtualClock(), None))


async def sweep_async(
    catalog: Catalog,
    flow: Flow,
    *,
    view: Callable[[], object],
    reset: Callable[[], object] | None = None,
    clock: VirtualClock | None = None,
) -> dict[str, Report]:
    """As `sweep`, with an async flow and async handlers on the caller's event loop."""
    plan = _Plan(catalog, flow, view, reset, clock or VirtualClock(), asyncio.get_running_loop())
    return await asyncio.to_thread(_sweep, plan)


def _sweep(plan: _Plan) -> dict[str, Report]:
    for name, function in (("view", plan.view), ("reset", plan.reset)):
        if iscoroutinefunction(function):
            raise InvalidInput(f"`{name}` must be a plain function, not an async one.")
    reports: dict[str, Report] = {}
    failures: list[str] = []

    def attempt(name: str, point: _Point | None) -> "_FailingRun":
        with closing(_Trial(plan)) as trial:
            run, reports[name], problems = trial.perform(point)
        if problems:
            failures.append("\n".join([f"Failed {name}:", *problems, reports[name].summary]))
        return run

    whole = attempt("at the end", None)
    if not any(whole.changed.values()):
        raise InvalidInput("No step of the flow changed what `view` returns, so the sweep would check nothing.")
    for call, action in enumerate(whole.called, start=1):
        for point in (_Point("before", call), _Point("during", call), _Point("after", call)):
            attempt(f"{point.when} {call} {action}", point)
    if failures:
        heading = f"In {len(failures)} of {len(reports)} runs, the world is not as the report says."
        raise SweepFailed("\n\n".join([heading, *failures[:_FAILURES_SHOWN]]))
    return reports


class _Trial(MemoryLedger):
    def __init__(self, plan: _Plan) -> None:
        super().__init__(plan.catalog, clock=plan.clock)
        self._plan = plan
        self._enter(plan.loop)

    def close(self) -> None:
        self.__exit__()

    def perform(self, point: _Point | None) -> tuple["_FailingRun", Report, list[str]]:
        if self._plan.reset is not None:
            self._plan.reset()
        start = self._look()
        run = _FailingRun(self._runtime.session, point, self._look)
        try:
            self._follow_flow(run)
        except* _Injected:
            pass
        self.rollback(run.id)
        report = self.wait(run.id)
        problems = list(_unexplained(start, self._look(), report, run.changed))
        if not problems:
            self.advance(_SECOND_LOOK_SECONDS)
            report = self.wait(run.id)
            problems = [f"A day later, {text}" for text in _unexplained(start, self._look(), report, run.changed)]
        return run, report, problems

    def _follow_flow(self, run: Run) -> None:
        async def follow_async(awaitable: Awaitable[object]) -> None:
            await awaitable

        with run:
            result = self._plan.flow(run)
            if isinstance(result, Awaitable):
                self._queued.call(lambda: run.bind(follow_async)(result))

    def _look(self) -> _Facts:
        return dict(_flatten(self._plan.view(), ()))


class _FailingRun(Run):
    """Fails at one point, and notes which facts each step changed."""

    def __init__(self, session: Session, point: _Point | None, look: Callable[[], _Facts]) -> None:
        super().__init__(session, "sweep")
        self.called: list[str] = []
        self.changed: dict[str, set[tuple[Any, ...]]] = {}
        self._point = point
        self._look = look

    def perform(self, action: Action, *args: Any, **kwargs: Any) -> Any:
        call, hooked = self._hook(action)
        result = super().perform(hooked, *args, **kwargs)
        self._fail_at(_Point("after", call))
        return result

    async def perform_async(self, action: Action, *args: Any, **kwargs: Any) -> Any:
        call, hooked = self._hook(action)
        result = await super().perform_async(hooked, *args, **kwargs)
        self._fail_at(_Point("after", call))
        return result

    def defer_action(self, action: Action, *args: Any, **kwargs: Any) -> None:
        call, hooked = self._hook(action)
        super().defer_action(hooked, *args, **kwargs)
        self._fail_at(_Point("after", call))

    @contextmanager
    def open_step(self, action: Action, *args: Any, **kwargs: Any) -> Iterator[OpenStep]:
        call, before, after = self._hooks(action)
        with super().open_step(action, *args, **kwargs) as opened:
            before()
            try:
                yield opened
            finally:
                after()
        self._fail_at(_Point("after", call))

    def _hook(self, action: Action) -> tuple[int, Action]:
        call, before, after = self._hooks(action)
        return call, with_hooks(action, before=before, after=after)

    def _hooks(self, action: Action) -> tuple[int, Hook, Hook]:
        self.called.append(action.name)
        call = len(self.called)
        earlier: _Facts = {}

        def before() -> None:
            self._fail_at(_Point("before", call))
            earlier.update(self._look())

        def after() -> None:
            self.changed[current_step().id] = _differences(earlier, self._look())
            self._fail_at(_Point("during", call))

        return call, before, after

    def _fail_at(self, point: _Point) -> None:
        if point == self._point:
            raise _Injected(f"the sweep failed the flow {point.when} call {point.call}")


def _flatten(value: object, keys: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _flatten(item, (*keys, key))
    elif isinstance(value, Set):
        yield from (((*keys, member), "present") for member in value)
    else:
        yield keys, deepcopy(value)


def _differences(one: _Facts, other: _Facts) -> set[tuple[Any, ...]]:
    return (one.keys() ^ other.keys()) | {keys for keys in one.keys() & other.keys() if one[keys] != other[keys]}


def _unexplained(start: _Facts, now: _Facts, report: Report, changed: dict[str, set[tuple[Any, ...]]]) -> Iterator[str]:
    differences = _differences(start, now)
    for step in report.steps:
        if step.status is StepStatus.NEEDS_HUMAN:
            differences -= changed.get(step.id, set())
    for keys in sorted(differences, key=repr):
        was, has = (repr(facts[keys]) if keys in facts else "absent" for facts in (start, now))
        culprits = [f"{s.action} is {s.status}" for s in report.steps if keys in changed.get(s.id, ())]
        claim = " and ".join(culprits) or "no case accounts for it"
        yield f"view(){''.join(f'[{key!r}]' for key in keys)} was {was} and is {has}, but {claim}."
