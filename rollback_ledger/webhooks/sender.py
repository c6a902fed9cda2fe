"""Delivers case changes. Each destination has its own subscription, which is what makes retries durable."""

import asyncio
import logging
import random
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from time import monotonic

from rollback_ledger.subscriptions import Delivery, Subscription
from rollback_ledger.webhooks.destination import Channel, Destination, Failed, Gone
from rollback_schemas.errors import LedgerError

logger = logging.getLogger("rollback_ledger")

_FIRST_RETRY_SECONDS = 1.0
_LONGEST_RETRY_SECONDS = 600.0
_SECONDS_AFTER_AN_ERROR = 5.0
_SECONDS_TO_FINISH = 2.0
"""At a stop, for a message that is under way. One that is cut off may arrive and still be sent again."""
_SECONDS_BETWEEN_LOOKS = 0.1
_MAX_WAITING_CASES = 100
"""With this many cases waiting for a retry, the endpoint is down, and newer changes stay in the log."""
_MAX_GATHERED_CHANGES = 5000
_ALL_CASES = ""


@contextmanager
def sending(url: str | None, endpoints: Sequence[Destination]) -> Iterator[None]:
    """Tell destinations about the ledger at `url`, in the background. What is unsent at the end goes out next time."""
    with ExitStack() as stack:
        couriers = [
            _Courier(each, stack.enter_context(Subscription(f"{each.SUBSCRIPTION_PREFIX}.{each.name}", url)))
            for each in endpoints
        ]
        # A thread and a loop for each, so that not even a hung name lookup is shared.
        for courier in couriers:
            stack.enter_context(_in_background(courier))
        try:
            yield
        finally:
            for courier in couriers:
                courier.stop_by = monotonic() + _SECONDS_TO_FINISH


@contextmanager
def _in_background(courier: "_Courier") -> Iterator[None]:
    loop = asyncio.new_event_loop()
    task = loop.create_task(courier.run())
    waiting = asyncio.wait([task])
    thread = threading.Thread(
        target=loop.run_until_complete, args=(waiting,), name="rollback-ledger-webhook", daemon=True
    )
    thread.start()
    try:
        yield
    finally:
        thread.join(max(0.0, (courier.stop_by or 0.0) - monotonic()))
        loop.call_soon_threadsafe(task.cancel)
        thread.join()
        loop.close()


@dataclass
class _Line:
    """Unsent changes that go in order: those of one case, which hold up no other, or all that a digest gathers."""

    deliveries: deque[Delivery] = field(default_factory=deque)
    began_at: float = field(default_factory=monotonic)
    gathered_at: float = 0.0
    retry_at: float = 0.0
    backoff: float = _FIRST_RETRY_SECONDS

    @property
    def due_at(self) -> float:
        return max(self.gathered_at, self.retry_at)


class _Courier:
    def __init__(self, destination: Destination, subscription: Subscription) -> None:
        self.stop_by: float | None = None
        self._destination = destination
        self._title = f"{destination.KIND} {destination.name}"
        self._gathering = destination.gathering
        self._channel = destination.channel()
        self._subscription = subscription
        self._lines: dict[str, _Line] = {}
        self._silent_until = 0.0

    async def run(self) -> None:
        async with self._channel as channel:
            while self.stop_by is None:
                try:
                    await self._turn(channel)
                except Gone:
                    logger.error("%s answered 410 Gone. It gets nothing more until a restart.", self._title)
                    return
                except Exception as error:
                    logger.error("%s is held up: %s", self._title, error, exc_info=not isinstance(error, LedgerError))
                    await asyncio.sleep(_SECONDS_AFTER_AN_ERROR)

    async def _turn(self, channel: Channel) -> None:
        wait = _SECONDS_BETWEEN_LOOKS
        if self._lines:
            key = min(self._lines, key=lambda key: self._lines[key].due_at)
            wait = min(wait, max(0.0, max(self._lines[key].due_at, self._silent_until) - monotonic()))
            if not wait:
                await self._send_next(channel, key)
        # Taken between any two attempts, so that a case whose requests always hang cannot starve the new ones.
        if self._is_full():
            await asyncio.sleep(wait)
        elif (delivery := await self._subscription.receive_async(wait)) is not None:
            await self._accept(delivery)

    def _is_full(self) -> bool:
        gathered = self._lines.get(_ALL_CASES)
        return len(gathered.deliveries) >= _MAX_GATHERED_CHANGES if gathered else len(self._lines) >= _MAX_WAITING_CASES

    async def _accept(self, delivery: Delivery) -> None:
        if not self._destination.wants(delivery):
            return await delivery.ack_async()
        line = self._lines.setdefault(_ALL_CASES if self._gathering else delivery.case.id, _Line())
        line.deliveries.append(delivery)
        if (gathering := self._gathering) is not None:
            line.gathered_at = min(monotonic() + gathering.quiet_seconds, line.began_at + gathering.longest_seconds)
        return None

    async def _send_next(self, channel: Channel, key: str) -> None:
        line = self._lines[key]
        deliveries = list(line.deliveries) if self._gathering else [line.deliveries[0]]
        try:
            await channel.send(deliveries)
        except Failed as failure:
            wait = min(max(line.backoff * random.uniform(0.8, 1.2), failure.retry_after), _LONGEST_RETRY_SECONDS)
            line.retry_at, line.backoff = monotonic() + wait, min(line.backoff * 2, _LONGEST_RETRY_SECONDS)
            if failure.holds_all:
                # It keeps its place, so that a restart has no later change to repeat.
                self._silent_until, line.retry_at = line.retry_at, 0.0
            what = f"case {deliveries[0].case.id!r}" if len(deliveries) == 1 else f"{len(deliveries):,} changes"
            logger.warning("%s did not take %s: %s. Trying again in %.0f s.", self._title, what, failure, wait)
            return
        for _ in deliveries:
            line.deliveries.popleft()
        line.backoff = _FIRST_RETRY_SECONDS
        if not line.deliveries:
            del self._lines[key]
        if self._gathering is not None:
            self._silent_until = monotonic() + self._gathering.seconds_between_messages
        await asyncio.to_thread(_acknowledge, deliveries)


def _acknowledge(deliveries: Sequence[Delivery]) -> None:
    """Newest first: the place moves only with the oldest, so a digest costs one write and not one for each case."""
    for delivery in reversed(deliveries):
        delivery.ack()
