"""One attempt at a job, as its agent sees it (rule 3)."""

import inspect
import logging
import os
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar, Token
from datetime import datetime
from functools import wraps
from types import TracebackType
from typing import Any, ParamSpec, Self, TypeVar, cast

from rollback_producers.action import Action, RecordedCall
from rollback_producers.calls import Call
from rollback_producers.clock import Duration, to_seconds
from rollback_producers.errors import LedgerUnavailable, NoActiveRun, Refusal, RunLost
from rollback_producers.large_values import whole_arguments
from rollback_producers.late_start import LateStart
from rollback_producers.leases import Lease
from rollback_producers.recording import CallId, Recording
from rollback_producers.secrets import describe
from rollback_producers.session import Session
from rollback_producers.step import ENCLOSING_STEPS
from rollback_producers.step_writer import StepWriter
from rollback_producers.waiting import Waits, complete
from rollback_schemas.base import Payload, utc
from rollback_schemas.errors import InvalidInput, LedgerError, LimitExceeded
from rollback_schemas.events import RunCompleted, RunFailed, RunPaused, RunResumed, RunStarted
from rollback_schemas.limits import MAX_STEPS
from rollback_schemas.questions import PastOf
from rollback_schemas.vocabulary import Reversibility, StepStatus

logger = logging.getLogger("rollback_ledger")

P = ParamSpec("P")
T = TypeVar("T")

ACTION_ATTRIBUTE = "__rollback_ledger_action__"
_NO_CALL_ID = CallId()
CURRENT_RUN: ContextVar["Run | None"] = ContextVar("rollback_ledger_run", default=None)


def current_run(action: Action) -> "Run":
    run = CURRENT_RUN.get()
    if run is None:
        raise NoActiveRun(
            f"{action.name} was called outside a run, so it was not run. Call it inside `with ledger.run():`. "
            "In another thread, wrap the function with `run.bind(...)`."
        )
    return run


class Run:
    """Use it with `with` or `async with`. An exception that leaves the block fails the run, and is raised unchanged."""

    def __init__(self, session: Session, run_id: str, timeout: float | None = None, *, resumes: bool = False) -> None:
        self.id = run_id
        self._session = session
        self._timeout = timeout
        self._resumes = resumes
        self._lease = Lease(run_id, session.log, session.author)
        self._lock = threading.Lock()
        self._last_step = 0
        self._deferred: list[Call] = []
        self._secrets: set[str] = set()
        """One set for the run, since a secret can turn up again in a later step's arguments or error."""
        self._closed: str | None = "has not been entered with `with`"
        self._entered = False
        self._late_start: LateStart | None = None
        self._token: Token[Run | None] | None = None

    def __enter__(self) -> Self:
        complete(self.begin(self._session.blocking))
        self._token = CURRENT_RUN.set(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        try:
            complete(self.end(error, self._session.blocking))
        finally:
            self._leave_context()

    async def __aenter__(self) -> Self:
        await self.begin(self._session.suspending)
        self._token = CURRENT_RUN.set(self)
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        try:
            await self.end(error, self._session.suspending)
        finally:
            self._leave_context()

    def bind(self, function: Callable[P, T]) -> Callable[P, T]:
        """Return `function` such that the actions it calls belong to this run, on whatever thread it runs."""
        enclosing = ENCLOSING_STEPS.get()

        @wraps(function)
        def bound(*args: P.args, **kwargs: P.kwargs) -> T:
            with self._as_current(enclosing):
                return function(*args, **kwargs)

        @wraps(function)
        async def bound_async(*args: P.args, **kwargs: P.kwargs) -> Any:
            with self._as_current(enclosing):
                return await cast(Awaitable[Any], function(*args, **kwargs))

        return cast(Callable[P, T], bound_async) if inspect.iscoroutinefunction(function) else bound

    def defer(self, action: Callable[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> None:
        """Record a true side effect now, and perform it only once the rest of the block has succeeded."""
        declared: Action | None = getattr(action, ACTION_ATTRIBUTE, None)
        if declared is None or declared.reversibility is not Reversibility.TRUE_SIDE_EFFECT:
            name = getattr(action, "__name__", repr(action))
            raise InvalidInput(f"Only an action declared as a true side effect can be deferred, and {name} is not one.")
        self.defer_action(declared, args, kwargs)

    def pause(self, until: datetime | Duration) -> None:
        """Let go of the run, neither failing nor completing it. It is rolled back unless it is resumed in time."""
        complete(self.pause_with(until, self._session.blocking))

    # The methods below are for the catalog and the integrations, and are not part of the public API.

    @property
    def is_recorded(self) -> bool:
        return self._late_start is None or self._late_start.is_done

    def perform(
        self, action: Action, args: tuple[Any, ...], kwargs: dict[str, Any], call_id: CallId = _NO_CALL_ID
    ) -> Any:
        return self._call(action, args, kwargs, call_id).perform(self._session.blocking)

    async def perform_async(
        self, action: Action, args: tuple[Any, ...], kwargs: dict[str, Any], call_id: CallId = _NO_CALL_ID
    ) -> Any:
        return await self._call(action, args, kwargs, call_id).perform_async(self._session.suspending)

    def defer_action(
        self, action: Action, args: tuple[Any, ...], kwargs: dict[str, Any], call_id: CallId = _NO_CALL_ID
    ) -> None:
        call = self._call(action, args, kwargs, call_id)
        complete(call.recording.defer(self._session.blocking))
        self._deferred.append(call.for_later())

    async def after_the_fact(self, action: Action, kwargs: dict[str, Any], call_id: CallId, waits: Waits) -> Recording:
        """Start a step for a call that someone else has made. The caller records how it ended."""
        recording = self._call(action, (), kwargs, call_id).recording
        await recording.after_the_fact(waits)
        return recording

    def begin_unrecorded(self) -> None:
        """Open a new run that reaches the log only with its first step, or its pause."""
        self._entered, self._closed = True, None
        self._late_start = LateStart(self._session, self._lease, self._start())

    def when_recorded(self, callback: Callable[[], object]) -> None:
        if self._late_start is None or not self._late_start.call_when_done(callback):
            callback()

    async def begin(self, waits: Waits) -> None:
        if self._entered:
            raise Refusal(f"Run {self.id!r} has been entered before. Start a new one with `ledger.run()`.")
        self._entered = True
        owner, lease = self._lease.owner, self._session.leases.seconds
        if not self._resumes:
            if await self._say(self._start(), waits) is not None:
                raise Refusal(f"The run id {self.id!r} is already used. Each attempt at a job needs an id of its own.")
        else:
            await self._take_up(waits)  # First, so that a run which we cannot carry on stays paused.
            refusal = await self._say(RunResumed(owner=owner, lease=lease), waits)
            if refusal is not None:
                raise Refusal(f"Run {self.id!r} cannot be resumed: {refusal}")
            await self._take_up(waits)  # Again, since another agent may have resumed and paused it meanwhile.
        self._session.leases.hold(self._lease)
        self._closed = None

    async def end(self, error: BaseException | None, waits: Waits) -> None:
        """Complete the run, or fail it if there is an error. A run that was paused stays so."""
        if self._closed is not None or os.getpid() != self._session.pid:
            return
        if self._late_start is not None and self._late_start.call_off(
            None if error is None else describe(error, self._secrets)
        ):
            self._closed = "has ended"
            return
        try:
            if error is None:
                await self._complete(waits)
            else:
                await self._fail(error, waits)
        finally:
            self._close("has ended")

    async def pause_with(self, until: datetime | Duration, waits: Waits, key: str | None = None) -> None:
        self._require_open("It was not paused")
        if isinstance(until, datetime):
            if until.tzinfo is None:
                raise InvalidInput("`until` needs a time zone. Use `datetime.now(UTC) + ...`, or pass a duration.")
        else:
            until = utc(self._session.author.clock.now() + to_seconds(until, "until"))
        for deferred in self._deferred:
            call, name = deferred.recording.call, deferred.recording.action.name
            if call.withheld or call.loss:
                why = call.loss or f"the deferred {name} has a secret, which would be lost."
                raise InvalidInput(f"Run {self.id!r} cannot pause: {why}")
        if self._late_start is not None:
            await self._late_start.ensure(waits)
        await self._send_unsent(waits)
        refusal = await self._say(RunPaused(owner=self._lease.owner, until=until, key=key), waits)
        if refusal is not None:
            raise RunLost(f"Run {self.id!r} was not paused: {refusal}")
        self._close("is paused")

    def _start(self) -> RunStarted:
        session = self._session
        return RunStarted(owner=self._lease.owner, app=session.app, lease=session.leases.seconds, timeout=self._timeout)

    def _call(self, action: Action, args: tuple[Any, ...], kwargs: dict[str, Any], call_id: CallId) -> Call:
        self._require_open(f"{action.name} was not run")
        if self._session.find_action(action.name, action.reversibility) is None:
            raise InvalidInput(
                f"{action.name} was not run: it is not in the catalog {self._session.app}, so this app's workers "
                "could not undo it. Declare it on the catalog that the Ledger was opened with."
            )
        recorded = action.record_call(args, kwargs, self._secrets)
        if recorded.resource is not None and action.reversibility is Reversibility.FILE_STATE:
            # The same path on two machines is two files.
            recorded = recorded._replace(resource=f"{self._session.site.id} {recorded.resource}")
        with self._lock:
            if self._last_step == MAX_STEPS:
                raise LimitExceeded(f"{action.name} was not run: a run is limited to 10,000 steps. Split the job.")
            self._last_step += 1
            writer = StepWriter(self._lease, self._late_start)
            return Call(Recording(self._session, writer, self._last_step, action, recorded, call_id), args, kwargs)

    async def _take_up(self, waits: Waits) -> None:
        past = await self._session.log.ask(PastOf(self.id), waits)
        if past.app != self._session.app:
            raise Refusal(f"Run {self.id!r} belongs to the app {past.app}, not {self._session.app}.")
        self._last_step = past.steps[-1].intent.step if past.steps else 0
        self._deferred = []
        for intent in (step.intent for step in past.steps if step.status is StepStatus.DEFERRED):
            action = self._session.find_action(intent.action, intent.reversibility)
            if action is None:
                raise Refusal(
                    f"Run {self.id!r} cannot be resumed here: the catalog lacks its deferred {intent.action}."
                )
            args, types = whole_arguments(intent.args, intent.types, self._session.site)
            recorded = RecordedCall(args, intent.withheld, intent.resource, self._secrets, types)
            call_id = CallId(intent.call_id, intent.model_turn)
            recording = Recording(self._session, StepWriter(self._lease), intent.step, action, recorded, call_id)
            recording.deferred = True
            self._deferred.append(Call(recording, *action.parameters.as_call(dict(recording.step.args))))

    async def _complete(self, waits: Waits) -> None:
        try:
            while self._deferred:
                await self._perform_deferred(self._deferred.pop(0), waits)
            await self._send_unsent(waits)
        except BaseException as error:
            await self._fail(error, waits)
            raise
        try:
            refusal = await self._say(RunCompleted(owner=self._lease.owner), waits)
        except LedgerUnavailable as error:
            raise LedgerUnavailable(
                f"It is not known whether run {self.id!r} completed: check its report. {error}"
            ) from None
        if refusal is not None:
            lost = RunLost(f"Run {self.id!r} did not complete, and is rolled back: {refusal}")
            await self._fail(lost, waits)
            raise lost

    async def _perform_deferred(self, deferred: Call, waits: Waits) -> None:
        if not inspect.iscoroutinefunction(deferred.recording.action.function):
            await waits.call(self.bind(lambda _: deferred.perform(self._session.blocking)), None, None)
            return

        async def perform(_: None) -> None:
            await deferred.perform_async(self._session.suspending)

        await waits.call(self.bind(perform), None, None)

    async def _fail(self, error: BaseException, waits: Waits) -> None:
        self._session.on_failure(self.id)
        try:
            self._lease.resend()
            await self._say(RunFailed(owner=self._lease.owner, error=describe(error, self._secrets)), waits)
        except LedgerError as problem:
            logger.warning("Run %r failed, and will be rolled back when its lease lapses. %s", self.id, problem)

    async def _send_unsent(self, waits: Waits) -> None:
        for event in list(self._lease.unsent):
            await waits.result(self._lease.send(event))

    async def _say(self, data: Payload, waits: Waits) -> str | None:
        return (await waits.result(self._lease.send(self._lease.event(data)))).refusal

    def _close(self, why: str) -> None:
        if self._closed is None:
            self._closed = why
            self._session.leases.release(self._lease)

    def _require_open(self, consequence: str) -> None:
        if os.getpid() != self._session.pid:
            raise NoActiveRun(f"{consequence}: run {self.id!r} belongs to the parent process. Start a run in this one.")
        if self._closed is not None:
            raise RunLost(f"{consequence}: run {self.id!r} {self._closed}.")

    def _leave_context(self) -> None:
        if self._token is not None:
            with suppress(ValueError):  # The block was left from another context, as an async generator can be.
                CURRENT_RUN.reset(self._token)

    @contextmanager
    def _as_current(self, enclosing: tuple[str, ...]) -> Iterator[None]:
        token, steps_token = CURRENT_RUN.set(self), ENCLOSING_STEPS.set(ENCLOSING_STEPS.get() or enclosing)
        try:
            yield
        finally:
            ENCLOSING_STEPS.reset(steps_token)
            CURRENT_RUN.reset(token)
