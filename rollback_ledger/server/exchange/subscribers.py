"""Answers subscribers. Only their long polls are in this server's memory."""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress
from hashlib import blake2b
from time import monotonic
from typing import TypeVar

from rollback_processors.case_queues.queue import CaseQueue
from rollback_producers.waiting import Waits
from rollback_schemas.errors import LedgerError
from rollback_schemas.subscriptions import Holding, HoldSubscription, NextChanges, Page, Place, ReleaseSubscription

T = TypeVar("T")
Apps = frozenset[str] | None

_SECONDS_BETWEEN_LOOKS = 0.2
_SECONDS_BETWEEN_BIDS = 1.0


class Subscribers:
    """Use it on the event loop only."""

    def __init__(self, queue: CaseQueue, waits: Waits) -> None:
        self._queue = queue
        self._waits = waits
        self._waiting: dict[asyncio.Event, Place] = {}
        self._lookout: asyncio.Task[None] | None = None

    async def next_changes(self, question: NextChanges, apps: Apps) -> Page | None:
        if question.scope != _scope(apps):
            return None
        give_up_at = monotonic() + question.seconds
        place = question.read_from
        while True:
            page = await self._call(self._queue.page_from, place, apps)
            if page.changes or monotonic() >= give_up_at:
                return page
            if page.read_to == place and not await self._grows_past(place, give_up_at - monotonic()):
                return page
            place = page.read_to

    async def hold(self, question: HoldSubscription, apps: Apps) -> Holding | None:
        give_up_at = monotonic() + question.seconds
        moves = question.moves if question.scope == _scope(apps) else {}
        bid = (question.name + _scope(apps), question.consumer, question.lease, moves)
        while (place := await self._call(self._queue.hold, *bid)) is None and (left := give_up_at - monotonic()) > 0:
            await asyncio.sleep(min(left, _SECONDS_BETWEEN_BIDS))
        return None if place is None else Holding(place, _scope(apps))

    async def release(self, question: ReleaseSubscription, apps: Apps) -> None:
        await self._call(self._queue.release, question.name + _scope(apps), question.consumer)

    async def _grows_past(self, place: Place, seconds: float) -> bool:
        grown = asyncio.Event()
        self._waiting[grown] = place
        if self._lookout is None or self._lookout.done():
            self._lookout = asyncio.create_task(self._look_out())
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(grown.wait(), seconds)
            return grown.is_set()
        finally:
            del self._waiting[grown]

    async def _look_out(self) -> None:
        """One look at the queue's end serves all who wait."""
        while self._waiting:
            try:
                end = await self._call(self._queue.end)
            except LedgerError:
                end = None  # Each then reads for itself, and reports the fault.
            for grown, place in self._waiting.items():
                if end is None or any(offset > place.get(number, 0) for number, offset in end.items()):
                    grown.set()
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)

    async def _call(self, method: Callable[..., T], *arguments: object) -> T:
        result: T = await self._waits.call(lambda _: method(*arguments), None, None)
        return result


def _scope(apps: Apps) -> str:
    """Added to a name, so that each set of apps has its own, whichever token is for it. No chosen name has an @."""
    return "" if apps is None else f"@{blake2b(json.dumps(sorted(apps)).encode(), digest_size=16).hexdigest()}"
