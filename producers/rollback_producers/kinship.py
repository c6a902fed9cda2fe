"""How a run that begins is tied to its parent, or noted in the run around it (rule 13)."""

import logging
from typing import TYPE_CHECKING

from rollback_producers.errors import Refusal, RunLost
from rollback_producers.session import Session
from rollback_producers.waiting import Waits
from rollback_schemas.errors import InvalidInput, LedgerError, LimitExceeded
from rollback_schemas.events import ChildJoined, RunNested
from rollback_schemas.handles import NOT_GIVEN_OUT, TOO_DEEP, TOO_MANY, Handle, read_handle
from rollback_schemas.limits import MAX_NESTED_RUNS_NAMED
from rollback_schemas.questions import ObjectionToChild

if TYPE_CHECKING:
    from rollback_producers.run import Run

logger = logging.getLogger("rollback_ledger")


class Joining:
    """The child asks, starts, and then joins. So a bad handle leaves nothing, and a crash no child that is missing."""

    def __init__(self, session: Session, child_id: str, handle: Handle, around: "Run | None") -> None:
        self.handle = handle
        self._session = session
        self._child_id = child_id
        # In its parent's own block, it belongs where it begins, wherever the handle was taken.
        self._placed = around is not None and around.gave_out(handle)
        if around is not None and self._placed and handle.attempt in (0, *(one.number for one in around.parts.here())):
            self.handle = read_handle(around.handle)

    async def ask(self, waits: Waits) -> None:
        if self.handle.run_id == self._child_id:
            raise InvalidInput(f"Run {self._child_id!r} was not started: it cannot be its own child.")
        if objection := await self._session.log.ask(ObjectionToChild(str(self.handle)), waits):
            raise self._error(objection)

    async def join(self, waits: Waits) -> None:
        session = self._session
        joined = ChildJoined(handle=str(self.handle), child=self._child_id, app=session.app, placed=self._placed)
        receipt = await waits.result(session.log.append(session.author.event(self.handle.run_id, joined)))
        if receipt.refusal is not None:
            raise self._error(receipt.refusal)

    def _error(self, why: str) -> LedgerError:
        text = f"Run {self._child_id!r} was not started as a child of {self.handle.run_id!r}: {why}."
        if why == NOT_GIVEN_OUT:
            return Refusal(f"{text} Pass all of `run.handle`, and open the same ledger as the parent.")
        return LimitExceeded(text) if why in (TOO_DEEP, TOO_MANY) else RunLost(text)


async def note_nested(outer: "Run", inner_id: str, waits: Waits) -> None:
    """The inner run is independent, so it goes on even if this fails."""
    outer.nested_runs += 1
    if outer.nested_runs > MAX_NESTED_RUNS_NAMED:
        return
    try:
        await outer.ensure_recorded(waits)
        await outer.say(RunNested(owner=outer.owner, run_id=inner_id, attempt=outer.parts.attempt_here()), waits)
    except LedgerError as error:
        logger.warning("The report of run %r will not say that it does not cover %r. %s", outer.id, inner_id, error)
