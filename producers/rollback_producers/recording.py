"""Records one step: its intent before the action, and its result after (rules 1, 2 and 6)."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from hashlib import blake2b
from typing import Any, NamedTuple, TypeVar

from rollback_producers import folders, next_steps, tracing
from rollback_producers.action import Action, RecordedCall
from rollback_producers.entering import Entering
from rollback_producers.errors import NotApplied, NotApproved, RunLost, Unfinished
from rollback_producers.forks import cached_property
from rollback_producers.lazy_work import is_still_running
from rollback_producers.observing import Observer
from rollback_producers.secrets import describe
from rollback_producers.session import Session
from rollback_producers.step import CONVERSATION, CURRENT_STEP, ENCLOSING_STEPS, Step
from rollback_producers.step_writer import StepWriter
from rollback_producers.waiting import Waits
from rollback_schemas import records
from rollback_schemas.errors import InvalidInput
from rollback_schemas.events import Intent, StepDeferred, StepFinished, StepStarted
from rollback_schemas.limits import clip, step_id
from rollback_schemas.resources import Approach, Entrant
from rollback_schemas.vocabulary import DIFFERENCE, Method, Reversibility, Seen, StepStatus

logger = logging.getLogger("rollback_ledger")

_IntentType = TypeVar("_IntentType", bound=Intent)
_PASSED_UP_TO = "_rollback_ledger_passed_up_to"
_STILL_RUNNING = "It returned a future that had not ended."


class CallId(NamedTuple):
    """An agent framework's id for a tool call. Some models use the same ids in every turn."""

    id: str | None = None
    model_turn: str | None = None


class Recording:
    """Its `with` block spans the whole step, and holds its locks."""

    def __init__(
        self,
        session: Session,
        writer: StepWriter,
        number: int,
        action: Action,
        call: RecordedCall,
        call_id: CallId,
        attempt: int | None = None,
    ) -> None:
        lease = writer.lease
        self.id = step_id(lease.run_id, number)
        self.action = action
        self.number = number
        self.call = call
        self.deferred = False
        self.idempotency_key = blake2b(f"{lease.owner}-{number}".encode(), digest_size=16).hexdigest()
        self._session = session
        self._writer = writer
        self._lease = lease
        self._call_id = call_id
        self._attempt = attempt
        self._conversation = CONVERSATION.get()
        self._observer: Observer | None = None
        self._folder: str | None = None
        self._span = tracing.NO_SPAN
        self._releases: list[Callable[[], object]] = []
        self._guard: ExitStack | None = None

    @cached_property
    def step(self) -> Step:
        """Its arguments are read back from the record, so a handler sees now just what it would after a crash."""
        return Step(
            id=self.id,
            run_id=self._lease.run_id,
            action=self.action.name,
            args=self.action.restore_args(self.call.args, self.call.withheld, self.call.types),
            idempotency_key=self.idempotency_key,
            _site=self._session.site,
        )

    async def defer(self, waits: Waits) -> None:
        await self._writer.announce(self._intent(StepDeferred), self, waits)
        self.deferred = True

    async def after_the_fact(self, waits: Waits) -> None:
        """For a call that someone else has made. It joins its run even if that is being rolled back."""
        with self:
            await self._writer.announce(self._intent(StepStarted, conditional=False), self, waits)

    def __enter__(self) -> None:
        if self._lease.traceparent is not None:
            self._trace()

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        try:
            if self._guard is not None:
                self._guard.__exit__(kind, error, traceback)
        except BaseException as from_guard:
            error = from_guard
            raise
        finally:
            if isinstance(error, NotApplied):
                # If this step is nested in another action, its NotApplied says nothing about that one.
                outer = CURRENT_STEP.get()
                setattr(error, _PASSED_UP_TO, outer and outer.step.idempotency_key)
            self._release()
            self._span.end(error)

    async def begin(self, waits: Waits) -> None:
        """Return once the action may run, with the locks that must last until its result is recorded."""
        action, session, releases = self.action, self._session, self._releases
        is_file = action.reversibility is Reversibility.FILE_STATE
        if session.approve is not None and action.reversibility is Reversibility.TRUE_SIDE_EFFECT:
            await self._seek_approval(session.approve, waits)
        session.leases.hold(self._lease)
        releases.append(partial(session.leases.release, self._lease))
        if is_file:
            releases.append(await session.site.lock_step(self.id, waits.sleep))

        entering = None
        if self.call.resource is not None:
            enclosing = ENCLOSING_STEPS.get()
            entrant = Entrant(self.call.resource, self._lease.run_id, self.number, action.terms.settle, enclosing)
            entering = Entering(session, action, entrant, waits)
            await entering.queue(releases)
        while True:
            approach = None if entering is None else await entering.approach()
            if not (is_file and action.has_guard):
                if await self._start(entering, approach, waits):
                    return
                continue
            with ExitStack() as guard:
                guard.enter_context(action.guard(self.step))
                if await self._start(entering, approach, waits):
                    self._guard = guard.pop_all()
                    return

    def as_current_step(self) -> "_AsCurrentStep":
        return _AsCurrentStep(self)

    async def returned(self, result: Any, waits: Waits) -> None:
        after = None
        try:
            (data, types, loss), masked = self.action.record_result(result, self.call.secrets)
            after = await self._read_after(waits, returned=True, recorded=(data, types, masked))
            rendered = self._next_steps(data) if data is not None else ()
            details = {"result": data, "result_types": types, "result_masked": masked, "next_steps": rendered or None}
            if self.action.changed_something is not None and not self.action.changed_something(result):
                details["changed_nothing"] = True
            if loss is not None and self.action.undo is not None:
                details |= {"result_omitted": True, "error": clip(f"The record does not hold all of it: {loss}.")}
            await self._writer.finish(self._finish(StepStatus.APPLIED, **details, **after), self, waits)
        except InvalidInput as error:
            problem = describe(error, self.call.secrets, with_type=False)
            logger.warning("Step %r is recorded without its result. %s", self.id, problem)
            after = await self._read_after(waits, returned=True) if after is None else after
            details = {"error": _STILL_RUNNING, "unfinished": True} if is_still_running(result) else {"error": problem}
            await self._record_somehow(self._finish(StepStatus.APPLIED, result_omitted=True, **details), after, waits)

    async def raised(self, error: BaseException, waits: Waits) -> None:
        unfinished = isinstance(error, Unfinished)
        text = describe(error, self.call.secrets, with_type=not unfinished)
        if isinstance(error, NotApplied) and getattr(error, _PASSED_UP_TO, None) != self.idempotency_key:
            await self._writer.finish(self._finish(StepStatus.NOT_APPLIED, error=text), self, waits)
        else:
            finish = self._finish(StepStatus.IN_DOUBT, error=text, unfinished=unfinished or None)
            await self._record_somehow(finish, await self._read_after(waits, returned=False), waits)

    def _release(self) -> None:
        if self._releases:
            try:
                self._releases.pop()()
            finally:
                self._release()

    def _trace(self) -> None:
        action = self.action
        about: tracing.Attributes = {
            "app": self._session.app,
            "run_id": self._lease.run_id,
            "step": self.number,
            "action": action.name,
            "class": action.reversibility,
            "call_id": self._call_id.id,
        }
        span = self._span = tracing.start(f"step {action.name}", about)
        self._writer.traceparent = span.traceparent
        within_span = span.as_current()
        within_span.__enter__()
        self._releases.append(partial(within_span.__exit__, None, None, None))

    async def _seek_approval(self, approve: Callable[[Step], Any], waits: Waits) -> None:
        if await waits.call(approve, self.step, None) is True:
            return
        refusal = NotApproved(f"{self.action.name} was not approved, so it was not performed.")
        if not self.deferred:
            await self.defer(waits)
        await self.raised(refusal, waits)
        raise refusal

    async def _start(self, entering: Entering | None, approach: Approach | None, waits: Waits) -> bool:
        """Read the prior state and record the intent. False if another got to the resource in the meantime."""
        prior: dict[str, Any] = {}
        where = self._working_folder()
        if self.action.method not in (Method.UNDO, Method.NONE):
            step = self.step if self._observer is None else replace(self.step, before=None)
            observer = self._observer = Observer(self.action, self.call, step, self._session.weigh_prior, approach)
            await observer.read_before(waits)
            self.step, prior = observer.step, observer.prior
        intent = self._intent(StepStarted, turn=0 if approach is None else approach.turn, **prior, **where)
        try:
            await self._writer.announce(intent, self, waits)
            if entering is not None and approach is not None and not await entering.is_admitted(approach):
                withdrawal = self._finish(StepStatus.NOT_APPLIED, error="Another step got to the resource first.")
                await waits.result(self._lease.send(self._lease.event(withdrawal)))
                return False
        except (InvalidInput, RunLost):
            raise
        except BaseException as error:
            # The intent may be in the log, and we know that the action will not run.
            cause = describe(error, self.call.secrets)
            self._writer.finish_when_possible(self._finish(StepStatus.NOT_APPLIED, error=cause))
            raise
        return True

    def _working_folder(self) -> dict[str, Any]:
        if self.action.reversibility is not Reversibility.FILE_STATE or self.action.by_absolute_paths:
            return {}
        self._folder = folders.working_folder()
        return {"folder": self._folder, "relative_paths": folders.existing_relative_paths(self.call.args) or None}

    async def _record_somehow(self, finish: StepFinished, after: dict[str, Any], waits: Waits) -> None:
        try:
            await self._writer.finish(records.replace(finish, **after), self, waits)
        except InvalidInput as error:
            logger.warning("Step %r is recorded without the snapshot after it. %s", self.id, error)
            await self._writer.finish(finish, self, waits)

    async def _read_after(
        self, waits: Waits, *, returned: bool, recorded: tuple[Any, Any, bool] | None = None
    ) -> dict[str, Any]:
        if self._observer is None or self.action.snapshot is None:
            return {}
        result = () if recorded is None else (self.action.restore_result(*recorded),)
        after = await self._observer.read_after(waits, returned=returned, result=result)
        shows_its_work = after.get("seen") == Seen.APPLIED and not after.get("provisional")
        if self.action.expect is None and self.action.terms.settle and not shows_its_work:
            self._session.on_snapshot_due(self._lease.run_id)
        return after

    def _intent(self, kind: type[_IntentType], *, conditional: bool = True, **details: Any) -> _IntentType:
        action = self.action
        is_file = action.reversibility is Reversibility.FILE_STATE
        new_in_format_2 = action.method is Method.SNAPSHOT and (action.ignore or not (is_file or action.expect))
        return kind(
            owner=self._lease.owner,
            step=self.number,
            attempt=self._attempt,
            action=action.name,
            reversibility=action.reversibility,
            method=DIFFERENCE if new_in_format_2 else action.method,
            args=self.call.args,
            withheld=self.call.withheld,
            types=self.call.types,
            terms=action.terms,
            next_steps=self._next_steps(None),
            idempotency_key=self.idempotency_key,
            site=self._session.site.id if is_file else None,
            resource=self.call.resource,
            prior_checked=True,
            ignore=action.ignore,
            independent=action.independent,
            secrets=bool(self.call.secrets),
            call_id=self._call_id.id,
            model_turn=self._call_id.model_turn,
            conversation=self._conversation,
            untagged=action.untagged,
            conditional=conditional,
            **details,
        )

    def _finish(self, outcome: StepStatus, **details: Any) -> StepFinished:
        if self._folder is not None and folders.working_folder() != self._folder:
            details["left_folder"] = True
        self._span.note(outcome=outcome)
        return StepFinished(owner=self._lease.owner, step=self.number, outcome=outcome, **details)

    def _next_steps(self, result: Any) -> tuple[str, ...]:
        run_id, args = self._lease.run_id, self.call.args
        return tuple([next_steps.render(template, run_id, args, result) for template in self.action.next_steps])


class _AsCurrentStep:
    __slots__ = ("_recording", "_tokens")

    def __init__(self, recording: Recording) -> None:
        self._recording = recording

    def __enter__(self) -> None:
        recording = self._recording
        self._tokens = CURRENT_STEP.set(recording), ENCLOSING_STEPS.set((*ENCLOSING_STEPS.get(), recording.id))

    def __exit__(self, *exception: object) -> None:
        ENCLOSING_STEPS.reset(self._tokens[1])
        CURRENT_STEP.reset(self._tokens[0])
