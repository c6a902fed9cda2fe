"""Reading in pieces and writing durably."""

import ctypes
import errno
import os
import stat
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path

from rollback_producers.site import NO_ROOM, Site, sync_directory
from rollback_producers.step import Step
from rollback_schemas.errors import InvalidInput

CHUNK_BYTES = 1024 * 1024
NO_LINK = (errno.EXDEV, errno.EPERM, errno.ENOTSUP, errno.EMLINK)
"""Why a hard link may be refused where a copy would not be."""


def site_of(step: Step) -> Site:
    if step._site is None:
        raise InvalidInput(f"Step {step.id} has no site. File actions work only within a ledger's run.")
    return step._site


def name_for(text: str) -> str:
    """A file name that stands for any text."""
    return sha256(os.fsencode(text)).hexdigest()[:32]


@contextmanager
def open_regular(path: Path | bytes, flags: int = os.O_RDONLY) -> Iterator[int]:
    """Never follows a link, and never waits on a pipe."""
    descriptor = os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666)
    try:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise OSError("it is not a regular file")
        yield descriptor
    finally:
        os.close(descriptor)


def size_of(descriptor: int) -> int:
    return os.fstat(descriptor).st_size


def chunks(descriptor: int, start: int = 0, end: int | None = None) -> Iterator[bytes]:
    while chunk := os.pread(descriptor, CHUNK_BYTES if end is None else min(CHUNK_BYTES, end - start), start):
        yield chunk
        start += len(chunk)


def chunks_of(path: Path) -> Iterator[bytes]:
    with open_regular(path) as descriptor:
        yield from chunks(descriptor)


def digest(pieces: Iterable[bytes]) -> str:
    hashed = sha256()
    for piece in pieces:
        hashed.update(piece)
    return hashed.hexdigest()


def require_digest(pieces: Iterable[bytes], expected: str) -> None:
    if digest(pieces) != expected:
        raise OSError(f"the content for it has changed, and no longer has the SHA-256 {expected}")


def checksum(pieces: Iterable[bytes], so_far: int = 0) -> int:
    """CRC-32, because it can be stored and carried on when a file has grown."""
    for piece in pieces:
        so_far = zlib.crc32(piece, so_far)
    return so_far


def write_at(descriptor: int, offset: int, pieces: Iterable[bytes]) -> None:
    for piece in pieces:
        left = memoryview(piece)
        while left:
            written = os.pwrite(descriptor, left, offset)
            offset, left = offset + written, left[written:]


def copying(pieces: Iterable[bytes], descriptor: int) -> Iterator[bytes]:
    """Pass the pieces on, and write them from the start of a file as they go by."""
    offset = 0
    for piece in pieces:
        write_at(descriptor, offset, [piece])
        offset += len(piece)
        yield piece


def is_mix(found: bytes, old: bytes, new: bytes) -> bool:
    """Whether a write of `new` over `old` that was cut short can have left this. They are equally long."""
    return found in (old, new) or (
        len(found) == len(old) and all(byte in pair for byte, *pair in zip(found, old, new, strict=True))
    )


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """An error from a descriptor names no file, and so would not tell which disk is full."""
    try:
        yield
    except OSError as error:
        if error.errno in NO_ROOM and error.filename is None:
            error.filename = str(path)
        raise


@contextmanager
def private_draft(path: Path) -> Iterator[int]:
    """A new file that only its user can read. It is durable once the block ends, and gone if the block fails."""
    path.unlink(missing_ok=True)
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        with writing_to(path):
            yield descriptor
            os.fsync(descriptor)
    except BaseException:
        path.unlink(missing_ok=True)
        raise
    finally:
        os.close(descriptor)


def rename(source: Path, destination: Path) -> None:
    source.replace(destination)
    for folder in {source.parent, destination.parent}:
        with writing_to(folder):
            sync_directory(folder)


def unlink(path: Path) -> None:
    path.unlink()
    sync_directory(path.parent)


def sync_file_system(path: Path) -> None:
    """Make all that was written to this path's file system durable, which is quicker than an fsync for each file."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        libc = ctypes.CDLL(None, use_errno=True)
        if libc.syncfs(descriptor) != 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(path))
    finally:
        os.close(descriptor)


def make_private_folder(path: Path) -> None:
    if not path.is_dir():
        make_private_folder(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
        with writing_to(path):
            sync_directory(path.parent)
