"""What a subscription needs from a log, and the rule for acknowledgements that both logs share."""

import threading
from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from rollback_schemas.cases import CaseUpdate


class Item(NamedTuple):
    partition: int
    offset: int
    time: datetime
    update: CaseUpdate


@dataclass
class _Partition:
    end: int = 0
    committed: int = 0
    unacknowledged: dict[int, None] = field(default_factory=dict)
    """Offsets, in order."""

    @property
    def resume_at(self) -> int:
        """Never past an item that nobody has acknowledged, whatever came after it."""
        return next(iter(self.unacknowledged), self.end)


class Feed(ABC):
    def __init__(self) -> None:
        self._io_lock = threading.Lock()
        self._state_lock = threading.Lock()
        """Never held during I/O, so an event loop may take it."""
        self._ready: deque[Item] = deque()
        self._partitions: dict[int, _Partition] = {}
        self._closed = threading.Event()

    @property
    def closed(self) -> bool:
        return self._closed.is_set()

    def fill(self, timeout: float) -> None:
        """Wait for up to `timeout` until there is something to take."""
        with self._io_lock:
            if self._ready or self.closed:
                return
            self._fetch()
        if not self._ready:
            self._closed.wait(timeout)

    def take(self) -> Item | None:
        with self._state_lock:
            return self._ready.popleft() if self._ready else None

    def acknowledge(self, item: Item) -> None:
        """Does nothing once the item's partition has gone to another consumer, which will get the item again."""
        with self._io_lock:
            if (partition := self._partitions.get(item.partition)) is not None:
                partition.unacknowledged.pop(item.offset, None)
                self._commit_acknowledged()

    def close(self) -> None:
        with self._io_lock:
            if not self.closed:
                self._closed.set()
                self._keep_only(set())
                self._disconnect()

    def _offer(self, item: Item) -> None:
        with self._state_lock:
            partition = self._partitions.setdefault(item.partition, _Partition(committed=item.offset))
            partition.unacknowledged[item.offset] = None
            partition.end = item.offset + 1
            self._ready.append(item)

    def _commit_acknowledged(self) -> None:
        for number, partition in self._partitions.items():
            if partition.resume_at > partition.committed and self._commit(number, partition.resume_at):
                partition.committed = partition.resume_at

    def _keep_only(self, numbers: set[int]) -> None:
        with self._state_lock:
            self._partitions = {number: kept for number, kept in self._partitions.items() if number in numbers}
            self._ready = deque(item for item in self._ready if item.partition in self._partitions)

    @abstractmethod
    def _fetch(self) -> None:
        """Offer the next few items, if any have arrived."""

    @abstractmethod
    def _commit(self, partition: int, resume_at: int) -> bool:
        """False if it has to be tried again later."""

    @abstractmethod
    def _disconnect(self) -> None: ...
