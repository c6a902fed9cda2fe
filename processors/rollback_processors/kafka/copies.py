"""Local copies of the ledger topic, or of one partition: a store, and the offsets that it has reached."""

from contextlib import ExitStack, closing

from rollback_processors.kafka.topics import LedgerTopic
from rollback_processors.storage import Store
from rollback_processors.storage.copy_files import take_free_file
from rollback_processors.storage.copy_progress import CopyProgress
from rollback_processors.storage.database import Database
from rollback_producers.errors import LedgerUnavailable
from rollback_producers.kafka.cluster import Cluster
from rollback_producers.kafka.settings import PREFIX

_VERSION = 2
"""Raise this when a copy comes to hold other records of the topic. All copies must agree, so each is then read anew."""


class Copy:
    def __init__(self, cluster: Cluster, ledger: LedgerTopic, name: str) -> None:
        folder = cluster.settings.state_dir / f"{cluster.topics.events}-{ledger.id}-{len(ledger.ends)}-v{_VERSION}"
        with ExitStack() as held:
            try:
                path = take_free_file(folder, name, held)
            except OSError as error:
                raise LedgerUnavailable(
                    f"Cannot keep a copy of the ledger in {folder}: {error}. Set {PREFIX}STATE_DIR to a writable "
                    "folder. A damaged one can be deleted."
                ) from None
            self.database = held.enter_context(closing(Database(path, durable=False)))
            self._path, self._inode = path, path.stat().st_ino
            self.store = Store(self.database)
            self.progress = CopyProgress(self.database)
            self._held = held.pop_all()

    def is_deleted(self) -> bool:
        try:
            return self._path.stat().st_ino != self._inode
        except FileNotFoundError:
            return True

    def close(self) -> None:
        self._held.close()
