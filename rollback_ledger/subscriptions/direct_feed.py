"""A feed that reads the log itself, on the thread that waits for it."""

from abc import abstractmethod

from rollback_ledger.subscriptions.feed import Feed


class DirectFeed(Feed):
    def fill(self, timeout: float) -> None:
        with self._io_lock:
            if self._ready or self.closed:
                return
            self._fetch()
        if not self._ready:
            self._closed.wait(timeout)

    def close(self) -> None:
        with self._io_lock:
            if not self.closed:
                self._closed.set()
                self._keep_only(set())
                self._disconnect()

    def _commit_acknowledged(self) -> None:
        for number, partition in self._partitions.items():
            if partition.resume_at > partition.committed and self._commit(number, partition.resume_at):
                partition.committed = partition.resume_at

    @abstractmethod
    def _fetch(self) -> None:
        """Offer the next few items, if any have arrived."""

    @abstractmethod
    def _commit(self, partition: int, resume_at: int) -> bool:
        """False if it has to be tried again later."""

    @abstractmethod
    def _disconnect(self) -> None: ...
