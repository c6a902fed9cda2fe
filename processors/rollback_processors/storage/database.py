"""A ledger file: its format, its connections and its errors."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from weakref import WeakSet

from rollback_processors.storage import event_rows
from rollback_producers.errors import LedgerUnavailable

APPLICATION_ID = 0x524C4447
"""Marks the file as a ledger. It spells RLDG."""
FORMAT_VERSION = 2

_BUSY_SECONDS = 30.0
_REMEDIES = {
    sqlite3.SQLITE_FULL: "The disk is full. Free some space; nothing that was recorded is lost.",
    sqlite3.SQLITE_IOERR: "The disk reported an error, and may be full. Check it and free some space.",
    sqlite3.SQLITE_READONLY: "The file or its folder is read-only. Make both writable, or use another URL.",
    sqlite3.SQLITE_CANTOPEN: "Check that the path is a file, and that it and its folder are writable.",
    sqlite3.SQLITE_NOTADB: "It is not a ledger, and was left as it is. Use another path.",
    sqlite3.SQLITE_CORRUPT: "The file is damaged. Restore it from a backup.",
    sqlite3.SQLITE_BUSY: f"Another process has held it locked for {_BUSY_SECONDS:g} s. Look for one that is stopped.",
}


class _Slot:
    """A connection that is opened on demand, and used by one thread at a time."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.connection: sqlite3.Connection | None = None
        self.generation = 0

    def close(self) -> None:
        if self.connection is not None:
            self.connection.close()
            self.connection = None


class Database:
    """One writing connection and a few reading ones. With no path it lives in memory, on one connection."""

    def __init__(self, path: Path | None, *, create: bool = True, durable: bool = True) -> None:
        """`durable=False` is for a copy of another log: a power cut can lose its latest commits, but not corrupt it."""
        self.path = path and path.absolute()
        self._durable = durable
        self._closed = False
        self._companion: Database | None = None
        self._writer = _Slot()
        self._readers = [self._writer] if path is None else [_Slot() for _ in range(8)]
        with _OPEN_LOCK:
            _OPEN.add(self)
        try:
            self._prepare(create)
        except BaseException:
            self.close()
            raise

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """A transaction that holds the file's write lock from its start."""
        with self._writer.lock:
            try:
                connection = self._connect(self._writer)
                connection.execute("BEGIN IMMEDIATE")
                try:
                    yield connection
                    connection.execute("COMMIT")
                except BaseException:
                    with suppress(sqlite3.Error):
                        connection.execute("ROLLBACK")
                    raise
            except sqlite3.Error as error:
                raise self._explain("write to", error) from error

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        slot = self._take_a_reader()
        try:
            yield self._connect(slot)
        except sqlite3.Error as error:
            raise self._explain("read", error) from error
        finally:
            slot.lock.release()

    def data_version(self) -> tuple[int, int]:
        """Changes whenever a connection other than our writing one has committed."""
        with self._writer.lock:
            try:
                version = self._connect(self._writer).execute("PRAGMA data_version").fetchone()[0]
            except sqlite3.Error as error:
                raise self._explain("read", error) from error
            return self._writer.generation, version

    def close_with(self, companion: "Database") -> None:
        self._companion = companion

    def close(self) -> None:
        self._closed = True
        if self._companion is not None:
            self._companion.close()
        for slot in self._slots():
            with slot.lock:
                slot.close()

    def _take_a_reader(self) -> _Slot:
        for slot in self._readers:
            if slot.lock.acquire(False):
                return slot
        slot = self._readers[threading.get_native_id() % len(self._readers)]
        slot.lock.acquire()
        return slot

    def _slots(self) -> list[_Slot]:
        return [self._writer] if self.path is None else [self._writer, *self._readers]

    def _connect(self, slot: _Slot) -> sqlite3.Connection:
        if slot.connection is None:
            if self._closed:
                raise LedgerUnavailable(f"The ledger {self.path} is closed. Use it inside its `with` block.")
            target = ":memory:" if self.path is None else f"{self.path.as_uri()}?mode=rw"
            connection = sqlite3.connect(
                target, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
            )
            connection.execute(f"PRAGMA synchronous = {'FULL' if self._durable else 'NORMAL'}")
            connection.execute("PRAGMA fullfsync = ON")  # On macOS a plain fsync stops at the drive's cache.
            slot.connection = connection
            slot.generation += 1
        return slot.connection

    def _prepare(self, create: bool) -> None:
        if self.path is not None and not self.path.exists():
            if not create:
                raise LedgerUnavailable(f"There is no ledger at {self.path}. Check --url or ROLLBACK_LEDGER_URL.")
            self._create_file(self.path)
        with self.reading() as connection:
            if self._format(connection) == FORMAT_VERSION:
                return
            self._switch_to_wal(connection)
        with self.writing() as connection:
            for statements in event_rows.MIGRATIONS[self._format(connection) :]:
                for statement in statements:
                    connection.execute(statement)
            connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    def _format(self, connection: sqlite3.Connection) -> int:
        """0 for an empty database. Anything that is neither that nor a ledger we can read is refused."""
        application, version, objects = connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if (application, version, objects) == (0, 0, 0):
            return 0
        if application != APPLICATION_ID:
            raise LedgerUnavailable(
                f"{self.path} is a database, but not a ledger, and was left as it is. Use another path."
            )
        if version > FORMAT_VERSION:
            raise LedgerUnavailable(
                f"{self.path} has ledger format {version}, which is newer than this version's {FORMAT_VERSION}. "
                "It was left as it is. Upgrade rollback-ledger."
            )
        return int(version)

    @staticmethod
    def _switch_to_wal(connection: sqlite3.Connection) -> None:
        # This pragma ignores the busy timeout, and several processes may be creating the file at once.
        give_up_at = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                connection.execute("PRAGMA journal_mode = WAL").fetchall()
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > give_up_at:
                    raise
                time.sleep(0.01)

    @staticmethod
    def _create_file(path: Path) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.parent.name == _OWN_FOLDER:
                # It lies in the user's project, and has copies of files such as `.env`.
                with suppress(FileExistsError), path.with_name(".gitignore").open("x") as ignored:
                    ignored.write("*\n")
            # Private, since it holds arguments and results. Closing a descriptor drops this process's locks on the
            # file, so none may be opened on one that another thread has created and is using.
            with _OPEN_LOCK, suppress(FileExistsError):
                os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        except OSError as error:
            raise LedgerUnavailable(
                f"Cannot create the ledger {path}: {error.strerror}. Use a writable folder that has free space."
            ) from None

    def _explain(self, verb: str, error: sqlite3.Error) -> LedgerUnavailable:
        remedy = _REMEDIES.get(
            getattr(error, "sqlite_errorcode", 0) & 0xFF, "If this persists, run `rollback-ledger rebuild`."
        )
        return LedgerUnavailable(f"Cannot {verb} the ledger {self.path}: {error}. {remedy}")


# SQLite's record of the file locks that it holds would be wrong in a forked child, even for new connections, and
# that can lose commits. So no connection is open during a fork; each is opened again when next used.
_OPEN: WeakSet[Database] = WeakSet()
_OWN_FOLDER = ".rollback-ledger"
_OPEN_LOCK = threading.Lock()
_HELD_FOR_FORK: list[_Slot] = []


def _before_fork() -> None:
    _OPEN_LOCK.acquire()
    _HELD_FOR_FORK.extend(slot for database in _OPEN if database.path is not None for slot in database._slots())
    for slot in _HELD_FOR_FORK:
        slot.lock.acquire()
        slot.close()


def _after_fork() -> None:
    while _HELD_FOR_FORK:
        _HELD_FOR_FORK.pop().lock.release()
    _OPEN_LOCK.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
