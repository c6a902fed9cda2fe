"""Records one step: its intent before the action, and its result after (rules 1, 2 and 6)."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from hashlib import blake2b
from typing import Any, TypeVar

from rollback_producers import next_steps
from rollback_producers.action import Action, RecordedCall
from rollback_producers.entering import Entering
from rollback_producers.errors import LedgerUnavailable, NotApplied, NotApproved, RunLost
from rollback_producers.leases import Lease
from rollback_producers.observing import Observer
from rollback_producers.secrets import describe
from rollback_producers.session import Session
from rollback_producers.step import CURRENT_STEP, ENCLOSING_STEPS, Step
from rollback_producers.waiting import Waits
from rollback_schemas.errors import InvalidInput, LedgerError
from rollback_schemas.events import Intent, StepDeferred, StepFinished, StepStarted
from rollback_schemas.limits import step_id
from rollback_schemas.resources import Approach, Entrant
from rollback_schemas.vocabulary import DIFFERENCE, Method, Reversibility, Seen, StepStatus

logger = logging.getLogger("rollback_ledger")

_IntentType = TypeVar("_IntentType", bound=Intent)
_PASSED_UP_TO = "_rollback_ledger_passed_up_to"


class Recording:
    def __init__(
        self,
        session: Session,
        lease: Lease,
        number: int,
        action: Action,
        call: RecordedCall,
        call_id: str | None = None,
    ) -> None:
        self.action = action
        self.number = number
        self.call = call
        self.deferred = False
        self.idempotency_key = blake2b(f"{lease.owner}-{number}".encode(), digest_size=16).hexdigest()
        self._session = session
        self._lease = lease
        self._call_id = call_id
        self._observer: Observer | None = None

    @cached_property
    def step(self) -> Step:
        """Its arguments are read back from the record, so a handler sees now just what it would after a crash."""
        return Step(
            id=step_id(self._lease.run_id, self.number),
            run_id=self._lease.run_id,
            action=self.action.name,
            args=self.action.restore_args(self.call.args, self.call.withheld),
            idempotency_key=self.idempotency_key,
            _site=self._session.site,
        )

    async def defer(self, waits: Waits) -> None:
        await self._announce(self._intent(StepDeferred), waits)
        self.deferred = True

    @contextmanager
    def scope(self) -> Iterator[ExitStack]:
        """Spans the whole step, and holds its locks."""
        try:
            with ExitStack() as held:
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
            recorded, masked = self.action.record_result(result, self.call.secrets)
            rendered = self._next_steps(recorded) if recorded is not None else ()
            after = await self._read_after(waits, returned=True, recorded=(recorded, masked))
            finish = self._finish(
                StepStatus.APPLIED, result=recorded, result_masked=masked, next_steps=rendered or None, **after
            )
            await self._record(finish, waits)
        except InvalidInput as error:
            problem = describe(error, self.call.secrets, with_type=False)
            logger.warning("Step %r is recorded without its result. %s", self.step.id, problem)
            after = await self._read_after(waits, returned=True) if after is None else after
            await self._record(self._finish(StepStatus.APPLIED, result_omitted=True, error=problem, **after), waits)

    async def raised(self, error: BaseException, waits: Waits) -> None:
        text = describe(error, self.call.secrets)
        if isinstance(error, NotApplied) and getattr(error, _PASSED_UP_TO, None) != self.idempotency_key:
            finish = self._finish(StepStatus.NOT_APPLIED, error=text)
        else:
            finish = self._finish(StepStatus.IN_DOUBT, error=text, **await self._read_after(waits, returned=False))
        await self._record(finish, waits)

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
        if self.action.method not in (Method.UNDO, Method.NONE):
            step = self.step if self._observer is None else replace(self.step, before=None)
            observer = self._observer = Observer(
                self.action, self.call, step, self._session.journal.resources, approach
            )
            await observer.read_before(waits)
            self.step, prior = observer.step, observer.prior
        intent = self._intent(StepStarted, turn=0 if approach is None else approach.turn, **prior)
        try:
            await self._announce(intent, waits)
            if entering is not None and approach is not None and not await entering.is_admitted(approach):
                withdrawal = self._finish(StepStatus.NOT_APPLIED, error="Another step got to the resource first.")
                await waits.result(self._lease.send(self._lease.event(withdrawal)))
                return False
        except (InvalidInput, RunLost):
            raise
        except BaseException as error:
            # The intent may be in the log, and we know that the action will not run.
            finish = self._lease.event(self._finish(StepStatus.NOT_APPLIED, error=describe(error, self.call.secrets)))
            self._lease.unsent.append(finish)
            with suppress(LedgerError):
                self._lease.resend()
            raise
        return True

    async def _announce(self, intent: Intent, waits: Waits) -> None:
        try:
            receipt = await waits.result(self._lease.send(self._lease.event(intent)))
        except (InvalidInput, LedgerUnavailable) as error:
            raise type(error)(f"{self.action.name} was not run, because it could not be recorded. {error}") from None
        if receipt.refusal is not None:
            raise RunLost(
                f"{self.action.name} was not run, because run {self._lease.run_id!r} is over: {receipt.refusal}"
            )

    async def _record(self, finish: StepFinished, waits: Waits) -> None:
        """The action has ended either way, so its caller gets its outcome even if the log is down."""
        event = self._lease.event(finish)
        try:
            await waits.result(self._lease.send(event))
        except LedgerUnavailable as error:
            logger.warning("The result of step %r is not recorded yet, and will be sent again. %s", self.step.id, error)
            self._lease.unsent.append(event)

    async def _read_after(
        self, waits: Waits, *, returned: bool, recorded: tuple[Any, bool] | None = None
    ) -> dict[str, Any]:
        if self._observer is None or self.action.snapshot is None:
            return {}
        result = () if recorded is None else (self.action.restore_result(*recorded),)
        after = await self._observer.read_after(waits, returned=returned, result=result)
        shows_its_work = after.get("seen") == Seen.APPLIED and not after.get("provisional")
        if self.action.expect is None and self.action.terms.settle and not shows_its_work:
            self._session.on_snapshot_due(self._lease.run_id)
        return after

    def _intent(self, kind: type[_IntentType], **details: Any) -> _IntentType:
        action = self.action
        is_file = action.reversibility is Reversibility.FILE_STATE
        new_in_format_2 = action.method is Method.SNAPSHOT and (action.ignore or not (is_file or action.expect))
        return kind(
            owner=self._lease.owner,
            step=self.number,
            action=action.name,
            reversibility=action.reversibility,
            method=DIFFERENCE if new_in_format_2 else action.method,
            args=self.call.args,
            withheld=self.call.withheld,
            terms=action.terms,
            next_steps=self._next_steps(None),
            idempotency_key=self.idempotency_key,
            site=self._session.site.id if is_file else None,
            resource=self.call.resource,
            prior_checked=True,
            ignore=action.ignore,
            independent=action.independent,
            secrets=bool(self.call.secrets),
            call_id=self._call_id,
            untagged=action.untagged,
            conditional=True,
            **details,
        )

    def _finish(self, outcome: StepStatus, **details: Any) -> StepFinished:
        return StepFinished(owner=self._lease.owner, step=self.number, outcome=outcome, **details)

    def _next_steps(self, result: Any) -> tuple[str, ...]:
        run_id, args = self._lease.run_id, self.call.args
        return tuple(next_steps.render(template, run_id, args, result) for template in self.action.next_steps)
