"""The object that a ticket system opens."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Iterator
from datetime import datetime
from hashlib import blake2b
from time import monotonic
from typing import Self

from rollback_ledger.reaching.locations import locate
from rollback_ledger.reaching.platforms import warn_if_unsupported
from rollback_ledger.subscriptions.feed import Feed
from rollback_producers.clock import Duration, to_seconds
from rollback_producers.errors import NoActiveRun, Refusal
from rollback_schemas.cases import Case
from rollback_schemas.errors import InvalidInput
from rollback_schemas.subscriptions import MAX_NAME_LENGTH, NAME_PATTERN, QueuedChange

_POLL_SECONDS = 0.1


class Delivery:
    """One change to a case. It comes again, the next time the subscription is opened, until it is acknowledged.

    Attributes:
        id: the same whenever this change is delivered, so it can serve as an idempotency key.
        change: opened, updated, claimed, released, commented, overdue or closed.
        case: the case as it stood just after the change.
        time: when the change happened.
    """

    def __init__(self, feed: Feed, item: QueuedChange) -> None:
        self._feed, self._item = feed, item
        self.change: str = item.update.change
        self.case: Case = item.update.case
        self.time: datetime = item.time
        identity = f"{self.case.id}\n{self.case.opened_at.timestamp():.6f}\n{self.case.revision}"
        self.id: str = blake2b(identity.encode(), digest_size=16).hexdigest()

    def ack(self) -> None:
        """Record that this change has been dealt with."""
        if self._feed.closed:
            raise NoActiveRun("The subscription is closed, so this will be delivered again. Acknowledge it before.")
        self._feed.acknowledge(self._item)

    async def ack_async(self) -> None:
        await asyncio.to_thread(self.ack)

    def __repr__(self) -> str:
        return f"<Delivery {self.change} {self.case.id!r} revision {self.case.revision}>"


class Subscription:
    """Every change to every case, at least once. Open it with `with` or `async with`, then iterate over it.

    Args:
        name: what the ledger remembers the place under. A new name starts at the beginning of the queue.
            Consumers that use one name share the changes between them.
        url, token, ca_file, allow_http: as for `Ledger`. The token needs the role viewer or operator.
    """

    def __init__(
        self,
        name: str,
        url: str | None = None,
        *,
        token: str | None = None,
        ca_file: str | os.PathLike[str] | None = None,
        allow_http: bool | None = None,
    ) -> None:
        self.name = check_plain_name(name, "a subscription", MAX_NAME_LENGTH)
        self._location = locate(url, token=token, ca_file=ca_file, allow_http=allow_http)
        self._open: Feed | None = None

    def __enter__(self) -> Self:
        if self._open is not None and not self._open.closed:
            raise Refusal("This Subscription is already open. Share it, or make another.")
        warn_if_unsupported()
        if self._location.path is not None:
            from rollback_ledger.subscriptions.sqlite_feed import SqliteFeed

            self._open = SqliteFeed(self._location.path, self.name)
        elif self._location.cluster is not None:
            from rollback_ledger.subscriptions.kafka_feed import KafkaFeed

            self._open = KafkaFeed(self._location.cluster, self.name)
        else:
            from rollback_ledger.subscriptions.http_feed import HttpFeed

            self._open = HttpFeed(self._location.open(), self.name)
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return await asyncio.to_thread(self.__enter__)

    async def __aexit__(self, *exception: object) -> None:
        await asyncio.to_thread(self.close)

    def __iter__(self) -> Iterator[Delivery]:
        while (delivery := self.receive()) is not None:
            yield delivery

    async def __aiter__(self) -> AsyncIterator[Delivery]:
        while (delivery := await self.receive_async()) is not None:
            yield delivery

    def receive(self, timeout: Duration | None = None) -> Delivery | None:
        """The next change, or `None` if `timeout` passes or the subscription is closed first."""
        feed = self._feed
        for seconds in _waits(feed, timeout):
            feed.fill(seconds)
            if (item := feed.take()) is not None:
                return Delivery(feed, item)
        return None

    async def receive_async(self, timeout: Duration | None = None) -> Delivery | None:
        """Like `receive`. Cancelling it skips no change."""
        feed = self._feed
        for seconds in _waits(feed, timeout):
            await asyncio.to_thread(feed.fill, seconds)
            if (item := feed.take()) is not None:
                return Delivery(feed, item)
        return None

    def close(self) -> None:
        """Safe from another thread, where it ends a `for` loop that is waiting."""
        if self._open is not None:
            self._open.close()

    @property
    def _feed(self) -> Feed:
        if self._open is None:
            raise NoActiveRun("The subscription is not open. Use it inside `with Subscription(name) as changes:`.")
        return self._open


def check_plain_name(name: object, what: str, length: int) -> str:
    """It becomes part of a file's name and of a consumer group's."""
    if not isinstance(name, str) or len(name) > length or not re.match(NAME_PATTERN, name):
        raise InvalidInput(
            f"{name!r} cannot name {what}. Use up to {length} ASCII letters, digits, dots, dashes and underscores, "
            "starting with a letter or digit."
        )
    return name


def _waits(feed: Feed, timeout: Duration | None) -> Iterator[float]:
    """Short waits that add up to `timeout`. There is always a first, so that a timeout of 0 still looks."""
    give_up_at = monotonic() + (float("inf") if timeout is None else to_seconds(timeout, "timeout", zero_allowed=True))
    while not feed.closed:
        left = max(0.0, give_up_at - monotonic())
        yield min(left, _POLL_SECONDS)
        if not left:
            return
