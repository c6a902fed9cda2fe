"""How a step waits for its resource. Who may have it is for the log's policy to say (rule 6)."""

from collections.abc import Callable
from functools import partial

from rollback_producers.action import Action
from rollback_producers.errors import ResourceBusy
from rollback_producers.session import Session
from rollback_producers.waiting import Waits
from rollback_schemas.limits import step_id
from rollback_schemas.questions import AdmissionFor, ApproachFor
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
        self._clock = session.author.clock

    async def queue(self, releases: list[Callable[[], object]]) -> None:
        """Return once this process's earlier steps have left the resource. Later ones wait for `releases`."""
        entrant, queues = self._entrant, self._session.queues
        place = queues.join(entrant.resource, step_id(entrant.run_id, entrant.number), entrant.enclosing)
        releases.append(partial(queues.leave, place))
        while place.handover is not None and not place.handover.done():
            first = queues.first(place)
            await self._waits.for_peer(place.handover, self._patience(holder=True))
            if not place.handover.done() and queues.first(place) == first != place.step_id:
                raise self._held_by(first)

    async def approach(self) -> Approach:
        """Return once the resource is free."""
        waited_for: Blocker | None = None
        give_up_at = seconds = 0.0
        while True:
            approach = await self._session.log.ask(ApproachFor(self._entrant, seconds=seconds), self._waits)
            if (blocker := approach.blocker) is None:
                return approach
            now = self._clock.monotonic()
            if blocker != waited_for:
                waited_for, give_up_at = blocker, now + self._patience(holder=blocker.holds)
            if (seconds := give_up_at - now) <= 0:
                raise self._busy(blocker)

    async def is_admitted(self, approach: Approach) -> bool:
        """Ask once the intent has counted."""

        async def ask(seconds: float) -> Admission:
            question = AdmissionFor(self._entrant, approach.turn, approach.history, seconds=seconds)
            return await self._session.log.ask(question, self._waits)

        admission = await ask(0)
        give_up_at = self._clock.monotonic() + _SECONDS_FOR_A_RIVAL_TO_WITHDRAW
        while admission is Admission.WAIT and (seconds := give_up_at - self._clock.monotonic()) > 0:
            admission = await ask(seconds)
        return admission is Admission.ACT

    def _patience(self, *, holder: bool) -> float:
        terms = self._action.terms
        return max(_SHORTEST_WAIT, 3 * terms.settle, terms.timeout if holder else 0.0)

    def _busy(self, blocker: Blocker) -> ResourceBusy:
        if not blocker.run_id:
            return ResourceBusy(f"{self._action.name} was not run: another app is using the same resource.")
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
