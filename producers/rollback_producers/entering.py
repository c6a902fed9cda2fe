"""How a step waits for its resource. Who may have it is for the log's policy to say (rule 6)."""

from contextlib import ExitStack

from rollback_producers.action import Action
from rollback_producers.errors import ResourceBusy
from rollback_producers.session import Session
from rollback_producers.waiting import Waits
from rollback_schemas.limits import step_id
from rollback_schemas.resources import Admission, Approach, Blocker, Entrant

_SHORTEST_WAIT = 30.0
_SECONDS_FOR_A_RIVAL_TO_WITHDRAW = 2.0


class Entering:
    """Its patience is for each step that is in the way, so a queue that moves is never too long."""

    def __init__(self, session: Session, action: Action, entrant: Entrant, waits: Waits) -> None:
        self._session = session
        self._action = action
        self._entrant = entrant
        self._waits = waits
        self._gate = session.journal.resources
        self._clock = session.author.clock

    async def queue(self, held: ExitStack) -> None:
        """Return once this process's earlier steps have left the resource. `held` keeps the later ones out."""
        entrant, queues = self._entrant, self._session.queues
        place = queues.join(entrant.resource, step_id(entrant.run_id, entrant.number), entrant.enclosing)
        held.callback(queues.leave, place)
        while place.handover is not None and not place.handover.done():
            first = queues.first(place)
            await self._waits.for_peer(place.handover, self._patience(holder=True))
            if not place.handover.done() and queues.first(place) == first != place.step_id:
                raise self._held_by(first)

    async def approach(self) -> Approach:
        """Return once the resource is free."""
        approach = self._gate.approach(self._entrant)
        waited_for: Blocker | None = None
        give_up_at = 0.0
        while approach.blocker is not None:
            with self._session.journal.next_change(self._entrant.resource) as change:
                approach = self._gate.approach(self._entrant)
                if (blocker := approach.blocker) is None:
                    break
                now = self._clock.monotonic()
                if blocker != waited_for:
                    waited_for, give_up_at = blocker, now + self._patience(holder=blocker.holds)
                if now >= give_up_at:
                    raise self._busy(blocker)
                await self._waits.for_ledger(change, give_up_at - now)
        return approach

    async def is_admitted(self, approach: Approach) -> bool:
        """Ask once the intent has counted."""
        if (caught_up := self._session.journal.catch_up()) is not None:
            await self._waits.result(caught_up)
        admission = self._gate.admit(self._entrant, approach)
        give_up_at = self._clock.monotonic() + _SECONDS_FOR_A_RIVAL_TO_WITHDRAW
        while admission is Admission.WAIT and (seconds := give_up_at - self._clock.monotonic()) > 0:
            with self._session.journal.next_change(self._entrant.resource) as change:
                if (admission := self._gate.admit(self._entrant, approach)) is Admission.WAIT:
                    await self._waits.for_ledger(change, seconds)
        return admission is Admission.ACT

    def _patience(self, *, holder: bool) -> float:
        terms = self._action.terms
        return max(_SHORTEST_WAIT, 3 * terms.settle, terms.timeout if holder else 0.0)

    def _busy(self, blocker: Blocker) -> ResourceBusy:
        other = step_id(blocker.run_id, blocker.number)
        if blocker.holds:
            return self._held_by(other)
        return ResourceBusy(
            f"{self._action.name} was not run: step {other} on the same resource is still being rolled back. "
            f"Wait for run {blocker.run_id!r} with `ledger.wait`, then try again."
        )

    def _held_by(self, other: str) -> ResourceBusy:
        return ResourceBusy(
            f"{self._action.name} was not run: step {other} has had the same resource for "
            f"{self._patience(holder=True):g} s. To wait longer, raise the action's `timeout`."
        )
