"""The agent's reads of the real state, before and after an action (rules 5 and 6)."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from rollback_producers.action import Action, Handler, RecordedCall
from rollback_producers.errors import LedgerUnavailable, NotApplied, SnapshotFailed
from rollback_producers.large_values import whole_snapshot
from rollback_producers.reading import reading_from_probe
from rollback_producers.secrets import describe
from rollback_producers.step import ObservedStep, Step
from rollback_producers.waiting import Waits
from rollback_schemas.errors import InvalidInput, LedgerError
from rollback_schemas.resources import Approach, Prior, PriorRead, Write
from rollback_schemas.vocabulary import UNKNOWN, Method, Reversibility, Seen

logger = logging.getLogger("rollback_ledger")

WeighPrior = Callable[[PriorRead, Sequence[Write]], Prior]
"""The policy's rule for what a read is worth, given the ledger's own recent writes."""


class Observer:
    """For one try at a step. `prior` and the result of `read_after` are fields of its events."""

    def __init__(
        self, action: Action, call: RecordedCall, step: Step, weigh: WeighPrior, approach: Approach | None
    ) -> None:
        self.step = step
        self.prior: dict[str, Any] = {}
        self._action = action
        self._call = call
        self._weigh = weigh
        self._approach = _with_whole_snapshots(approach, step) if approach and approach.recent_writes else None
        self._as_read: tuple[Any, ...] = ()

    async def read_before(self, waits: Waits) -> None:
        action = self._action
        has_no_expect = action.snapshot is not None and action.expect is None
        step = ObservedStep.of(self.step) if has_no_expect or self._approach is not None else self.step
        try:
            if action.snapshot is not None:
                await self._take_snapshot_before(action.snapshot, step, waits)
            elif action.probe is not None and not action.creates:
                reading = reading_from_probe(await self._handle(action.probe, step, waits))
                self._note(self._checked(Prior(reading.seen, cause=reading.detail or ""), step))
            elif action.method is Method.EXTERNAL and not action.creates:
                self._note(self._checked(Prior(None), self.step))
        except (InvalidInput, LedgerUnavailable, NotApplied):
            raise  # It was read but cannot be recorded, or the handler refuses the action.
        except Exception as error:
            cause = describe(error, self._call.secrets)
            if action.require_snapshot:
                raise SnapshotFailed(
                    f"{action.name} was not run, because it could not be undone: its snapshot failed. {cause}"
                ) from error
            self.prior = {"prior": UNKNOWN, "prior_error": cause}

    async def read_after(self, waits: Waits, *, returned: bool, result: tuple[Any, ...] = ()) -> dict[str, Any]:
        """`result` is empty if there is none on record. The handler gets what it will get from a worker."""
        action = self._action
        if action.snapshot is None or "before" not in self.prior:
            return {}
        if returned and action.verifies_itself:
            return {"seen": Seen.APPLIED}
        # An outside system's witness is the worker's read. A file's can be had now, before anyone puts it back.
        if action.expect is not None and action.reversibility is not Reversibility.FILE_STATE:
            return {}
        step = (
            replace(self.step, result=result[0])
            if result
            else ObservedStep.of(replace(self.step, in_doubt=not returned))
        )
        try:
            after = await self._snapshot(action.snapshot, step, waits)
        except Exception as error:
            cause = describe(error, self._call.secrets)
            logger.warning("Could not take a snapshot after step %r: %s", self.step.id, cause)
            return {}
        meaning = self._meaning_of(after, returned)
        found_nothing_without_result = isinstance(step, ObservedStep) and step.went_by_lost_result
        return {} if found_nothing_without_result and meaning.get("seen") == Seen.REVERSED else meaning

    def _meaning_of(self, after: Any, returned: bool) -> dict[str, Any]:
        if self._action.same_snapshot(after, self.prior["before"], self._action.ignore, exact=True):
            return {"seen": Seen.REVERSED}
        if self._action.expect is not None and returned:
            return {"seen": Seen.APPLIED} if self._is_among(after, self.prior["expected"]) else {}
        if self._as_read[0] is not self.prior["before"] and self._is_among(after, self._as_read):
            return {}  # It still shows what the record has corrected.
        recent = () if self._approach is None else self._approach.recent_writes
        provisional = any(not write.left or self._is_among(after, write.replaced + write.left) for write in recent)
        return {"seen": Seen.APPLIED, "expected": (after,), "provisional": provisional}

    async def _take_snapshot_before(self, snapshot: Handler, step: Step, waits: Waits) -> None:
        action = self._action
        self._as_read = (await self._snapshot(snapshot, step, waits),)
        prior = self._checked(Prior(Seen.REVERSED, self._as_read), step)
        self.step = replace(self.step, before=action.restore_snapshot(prior.before[0]))
        expect = action.expect
        expected = () if expect is None else (await self._snapshot(expect, self.step, waits, exact=False),)
        if self._is_among(prior.before[0], expected):
            prior = prior._replace(seen=Seen.APPLIED, usable=prior.doubt is None)
        self._note(prior)
        self.prior.update(before=prior.before[0], expected=expected)
        if not expected and isinstance(step, ObservedStep):
            self.prior["looked_up_by"] = tuple(sorted(step.arguments_read))

    def _checked(self, prior: Prior, step: Step) -> Prior:
        if self._approach is None:
            return prior
        args = self._call.args
        args_read: frozenset[str] | None = frozenset(args)
        if isinstance(step, ObservedStep):
            if step.went_by_own_mark:
                return prior
            args_read = step.arguments_read if step.went_by_arguments_alone else None
        read = PriorRead(prior, self.step.run_id, self._action.name, args, args_read, self._action.ignore)
        return self._weigh(read, self._approach.recent_writes)

    def _note(self, prior: Prior) -> None:
        if prior.usable and prior.doubt is not None:
            self.prior = {"prior": prior.seen, "prior_doubt": prior.doubt}
        else:
            self.prior = {"prior": prior.seen if prior.usable else UNKNOWN, "prior_error": prior.cause or None}
        if prior.usable and prior.relies_on:
            self.prior["prior_relies_on"] = prior.relies_on

    def _is_among(self, snapshot: Any, others: tuple[Any, ...]) -> bool:
        return any(self._action.same_snapshot(snapshot, other, self._action.ignore) for other in others)

    async def _snapshot(self, handler: Handler, step: Step, waits: Waits, *, exact: bool = True) -> Any:
        return self._action.record_snapshot(await self._handle(handler, step, waits), self._call.secrets, exact=exact)

    async def _handle(self, handler: Handler, step: Step, waits: Waits) -> Any:
        return await waits.call(handler, step, self._action.terms.timeout)


def _with_whole_snapshots(approach: Approach, step: Step) -> Approach:
    """A large one that is kept at another site counts as not known."""

    def whole(snapshots: tuple[Any, ...]) -> tuple[Any, ...]:
        try:
            return tuple(whole_snapshot(one, step._site) for one in snapshots if step._site is not None)
        except LedgerError:
            return ()

    writes = (
        write._replace(left=whole(write.left), replaced=whole(write.replaced)) for write in approach.recent_writes
    )
    return approach._replace(recent_writes=tuple(writes))
