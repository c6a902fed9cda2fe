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
from rollback_producers.errors import LedgerUnavailable, NotApplied, NotApproved, ResourceBusy, RunLost
from rollback_producers.journal import ResourceUse
from rollback_producers.leases import Lease
from rollback_producers.reading import failed_reading, reading_from_probe
from rollback_producers.secrets import describe
from rollback_producers.session import Session
from rollback_producers.step import CURRENT_STEP, Step
from rollback_producers.waiting import Waits
from rollback_schemas.errors import InvalidInput, LedgerError
from rollback_schemas.events import Intent, ResourceReused, StepDeferred, StepFinished, StepStarted
from rollback_schemas.limits import step_id
from rollback_schemas.vocabulary import UNKNOWN, Reversibility, Seen, StepStatus

logger = logging.getLogger("rollback_ledger")

_IntentType = TypeVar("_IntentType", bound=Intent)
_SHORTEST_RESOURCE_WAIT = 30.0
_RESOURCE_POLL_SECONDS = (0.005, 0.25)
_PASSED_UP_TO = "_rollback_ledger_passed_up_to"
_FREE = ResourceUse(0, [], [], [])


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
        self._prior: dict[str, Any] = {}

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
        await self._announce(self._intent(StepDeferred, 0), waits)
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

        give_up_at = self._session.author.clock.now() + max(_SHORTEST_RESOURCE_WAIT, 3 * action.terms.settle)
        while True:
            use = await self._wait_for_resource(waits, give_up_at)
            with ExitStack() as guard:
                if action.reversibility is Reversibility.FILE_STATE:
                    guard.enter_context(action.guard(self.step))
                await self._read_prior_state(waits)
                if await self._start(use, waits):
                    held.push(guard.pop_all())
                    return

    @contextmanager
    def as_current_step(self) -> Iterator[None]:
        token = CURRENT_STEP.set(self.step)
        try:
            yield
        finally:
            CURRENT_STEP.reset(token)

    async def returned(self, result: Any, waits: Waits) -> None:
        expected = () if self.action.expect else await self._snapshot_after(waits)
        try:
            recorded, masked = self.action.record_result(result, self.call.secrets)
            rendered = self._next_steps(recorded) if recorded is not None else ()
            finish = self._finish(
                StepStatus.APPLIED,
                result=recorded,
                result_masked=masked,
                next_steps=rendered or None,
                expected=expected,
            )
            await self._record(finish, waits)
        except InvalidInput as error:
            problem = describe(error, self.call.secrets, with_type=False)
            logger.warning("Step %r is recorded without its result. %s", self.step.id, problem)
            await self._record(
                self._finish(StepStatus.APPLIED, result_omitted=True, error=problem, expected=expected), waits
            )

    async def raised(self, error: BaseException, waits: Waits) -> None:
        text = describe(error, self.call.secrets)
        if isinstance(error, NotApplied) and getattr(error, _PASSED_UP_TO, None) != self.idempotency_key:
            finish = self._finish(StepStatus.NOT_APPLIED, error=text)
        else:
            finish = self._finish(StepStatus.IN_DOUBT, error=text, expected=await self._snapshot_after(waits))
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

    async def _wait_for_resource(self, waits: Waits, give_up_at: float) -> ResourceUse:
        """A retry must not race the old rollback."""
        pause, longest_pause = _RESOURCE_POLL_SECONDS
        while True:
            use = self._resource_use()
            others = self._others(use.queued + use.undoing)
            if not others:
                return use
            if self._session.author.clock.now() >= give_up_at:
                raise ResourceBusy(
                    f"{self.action.name} was not run: step {step_id(*others[0])} on the same resource is still being "
                    f"rolled back. Wait for run {others[0][0]!r} with `ledger.wait`, then try again."
                )
            await waits.sleep(pause)
            pause = min(pause * 2, longest_pause)

    async def _read_prior_state(self, waits: Waits) -> None:
        action, step = self.action, self.step
        try:
            if action.snapshot is not None:
                step = replace(step, before=None)
                before = action.record_snapshot(await self._handle(action.snapshot, step, waits), self.call.secrets)
                step = self.step = replace(step, before=action.restore_snapshot(before))
                self._prior = {"prior": Seen.REVERSED, "before": before}
                if action.expect is not None:
                    expected = action.record_snapshot(await self._handle(action.expect, step, waits), self.call.secrets)
                    prior = Seen.APPLIED if action.same_snapshot(before, expected) else Seen.REVERSED
                    self._prior.update(prior=prior, expected=(expected,))
            elif action.probe is not None and not action.creates:
                reading = reading_from_probe(await self._handle(action.probe, step, waits))
                self._prior = {"prior": reading.seen, "prior_error": reading.detail}
        except (InvalidInput, LedgerUnavailable, NotApplied):
            raise  # It was read but cannot be recorded, or the handler refuses the action.
        except Exception as error:
            self._prior = {"prior": UNKNOWN, "prior_error": failed_reading(error, self.call.secrets).detail}

    async def _start(self, use: ResourceUse, waits: Waits) -> bool:
        """Record the intent. False if an undo or a newer step got to the resource in the meantime."""
        intent = self._intent(StepStarted, use.last_turn + 1 if self.call.resource is not None else 0)
        try:
            await self._announce(intent, waits)
            # We write and then look, and so does a worker, so at least one of us sees the other.
            now = self._resource_use()
            if self._others(now.undoing) or set(now.reversed) - set(use.reversed) or now.last_turn > intent.turn:
                await self._record(
                    self._finish(StepStatus.NOT_APPLIED, error="Another run got to the resource first."), waits
                )
                return False
            for run_id, number in now.reversed:
                notice = self._session.author.event(run_id, ResourceReused(step=number, by=self.step.id))
                await waits.result(self._session.journal.append(notice))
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

    async def _snapshot_after(self, waits: Waits) -> tuple[Any, ...]:
        action = self.action
        if (
            action.reversibility is not Reversibility.FILE_STATE
            or action.snapshot is None
            or "before" not in self._prior
        ):
            return ()
        try:
            after = action.record_snapshot(await self._handle(action.snapshot, self.step, waits), self.call.secrets)
        except Exception as error:
            logger.warning(
                "Could not take a snapshot after step %r: %s", self.step.id, describe(error, self.call.secrets)
            )
            return ()
        return (after,)

    async def _handle(self, handler: Any, step: Step, waits: Waits) -> Any:
        return await waits.call(handler, step, self.action.terms.timeout)

    def _resource_use(self) -> ResourceUse:
        return _FREE if self.call.resource is None else self._session.journal.resource_use(self.call.resource)

    def _others(self, steps: list[tuple[str, int]]) -> list[tuple[str, int]]:
        return [step for step in steps if step[0] != self._lease.run_id]

    def _intent(self, kind: type[_IntentType], turn: int) -> _IntentType:
        action = self.action
        return kind(
            owner=self._lease.owner,
            step=self.number,
            action=action.name,
            reversibility=action.reversibility,
            method=action.method,
            args=self.call.args,
            withheld=self.call.withheld,
            terms=action.terms,
            next_steps=self._next_steps(None),
            idempotency_key=self.idempotency_key,
            site=self._session.site.id if action.reversibility is Reversibility.FILE_STATE else None,
            resource=self.call.resource,
            turn=turn,
            call_id=self._call_id,
            untagged=action.untagged,
            conditional=True,
            **self._prior,
        )

    def _finish(self, outcome: StepStatus, **details: Any) -> StepFinished:
        return StepFinished(owner=self._lease.owner, step=self.number, outcome=outcome, **details)

    def _next_steps(self, result: Any) -> tuple[str, ...]:
        run_id, args = self._lease.run_id, self.call.args
        return tuple(next_steps.render(template, run_id, args, result) for template in self.action.next_steps)
