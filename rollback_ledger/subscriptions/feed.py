"""What a subscription needs from a log, and the rule for acknowledgements that every transport shares."""

import threading
from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass, field

from rollback_schemas.subscriptions import QueuedChange


@dataclass
class Partition:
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
        self._state_lock = threading.Condition()
        """Never held during I/O, so an event loop may take it."""
        self._ready: deque[QueuedChange] = deque()
        self._partitions: dict[int, Partition] = {}
        self._closed = threading.Event()

    @property
    def closed(self) -> bool:
        return self._closed.is_set()

    @abstractmethod
    def fill(self, timeout: float) -> None:
        """Wait for up to `timeout` until there is something to take."""

    def take(self) -> QueuedChange | None:
        with self._state_lock:
            return self._ready.popleft() if self._ready else None

    def acknowledge(self, item: QueuedChange) -> None:
        """Does nothing once the item's partition has gone to another consumer, which will get the item again."""
        with self._io_lock:
            if (partition := self._partitions.get(item.partition)) is not None:
                partition.unacknowledged.pop(item.offset, None)
                self._commit_acknowledged()

    @abstractmethod
    def close(self) -> None: ...

    def _offer(self, item: QueuedChange) -> None:
        with self._state_lock:
            partition = self._partitions.setdefault(item.partition, Partition(committed=item.offset))
            partition.unacknowledged[item.offset] = None
            partition.end = item.offset + 1
            self._ready.append(item)

    def _keep_only(self, numbers: set[int]) -> None:
        with self._state_lock:
            self._partitions = {number: kept for number, kept in self._partitions.items() if number in numbers}
            self._ready = deque(item for item in self._ready if item.partition in self._partitions)

    @abstractmethod
    def _commit_acknowledged(self) -> None: ...
