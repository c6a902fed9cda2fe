"""All that a site knows of one folder: an append-only file of frames, and what they add up to.

Each look adds only what differs from the one before. Every process keeps the sum in memory, and reads on from where
it stopped. The file is a header line, and then frames, each after its length and CRC-32.
"""

import os
import struct
import uuid
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from msgspec import msgpack

from rollback_ledger.connectors.workspace.copies import Copies, LostCopy
from rollback_ledger.connectors.workspace.entries import UNREADABLE, Entry, as_bytes, needs_copy
from rollback_ledger.connectors.workspace.frames import (
    FORMAT,
    Began,
    Change,
    Frame,
    Looked,
    Recorded,
    Restoring,
    Rules,
    Undone,
)
from rollback_ledger.connectors.workspace.tree import Look, Tree, View
from rollback_ledger.connectors.workspace.watching import Watcher
from rollback_producers import disk
from rollback_producers.site import Site
from rollback_schemas.errors import LedgerError

_MAGIC = b"rollback-ledger-folder"
_PREFIX = struct.Struct("<QI")
_DECODER: msgpack.Decoder[Frame] = msgpack.Decoder(Frame)
_FOLDERS_IN_MEMORY = 16


@dataclass
class StepRecord:
    began: Began
    recorded: Recorded | None = None
    restoring: Restoring | None = None
    undone: set[bytes] = field(default_factory=set)

    @property
    def pending(self) -> list[Change]:
        changes = () if self.recorded is None else self.recorded.changes
        return [change for change in changes if change.path not in self.undone]


class Journal:
    """Use it only within `opened`."""

    def __init__(self, site: Site, directory: Path) -> None:
        self.site = site
        self.directory = directory
        self.path = directory / "journal"
        self._start_over("")

    def _start_over(self, generation: str) -> None:
        self.generation = generation
        self.copies = Copies(self.directory / f"copies-{generation}")
        self.tree = Tree()
        self.watcher: Watcher | None = None
        self.watched_root: tuple[int, int] | None = None
        self.rules: Rules | None = None
        self.looks: dict[str, dict[bytes, Entry | None]] = {}
        """What each look replaced, oldest first."""
        self.steps: dict[str, StepRecord] = {}
        """By idempotency key, in the order in which they began."""
        self.last_writer: dict[bytes, str] = {}
        """The step that last changed or restored each path."""
        self.uncopied: set[bytes] = set()
        self.kept_files = self.kept_bytes = 0
        self._offset = 0

    def append(self, frame: Frame) -> None:
        data = _framed(frame)
        with disk.open_regular(self.path, os.O_WRONLY) as descriptor, disk.writing_to(self.path):
            os.ftruncate(descriptor, self._offset)  # A crash may have left half a frame.
            disk.write_at(descriptor, self._offset, [data])
            os.fsync(descriptor)
        self._offset += len(data)
        self.apply(frame)

    def ensure_exists(self) -> None:
        if not self.generation:
            disk.make_private_folder(self.directory)
            self.rewrite(new_id(), ())

    def rewrite(self, generation: str, frames: Iterable[Frame]) -> None:
        draft = self.path.with_suffix(".draft")
        with disk.private_draft(draft) as descriptor:
            header = b"%s %d %s\n" % (_MAGIC, FORMAT, generation.encode())
            disk.write_at(descriptor, 0, [header, *map(_framed, frames)])
        os.close(os.open(self.directory / f"copies-{generation}", os.O_WRONLY | os.O_CREAT, 0o600))
        disk.rename(draft, self.path)
        self.catch_up()

    def view(self, look: Look) -> View:
        if look.id not in self.looks:
            raise LostCopy(f"The folder's snapshot was pruned, or lost from {self.directory}.")
        earlier: dict[bytes, Entry | None] = {}
        for look_id, replaced in reversed(self.looks.items()):
            if look_id == look.id:
                break
            earlier.update(replaced)
        for other, paths in look.borrowed:
            lender = self.view(other)
            earlier.update({path: lender.get(path) for path in map(as_bytes, paths)})
        return View(self.tree, earlier)

    def catch_up(self) -> None:
        try:
            file = self.path.open("rb")
        except FileNotFoundError:
            self._start_over("")
            return
        with file:
            generation = self._generation_in(file.readline(100))
            if generation != self.generation or disk.size_of(file.fileno()) < self._offset:
                self._start_over(generation)
            if not generation:
                return
            self._offset = file.seek(max(self._offset, file.tell()))
            rest = memoryview(file.read())
        while len(rest) >= _PREFIX.size:
            length, checksum = _PREFIX.unpack_from(rest)
            data, rest = rest[_PREFIX.size :][:length], rest[_PREFIX.size :][length:]
            if not 0 < length == len(data) or zlib.crc32(data) != checksum:
                return  # The steps beyond are unknown, and so become cases.
            self.apply(_DECODER.decode(data))
            self._offset += _PREFIX.size + length

    def apply(self, frame: Frame) -> None:
        match frame:
            case Looked():
                self._apply_look(frame)
            case Began():
                self.steps[frame.key] = StepRecord(frame)
            case Recorded():
                self.steps[frame.key].recorded = frame
                self.last_writer.update((change.path, frame.key) for change in frame.changes)
            case Restoring():
                self.steps[frame.key].restoring = frame
            case Undone():
                self.steps[frame.key].undone.update(frame.paths)
                self.steps[frame.key].restoring = None
                self.last_writer.update(dict.fromkeys(frame.paths, frame.key))

    def _apply_look(self, look: Looked) -> None:
        self.rules = look.rules
        self.copies.add(look.copies, look.lost_from)
        replaced = self.looks[look.id] = {}
        for path, entry in look.entries.items():
            old = replaced[path] = self.tree.put(path, entry)
            if old is not None and needs_copy(old):
                self.kept_files, self.kept_bytes = self.kept_files - 1, self.kept_bytes - old.size
            if entry is not None and needs_copy(entry):
                self.kept_files, self.kept_bytes = self.kept_files + 1, self.kept_bytes + entry.size
        to_check = [*self.uncopied, *look.entries] if look.lost_from is None else self.tree.entries
        self.uncopied = set(filter(self._lacks_copy, to_check))
        if len(self.looks) == 1:
            replaced.clear()  # No view reaches behind the first.

    def _lacks_copy(self, path: bytes) -> bool:
        entry = self.tree.entries.get(path)
        if entry is None:
            return False
        return entry.unseen == UNREADABLE or (needs_copy(entry) and entry.content not in self.copies.places)

    def _generation_in(self, header: bytes) -> str:
        words = header.split()
        if len(words) < 3 or words[0] != _MAGIC or not words[1].isdigit() or not words[2].isalnum():
            return ""
        if int(words[1]) > FORMAT:
            raise LedgerError(f"{self.path} was written by a newer Rollback Ledger. Upgrade this one.")
        return words[2].decode()


def journals_of(site: Site) -> Path:
    return site.directory / "snapshots" / "folders"


def directory_for(site: Site, root: Path) -> Path:
    return journals_of(site) / disk.name_for(str(root))


@contextmanager
def opened(site: Site, directory: Path) -> Iterator[Journal]:
    """Up to date, and locked against other threads and processes."""
    with site.lock(f"journal\n{directory.name}"):
        journal = _in_memory(site.directory, directory, os.getpid())
        try:
            journal.catch_up()
            yield journal
        except (KeyboardInterrupt, SystemExit):
            _in_memory.cache_clear()  # A frame may be half applied.
            raise


def new_id() -> str:
    return uuid.uuid4().hex[:16]


@lru_cache(maxsize=_FOLDERS_IN_MEMORY)
def _in_memory(site_directory: Path, directory: Path, pid: int) -> Journal:
    """A forked child gets its own, since it must not take the events of its parent's watcher."""
    return Journal(Site(site_directory), directory)


def _framed(frame: Frame) -> bytes:
    data = msgpack.encode(frame)
    return _PREFIX.pack(len(data), zlib.crc32(data)) + data
