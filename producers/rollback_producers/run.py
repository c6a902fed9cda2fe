"""One attempt at a job, as its agent sees it (rule 3)."""

import inspect
import logging
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar, Token
from datetime import datetime
from functools import wraps
from types import TracebackType
from typing import Any, ParamSpec, Self, TypeVar, cast

from rollback_producers import held_back, tracing
from rollback_producers.action import Action
from rollback_producers.attempts import Attempt
from rollback_producers.binding import Binding
from rollback_producers.calls import Call, OpenStep
from rollback_producers.clock import Duration, to_seconds
from rollback_producers.contexts import holding, put_back
from rollback_producers.errors import LedgerUnavailable, NoActiveRun, NotRolledBack, Refusal, RunLost
from rollback_producers.kinship import Joining, note_nested
from rollback_producers.late_start import LateStart
from rollback_producers.leases import Lease
from rollback_producers.parts import Parts
from rollback_producers.recording import CallId, Recording
from rollback_producers.secrets import describe
from rollback_producers.session import Session
from rollback_producers.step_writer import StepWriter
from rollback_producers.waiting import Waits, complete
from rollback_schemas.base import utc
from rollback_schemas.envelope import Event
from rollback_schemas.errors import InvalidInput, LedgerError, LimitExceeded
from rollback_schemas.events import RunCompleted, RunFailed, RunPaused, RunResumed, RunStarted, StepFinished
from rollback_schemas.handles import Handle
from rollback_schemas.limits import MAX_STEPS, clip
from rollback_schemas.questions import Past, PastOf
from rollback_schemas.records import Payload
from rollback_schemas.reports import Report
from rollback_schemas.vocabulary import UNKNOWN, Reversibility, RunStatus, StepStatus

logger = logging.getLogger("rollback_ledger")

P = ParamSpec("P")
T = TypeVar("T")

ACTION_ATTRIBUTE = "__rollback_ledger_action__"
REWIND_SECONDS = 900
_NO_CALL_ID = CallId()
_LEFT_OPEN = "The process that recorded its start ended before the step did."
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

    def __init__(
        self,
        session: Session,
        run_id: str,
        timeout: float | None = None,
        *,
        resumes: bool = False,
        parent: Handle | None = None,
        labels: dict[str, str] | None = None,
        open_ended: bool = False,
    ) -> None:
        self.id = run_id
        self.parts = Parts(self, session)
        self._parent = parent
        self._labels = labels or None
        self._depth = 0 if parent is None else parent.depth + 1
        self._session = session
        self._timeout = timeout
        self._resumes = resumes
        self._is_open_ended = open_ended
        self._lease = Lease(run_id, session.log, session.author)
        self._lock = threading.Lock()
        self._last_step = 0
        self.nested_runs = 0
        self.before_work: Callable[[Waits], Coroutine[Any, Any, None]] | None = None
        """For an integration: awaited before each step is numbered, and before a handle is given out."""
        self._deferred: list[Call] = []
        self._secrets: set[str] = set()
        """One set for the run, since a secret can turn up again in a later step's arguments or error."""
        self._closed: str | None = "has not been entered with `with`"
        self._lost_to: BaseException | None = None
        self._entered = False
        self._late_start: LateStart | None = None
        self._token: Token[Run | None] | None = None
        self._span = tracing.NO_SPAN
        self._block_within_span: AbstractContextManager[None] = nullcontext()

    def __enter__(self) -> Self:
        complete(self.begin(self._session.blocking))
        self._enter_block()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        try:
            complete(self.end(error, self._session.blocking))
        finally:
            self._leave_block()

    async def __aenter__(self) -> Self:
        await self.begin(self._session.suspending)
        self._enter_block()
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        try:
            await self.end(error, self._session.suspending)
        finally:
            self._leave_block()

    def bind(self, function: Callable[P, T]) -> Callable[P, T]:
        """Return `function` such that the actions it calls belong to this run, on whatever thread it runs."""
        binding = Binding(self.parts, tracing.carried() if CURRENT_RUN.get() is self else self._span.as_current)

        @wraps(function)
        def bound(*args: P.args, **kwargs: P.kwargs) -> T:
            with self._as_current(binding):
                return function(*args, **kwargs)

        @wraps(function)
        async def bound_async(*args: P.args, **kwargs: P.kwargs) -> Any:
            with self._as_current(binding):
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

    def attempt(self, timeout: Duration = REWIND_SECONDS) -> Attempt:
        """A block for `with` or `async with`. If it raises, its steps are undone, and the error is raised again.

        If they are not all undone within `timeout`, it raises `NotRolledBack` instead.
        """
        return Attempt(self.parts, to_seconds(timeout, "timeout", zero_allowed=True))

    def savepoint(self, name: str) -> None:
        """Name this place in the run, to come back to."""
        complete(self.parts.savepoint(name, self._session.blocking))

    async def savepoint_async(self, name: str) -> None:
        await self.parts.savepoint(name, self._session.suspending)

    def rollback_to(self, name: str, timeout: Duration = REWIND_SECONDS) -> Report:
        """Undo what came after the savepoint, and return the report of that part. The run goes on.

        If it is not all undone within `timeout`, this raises `NotRolledBack`.
        """
        seconds = to_seconds(timeout, "timeout", zero_allowed=True)
        return complete(self.parts.rollback_to(name, seconds, self._session.blocking))

    async def rollback_to_async(self, name: str, timeout: Duration = REWIND_SECONDS) -> Report:
        seconds = to_seconds(timeout, "timeout", zero_allowed=True)
        return await self.parts.rollback_to(name, seconds, self._session.suspending)

    @property
    def handle(self) -> str:
        """Text for `ledger.run(parent=...)`, in any process. The child belongs to the attempt that this is read in."""
        complete(self.ensure_recorded(self._session.blocking))
        self._announce_work()
        return str(self.parts.handle_here(self._depth).signed_by(self.owner))

    # The methods below are for the catalog and the integrations, and are not part of the public API.

    @property
    def is_recorded(self) -> bool:
        return self._late_start is None or self._late_start.is_done

    @property
    def owner(self) -> str:
        return self._lease.owner

    @property
    def is_in_this_process(self) -> bool:
        return os.getpid() == self._session.pid

    def labels_lacking(self, names: Iterable[str]) -> list[str]:
        """As far as can be told here. A child or a resumed run may have any."""
        return [] if self._parent or self._resumes else sorted(set(names).difference(self._labels or ()))

    def within_span(self) -> AbstractContextManager[None]:
        """For code that becomes part of this run. What already is stays within the span that it is in."""
        return (tracing.NO_SPAN if CURRENT_RUN.get() is self else self._span).as_current()

    def gave_out(self, handle: Handle) -> bool:
        return handle.run_id == self.id and handle.is_signed_by(self.owner)

    def describe(self, error: BaseException) -> str:
        if isinstance(error, NotRolledBack):
            # Its whole text tells of verdicts that may change, and that the run's report has anyway.
            report = error.report
            return clip(f"NotRolledBack: the {report.part} was not fully undone. {report.failure}")
        return describe(error, self._secrets)

    def event(self, data: Payload) -> Event:
        return self._lease.event(data)

    async def ensure_recorded(self, waits: Waits) -> None:
        if self._late_start is not None:
            await self._late_start.ensure(waits)

    async def send(self, event: Event, waits: Waits) -> str | None:
        """Returns why it did not count, if it did not."""
        return (await waits.result(self._lease.send(event))).refusal

    async def say(self, data: Payload, waits: Waits) -> str | None:
        return await self.send(self.event(data), waits)

    async def give_up(self, error: BaseException, waits: Waits) -> None:
        """Fail the run from inside its block, whose end then raises `RunLost`."""
        self._lost_to = error
        await self._fail(error, waits)

    def require_open(self, consequence: str) -> None:
        if not self.is_in_this_process:
            raise NoActiveRun(f"{consequence}: run {self.id!r} belongs to the parent process. Start a run in this one.")
        if self._closed is not None:
            raise RunLost(f"{consequence}: run {self.id!r} {self._closed}.")
        if self._lost_to is not None:
            raise RunLost(f"{consequence}: run {self.id!r} has failed. {self.describe(self._lost_to)}")

    def require_current(self, consequence: str) -> None:
        self.require_open(consequence)
        if (current := CURRENT_RUN.get()) not in (None, self):
            raise Refusal(
                f"{consequence}: the steps here are those of run {current.id!r}, not {self.id!r}. Use that run."
            )

    def perform(
        self, action: Action, args: tuple[Any, ...], kwargs: dict[str, Any], call_id: CallId = _NO_CALL_ID
    ) -> Any:
        self._announce_work()
        return self._call(action, args, kwargs, call_id).perform(self._session.blocking)

    async def perform_async(
        self, action: Action, args: tuple[Any, ...], kwargs: dict[str, Any], call_id: CallId = _NO_CALL_ID
    ) -> Any:
        if self.before_work is not None:
            await self.before_work(self._session.suspending)
        return await self._call(action, args, kwargs, call_id).perform_async(self._session.suspending)

    def open_step(
        self, action: Action, kwargs: dict[str, Any], call_id: CallId = _NO_CALL_ID, *, encloses: bool = True
    ) -> AbstractContextManager[OpenStep]:
        """A step whose work is done in a block, or by someone else while it is open."""
        self._announce_work()
        return self._call(action, (), kwargs, call_id).opened(self._session.blocking, encloses=encloses)

    def defer_action(
        self, action: Action, args: tuple[Any, ...], kwargs: dict[str, Any], call_id: CallId = _NO_CALL_ID
    ) -> None:
        self._announce_work()
        call = self._call(action, args, kwargs, call_id)
        complete(call.recording.defer(self._session.blocking))
        self._deferred.append(call.for_later())

    async def after_the_fact(self, action: Action, kwargs: dict[str, Any], call_id: CallId, waits: Waits) -> Recording:
        """Start a step for a call that someone else has made. The caller records how it ended."""
        if self.before_work is not None:
            await self.before_work(waits)
        recording = self._call(action, (), kwargs, call_id).recording
        await recording.after_the_fact(waits)
        return recording

    def begin_unrecorded(self) -> None:
        """Open a new run that reaches the log only with its first step, or its pause."""
        self._entered, self._closed = True, None
        self._start_span(None)
        self._late_start = LateStart(self._session, self._lease, self._start())

    def when_recorded(self, callback: Callable[[], object]) -> None:
        if self._late_start is None or not self._late_start.call_when_done(callback):
            callback()

    async def begin(self, waits: Waits) -> None:
        if self._entered:
            raise Refusal(f"Run {self.id!r} has been entered before. Start a new one with `ledger.run()`.")
        self._entered = True
        around = CURRENT_RUN.get()
        if around is not None and (around._closed is not None or not around.is_in_this_process):
            around = None
        try:
            await (self._resume(waits) if self._resumes else self._begin_anew(around, waits))
            if around is not None and (self._parent is None or self._parent.run_id != around.id):
                await note_nested(around, self.id, waits)
        except BaseException as error:
            self._span.end(error)
            raise
        self._session.leases.hold(self._lease)
        self._closed = None

    async def end(self, error: BaseException | None, waits: Waits) -> None:
        """Complete the run, or fail it if there is an error. A run that was paused stays so."""
        if self._closed is not None or not self.is_in_this_process:
            return
        if self._late_start is not None and self._late_start.call_off(
            None if error is None else describe(error, self._secrets)
        ):
            self._closed = "has ended"
            self._end_span("unrecorded", error)
            return
        try:
            if error is None:
                await self._complete(waits)
            else:
                await self._fail(error, waits)
            self._end_span(RunStatus.COMPLETED if error is None else "failed", error)
        except BaseException as failure:
            self._end_span(UNKNOWN if isinstance(failure, LedgerUnavailable) else "failed", failure)
            raise
        finally:
            self._close("has ended")
            if self.parts.has_unfinished_rewind:
                self._session.on_failure(self.id)

    async def pause_with(self, until: datetime | Duration, waits: Waits, key: str | None = None) -> None:
        self.require_open("It was not paused")
        if isinstance(until, datetime):
            if until.tzinfo is None:
                raise InvalidInput("`until` needs a time zone. Use `datetime.now(UTC) + ...`, or pass a duration.")
        else:
            until = utc(self._session.author.clock.now() + to_seconds(until, "until"))
        await self._drop_rewound_calls(waits)
        held_back.check_they_outlast_a_pause(self._deferred, self.id)
        await self.ensure_recorded(waits)
        await self._send_unsent(waits)
        refusal = await self.say(RunPaused(owner=self._lease.owner, until=until, key=key), waits)
        if refusal is not None:
            raise RunLost(f"Run {self.id!r} was not paused: {refusal}")
        self._close("is paused")
        self._end_span(RunStatus.PAUSED, None)

    def _enter_block(self) -> None:
        self._token = CURRENT_RUN.set(self)
        self._block_within_span = self._span.as_current()
        self._block_within_span.__enter__()

    def _leave_block(self) -> None:
        self._block_within_span.__exit__(None, None, None)
        put_back(self._token)

    def _start_span(self, origin: str | None) -> None:
        app, parent = self._session.app, self._parent and self._parent.run_id
        name = f"{'resume' if self._resumes else 'run'} {app}"
        self._span = tracing.start(name, {"app": app, "run_id": self.id, "parent_run_id": parent}, origin)
        self._lease.traceparent = self._span.traceparent

    def _end_span(self, outcome: str, error: BaseException | None) -> None:
        self._span.note(outcome=outcome)
        self._span.end(error)

    async def _origin_of(self, run_id: str, around: "Run | None", waits: Waits) -> str | None:
        if around is not None and around.id == run_id:
            return around._span.traceparent
        return await self._session.origins.of(run_id, waits) if tracing.is_on() else None

    def _announce_work(self) -> None:
        if self.before_work is not None:
            complete(self.before_work(self._session.blocking))

    def _start(self) -> RunStarted:
        session = self._session
        parent, lease = None if self._parent is None else str(self._parent), session.leases.seconds
        return RunStarted(
            owner=self.owner,
            app=session.app,
            lease=lease,
            timeout=self._timeout,
            parent=parent,
            labels=self._labels,
            open_ended=self._is_open_ended or None,
        )

    async def _begin_anew(self, around: "Run | None", waits: Waits) -> None:
        joining = None if self._parent is None else Joining(self._session, self.id, self._parent, around)
        if joining is not None:
            self._parent = joining.handle
            await joining.ask(waits)
        self._start_span(None if self._parent is None else await self._origin_of(self._parent.run_id, around, waits))
        if await self.say(self._start(), waits) is not None:
            raise Refusal(f"The run id {self.id!r} is already used. Each attempt at a job needs an id of its own.")
        if joining is not None:
            try:
                await joining.join(waits)
            except BaseException as error:
                await self._fail(error, waits)
                raise

    async def _resume(self, waits: Waits) -> None:
        await self._take_up(waits)  # First, so that a run which we cannot carry on stays paused.
        self._start_span(await self._origin_of(self.id, None, waits))
        refusal = await self.say(RunResumed(owner=self.owner, lease=self._session.leases.seconds), waits)
        if refusal is not None:
            raise Refusal(f"Run {self.id!r} cannot be resumed: {refusal}")
        past = await self._take_up(waits)  # Again, since another agent may have resumed and paused it meanwhile.
        if self._is_open_ended:
            for number in (step.intent.step for step in past.steps if step.status is StepStatus.STARTED):
                lost = StepFinished(owner=self.owner, step=number, outcome=StepStatus.IN_DOUBT, error=_LEFT_OPEN)
                await self.say(lost, waits)

    def _call(self, action: Action, args: tuple[Any, ...], kwargs: dict[str, Any], call_id: CallId) -> Call:
        self.require_open(f"{action.name} was not run")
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
            attempt = self.parts.place_step(self._last_step + 1, action.name)
            number = self._last_step = self._last_step + 1
        writer = StepWriter(self._lease, self._late_start)
        return Call(Recording(self._session, writer, number, action, recorded, call_id, attempt), args, kwargs)

    async def _take_up(self, waits: Waits) -> Past:
        past = await self._session.log.ask(PastOf(self.id), waits)
        if past.app != self._session.app:
            raise Refusal(f"Run {self.id!r} belongs to the app {past.app}, not {self._session.app}.")
        self._last_step = past.steps[-1].intent.step if past.steps else 0
        self._depth = past.depth
        self.parts.take_up(past)
        self._deferred = held_back.calls_in(past, self._session, self._lease, self._secrets)
        return past

    async def _drop_rewound_calls(self, waits: Waits) -> None:
        if self._deferred and self.parts.rewinds:
            self._deferred = held_back.still_held(self._deferred, await self._session.log.ask(PastOf(self.id), waits))

    async def _complete(self, waits: Waits) -> None:
        try:
            self.require_open("It did not complete")
            await self._drop_rewound_calls(waits)
            while self._deferred:
                await self._perform_deferred(self._deferred.pop(0), waits)
            await self._send_unsent(waits)
        except BaseException as error:
            await self._fail(error, waits)
            raise
        try:
            refusal = await self.say(RunCompleted(owner=self._lease.owner), waits)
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
            await self.say(RunFailed(owner=self._lease.owner, error=self.describe(error)), waits)
        except LedgerError as problem:
            logger.warning("Run %r failed, and will be rolled back when its lease lapses. %s", self.id, problem)

    async def _send_unsent(self, waits: Waits) -> None:
        for event in list(self._lease.unsent):
            await waits.result(self._lease.send(event))

    def _close(self, why: str) -> None:
        if self._closed is None:
            self._closed = why
            self._session.leases.release(self._lease)

    @contextmanager
    def _as_current(self, binding: Binding) -> Iterator[None]:
        with binding.restored(is_in_its_run=CURRENT_RUN.get() is self), holding(CURRENT_RUN, self):
            yield
