"""kafka-python's consumer, mended and made cheap to leave idle. It uses that library's private API."""

import threading
from time import monotonic
from typing import Any

from kafka import KafkaConsumer, TopicPartition

FETCH_WAIT_MS = 400
"""Short, since a partition whose records are still being handed over is left out of a fetch until that ends."""

_IDLE_FETCH_WAIT_MS = 5_000
_SECONDS_UNTIL_IDLE = 2.0


class Consumer(KafkaConsumer):  # type: ignore[misc]
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._answered = threading.Event()
        self._watched: list[Any] = []
        self._leaders: dict[TopicPartition, int | None] = {}
        self._busy_at = monotonic()
        self._is_idle = False
        self._long_fetches_end_at = 0.0

    def poll(self, *arguments: Any, **options: Any) -> Any:
        # A join that new metadata set off, and that outlasted its poll, would be forgotten: no partitions, for good.
        if self._coordinator.rejoining:
            self._coordinator.request_rejoin()
        return super().poll(*arguments, **options)

    def poll_sparingly(self, timeout_ms: int) -> Any:
        """Like `poll`, which costs far more than this does while there is nothing to read.

        An idle consumer lets the brokers hold its fetches for long. They still answer as soon as a record comes.
        """
        if (leaders := self._current_leaders()) != self._leaders or self._is_joining():
            self._leaders = leaders
            self._become_busy()
            self._drop_long_fetches()
        elif self._is_idle and self._only_awaits_answers() and not self._answered.wait(timeout_ms / 1000):
            return {}
        if self._fetcher._completed_fetches:
            self._become_busy()
        elif monotonic() - self._busy_at > _SECONDS_UNTIL_IDLE:
            self._is_idle = True
            self._long_fetches_end_at = monotonic() + (timeout_ms + _IDLE_FETCH_WAIT_MS) / 1000
            self._hold_fetches_for(min(_IDLE_FETCH_WAIT_MS, self.config["request_timeout_ms"] // 2))
        if records := self.poll(timeout_ms=timeout_ms):
            self._become_busy()
        return records

    def _current_leaders(self) -> dict[TopicPartition, int | None]:
        return {partition: self._cluster.leader_for_partition(partition) for partition in self.assignment()}

    def _is_joining(self) -> bool:
        coordinator = self._coordinator
        return self.config["group_id"] is not None and (coordinator.rejoining or coordinator.need_rejoin())

    def _only_awaits_answers(self) -> bool:
        """Whether every leader holds a fetch. If so, the first answer sets `_answered`."""
        self._answered.clear()
        fetches = list(self._fetcher._fetch_futures)
        for fetch in fetches:
            if fetch not in self._watched:
                fetch.add_both(lambda _: self._answered.set())
        self._watched = fetches
        return (
            bool(fetches)
            and not any(fetch.is_done for fetch in fetches)
            and not self._fetcher._completed_fetches
            and self._fetcher._nodes_with_pending_fetch_requests.issuperset(self._leaders.values())
        )

    def _become_busy(self) -> None:
        self._busy_at, self._is_idle = monotonic(), False
        self._hold_fetches_for(FETCH_WAIT_MS)

    def _hold_fetches_for(self, milliseconds: int) -> None:
        self._fetcher.config["fetch_max_wait_ms"] = milliseconds

    def _drop_long_fetches(self) -> None:
        """A broker gets one fetch at a time, so a partition that is new to it would wait for the last to end."""
        if monotonic() < self._long_fetches_end_at:
            self._long_fetches_end_at = 0.0
            for node in list(self._fetcher._nodes_with_pending_fetch_requests):
                self._net.run(self._manager.close, node)
