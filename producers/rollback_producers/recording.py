"""Records one step: its intent before the action, and its result after (rules 1, 2 and 6)."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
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

    @cached_property
    def step(self) -> Step:
        """Its arguments are read back from the record, so a handler sees now just what it would after a crash."""
        return Step(
            id=step_id(self._lease.run_id, self.number),
            run_id=self._lease.run_id,
            action=self.action.name,
            args=self.action.restore_args(self.call.args, self.call.withheld, self.call.types),
            idempotency_key=self.idempotency_key,
            _site=self._session.site,
        )

    async def defer(self, waits: Waits) -> None:
        await self._writer.announce(self._intent(StepDeferred), self.step, waits)
        self.deferred = True

    async def after_the_fact(self, waits: Waits) -> None:
        """For a call that someone else has made. It joins its run even if that is being rolled back."""
        with self.scope():
            await self._writer.announce(self._intent(StepStarted, conditional=False), self.step, waits)

    @contextmanager
    def scope(self) -> Iterator[ExitStack]:
        """Spans the whole step, and holds its locks."""
        try:
            with ExitStack() as held:
                if self._lease.traceparent is not None:
                    self._trace(held)
                yield held
        except NotApplied as error:
            # If this step is nested in another action, its NotApplied says nothing about that one.
            outer = CURRENT_STEP.get()
            setattr(error, _PASSED_UP_TO, outer and outer.idempotency_key)
            raise

    async def begin(self, waits: Waits, held: ExitStack) -> None:
        """Return once the action may run. `held` gets the locks that must last until its result is recorded."""
        action = self.action
        if action.reversibility is Reversibility.TRUE_SIDE_EFFECT:
            await self._seek_approval(waits)
        self._session.leases.hold(self._lease)
        held.callback(self._session.leases.release, self._lease)
        if action.reversibility is Reversibility.FILE_STATE:
            held.callback(await self._session.site.lock_step(self.step.id, waits.sleep))

        entering = None
        if self.call.resource is not None:
            enclosing = ENCLOSING_STEPS.get()
            entrant = Entrant(self.call.resource, self._lease.run_id, self.number, action.terms.settle, enclosing)
            entering = Entering(self._session, action, entrant, waits)
            await entering.queue(held)
        while True:
            approach = None if entering is None else await entering.approach()
            if action.reversibility is not Reversibility.FILE_STATE or not action.has_guard:
                if await self._start(entering, approach, waits):
                    return
                continue
            with ExitStack() as guard:
                guard.enter_context(action.guard(self.step))
                if await self._start(entering, approach, waits):
                    held.push(guard.pop_all())
                    return

    @contextmanager
    def as_current_step(self) -> Iterator[None]:
        step = self.step
        token, steps_token = CURRENT_STEP.set(step), ENCLOSING_STEPS.set((*ENCLOSING_STEPS.get(), step.id))
        try:
            yield
        finally:
            ENCLOSING_STEPS.reset(steps_token)
            CURRENT_STEP.reset(token)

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
            await self._writer.finish(self._finish(StepStatus.APPLIED, **details, **after), self.step, waits)
        except InvalidInput as error:
            problem = describe(error, self.call.secrets, with_type=False)
            logger.warning("Step %r is recorded without its result. %s", self.step.id, problem)
            after = await self._read_after(waits, returned=True) if after is None else after
            details = {"error": _STILL_RUNNING, "unfinished": True} if is_still_running(result) else {"error": problem}
            await self._record_somehow(self._finish(StepStatus.APPLIED, result_omitted=True, **details), after, waits)

    async def raised(self, error: BaseException, waits: Waits) -> None:
        unfinished = isinstance(error, Unfinished)
        text = describe(error, self.call.secrets, with_type=not unfinished)
        if isinstance(error, NotApplied) and getattr(error, _PASSED_UP_TO, None) != self.idempotency_key:
            await self._writer.finish(self._finish(StepStatus.NOT_APPLIED, error=text), self.step, waits)
        else:
            finish = self._finish(StepStatus.IN_DOUBT, error=text, unfinished=unfinished or None)
            await self._record_somehow(finish, await self._read_after(waits, returned=False), waits)

    def _trace(self, held: ExitStack) -> None:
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
        held.push(lambda kind, error, traceback: span.end(error))
        held.enter_context(span.as_current())

    async def _seek_approval(self, waits: Waits) -> None:
        approve = self._session.approve
        if approve is None or await waits.call(approve, self.step, None) is True:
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
            await self._writer.announce(intent, self.step, waits)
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
            await self._writer.finish(records.replace(finish, **after), self.step, waits)
        except InvalidInput as error:
            logger.warning("Step %r is recorded without the snapshot after it. %s", self.step.id, error)
            await self._writer.finish(finish, self.step, waits)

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
        return tuple(next_steps.render(template, run_id, args, result) for template in self.action.next_steps)
