"""The contents of a folder's files, end to end in one private file, so that thousands need only one fsync."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path

from rollback_ledger.connectors.workspace.frames import Place
from rollback_producers import disk
from rollback_schemas.errors import LedgerError


class LostCopy(LedgerError):
    """What the site kept for a step is missing or damaged."""


class Copies:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.places: dict[bytes, Place] = {}
        self.end = 0

    def add(self, places: dict[bytes, Place], lost_from: int | None) -> None:
        if lost_from is not None:
            self.places = {content: place for content, place in self.places.items() if sum(place) <= lost_from}
            self.end = lost_from
        self.places.update(places)
        self.end = max([self.end, *map(sum, places.values())])

    def cut_off_at(self) -> int | None:
        size = self.path.stat().st_size if self.path.exists() else 0
        return size if size < self.end else None

    def pieces(self, content: bytes) -> Iterator[bytes]:
        """Raises `LostCopy` at the end, unless they have that hash."""
        hashed = sha256()
        if content in self.places and self.path.exists():
            offset, length = self.places[content]
            with disk.open_regular(self.path) as descriptor:
                for piece in disk.chunks(descriptor, offset, offset + length):
                    hashed.update(piece)
                    yield piece
        if hashed.digest() != content:
            raise LostCopy(f"A stored copy is missing or damaged in {self.path.parent}.")

    def read(self, content: bytes) -> bytes:
        return b"".join(self.pieces(content))

    def is_intact(self, content: bytes) -> bool:
        try:
            for _ in self.pieces(content):
                pass
        except LostCopy:
            return False
        return True

    @contextmanager
    def adding(self) -> Iterator["Batch"]:
        """The batch is durable once the block ends. It counts only when its places are in the journal."""
        descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o600)
        batch = Batch(self, descriptor)
        try:
            yield batch
            with disk.writing_to(self.path):
                os.ftruncate(descriptor, batch.end)
                if batch.end > self.end:
                    os.fsync(descriptor)
        except BaseException:
            os.ftruncate(descriptor, self.end)
            raise
        finally:
            os.close(descriptor)


class Batch:
    def __init__(self, copies: Copies, descriptor: int) -> None:
        self.places: dict[bytes, Place] = {}
        self.end = copies.end
        self._copies = copies
        self._descriptor = descriptor

    def store(self, pieces: Iterable[bytes]) -> bytes:
        """Returns their hash. Content that is here already is written over by the next."""
        hashed, length = sha256(), 0
        with disk.writing_to(self._copies.path):
            for piece in pieces:
                hashed.update(piece)
                disk.write_at(self._descriptor, self.end + length, [piece])
                length += len(piece)
        content = hashed.digest()
        if content not in self._copies.places and content not in self.places:
            self.places[content] = self.end, length
            self.end += length
        return content
