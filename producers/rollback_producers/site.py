"""Where a step's files live: a private folder with a random id, since host names repeat and change."""

import errno
import fcntl
import os
import threading
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from hashlib import blake2b
from pathlib import Path

from rollback_producers.errors import LedgerUnavailable
from rollback_producers.forks import cached_property, in_each_process

NO_ROOM: dict[int | None, str] = {
    errno.ENOSPC: "is full",
    errno.EDQUOT: "is full for this user",
    errno.EFBIG: "is full for a file of this size",
}

_LOCK_POLL_SECONDS = 0.02


class _ProcessLocks:
    """POSIX locks belong to the process, and closing any descriptor of their file drops them all.

    So each lock file is opened once and kept, and threads exclude each other here.
    """

    def __init__(self) -> None:
        self.descriptors: dict[tuple[int, int], int] = {}
        in_each_process(self, _ProcessLocks._hold_nothing)

    def _hold_nothing(self) -> None:
        self.mutex = threading.Lock()
        self.held: set[tuple[int, int]] = set()


_LOCKS = _ProcessLocks()


class Site:
    """Nothing is created until a file-state step needs it."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory.absolute()

    @cached_property
    def id(self) -> str:
        path = self.directory / "id"
        with self._errors():
            if not path.exists():
                self._create(path)
            site_id = path.read_text().strip()
        if not site_id:
            raise LedgerUnavailable(f"The site's id file {path} is empty. Restore it from a backup.")
        return site_id

    async def lock_step(self, step_id: str, sleep: Callable[[float], Awaitable[None]]) -> Callable[[], None]:
        """Take the lock that a file action and its undo both hold. Returns what releases it."""
        lock = self._lock_named(step_id)
        while not self._try_lock(lock):
            await sleep(_LOCK_POLL_SECONDS)
        return partial(_unlock, lock)

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        """Like a step's lock, it ends with its process, however that ends."""
        lock = self._lock_named(name)
        while not self._try_lock(lock):
            time.sleep(_LOCK_POLL_SECONDS)
        try:
            yield
        finally:
            _unlock(lock)

    def _lock_named(self, name: str) -> tuple[int, int]:
        """A descriptor, and the byte of its file that stands for the name."""
        return self._lock_file, int.from_bytes(blake2b(name.encode(), digest_size=7).digest())

    def _try_lock(self, lock: tuple[int, int]) -> bool:
        with _LOCKS.mutex:
            if lock in _LOCKS.held:
                return False
            try:
                fcntl.lockf(lock[0], fcntl.LOCK_EX | fcntl.LOCK_NB, 1, lock[1])
            except OSError as error:
                if error.errno in (errno.EACCES, errno.EAGAIN):
                    return False
                raise LedgerUnavailable(f"Cannot lock a step in {self.directory}: {error.strerror}.") from None
            _LOCKS.held.add(lock)
            return True

    @cached_property
    def _lock_file(self) -> int:
        path = self.directory / "steps.lock"
        with _LOCKS.mutex, self._errors():
            self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(FileNotFoundError, KeyError):
                status = path.stat()
                return _LOCKS.descriptors[status.st_dev, status.st_ino]
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
            status = os.fstat(descriptor)
            _LOCKS.descriptors[status.st_dev, status.st_ino] = descriptor
            return descriptor

    def _create(self, path: Path) -> None:
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        site_id = uuid.uuid4().hex
        draft = path.with_name(f"id.{site_id}")
        try:
            with draft.open("w") as file:
                file.write(f"{site_id}\n")
                file.flush()
                os.fsync(file.fileno())
            # Unlike a rename, a link fails if another process got there first.
            with suppress(FileExistsError):
                os.link(draft, path)
        finally:
            draft.unlink(missing_ok=True)
        sync_directory(self.directory)
        sync_directory(self.directory.parent)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if full := NO_ROOM.get(error.errno):
                raise LedgerUnavailable(f"The site's folder {self.directory} {full}: {error.strerror}.") from None
            raise LedgerUnavailable(
                f"Cannot use the site folder {self.directory}: {error.strerror}. "
                "Make it writable, or set ROLLBACK_LEDGER_SITE to a folder that is."
            ) from None


def _unlock(lock: tuple[int, int]) -> None:
    with _LOCKS.mutex:
        fcntl.lockf(lock[0], fcntl.LOCK_UN, 1, lock[1])
        _LOCKS.held.discard(lock)


def sync_directory(directory: Path) -> None:
    """Make a folder's entries durable."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
