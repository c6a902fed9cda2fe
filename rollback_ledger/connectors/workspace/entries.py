"""What is at a path. Paths here are bytes, relative to the folder, which is itself the empty path."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from operator import attrgetter

from msgspec import Struct

from rollback_ledger.connectors.files import attributes
from rollback_producers import disk
from rollback_schemas.reports import printable

Stamp = tuple[int, int, int, int]
stamp_of: Callable[[os.stat_result], Stamp] = attrgetter("st_ctime_ns", "st_mtime_ns", "st_size", "st_ino")

LEFT_OUT, TOO_LARGE, UNREADABLE, OUTSIDE = "left out", "too large", "unreadable", "outside"
_PATHS_NAMED = 8
_SECOND = 10**9
_TICK = _SECOND // 50


class Entry(Struct, frozen=True, array_like=True, gc=False):
    mode: int
    """With the kind of file."""
    owner: tuple[int, int] = (0, 0)
    content: bytes = b""
    """A file's SHA-256, a link's target, or a device's number."""
    attributes: bytes = b""
    stamp: Stamp = (0, 0, 0, 0)
    links: int = 1
    unseen: str = ""
    """Why it has no copy, and is only watched for changes."""
    is_racy: bool = False
    """It was read so soon after a write that another write may have left the same stamp."""

    @property
    def size(self) -> int:
        return self.stamp[2]

    @property
    def inode(self) -> int:
        return self.stamp[3]


def is_folder(entry: Entry | None) -> bool:
    return entry is not None and stat.S_ISDIR(entry.mode)


def is_file(entry: Entry | None) -> bool:
    return entry is not None and stat.S_ISREG(entry.mode)


def needs_copy(entry: Entry | None) -> bool:
    return entry is not None and stat.S_ISREG(entry.mode) and not entry.unseen


def same(one: Entry | None, other: Entry | None) -> bool:
    if one is None or other is None:
        return one is other
    if (one.mode, one.owner) != (other.mode, other.owner):
        return False
    if not (one.unseen or other.unseen):
        return (one.content, one.attributes) == (other.content, other.attributes)
    if one.content and other.content and one.content != other.content:
        return False
    return not is_file(one) or one.stamp == other.stamp


def describe(path: bytes, status: os.stat_result, content: bytes, *, unseen: str = "", is_racy: bool = False) -> Entry:
    is_a_folder = stat.S_ISDIR(status.st_mode)
    found = {} if unseen else attributes.read(path)
    if stat.S_ISLNK(status.st_mode):
        content = os.readlink(path)  # noqa: PTH115 - a Path would tidy the target.
    elif stat.S_ISCHR(status.st_mode) or stat.S_ISBLK(status.st_mode):
        content = b"%d" % status.st_rdev
    return Entry(
        status.st_mode,
        (status.st_uid, status.st_gid),
        content,
        attributes.to_bytes(found) if found else b"",
        (0, 0, 0, status.st_ino) if is_a_folder else stamp_of(status),
        1 if is_a_folder else status.st_nlink,
        unseen,
        is_racy and not is_a_folder,
    )


def latest_time_for(ctime: int) -> int:
    """A whole second comes from a file system whose clock is coarse."""
    return ctime + (0 if ctime % _SECOND else 2 * _SECOND)


def has_settled(ctime: int, now: int) -> bool:
    """Whether any write from now on is sure to get a later time."""
    return latest_time_for(ctime) + _TICK <= now


def pieces_of(path: bytes) -> Iterator[bytes]:
    with disk.open_regular(path) as descriptor:
        size = disk.size_of(descriptor)
        # Most files are small, and asking for a whole chunk would cost more than reading them.
        yield from disk.chunks(descriptor, 0, size)


def hash_of(path: bytes) -> bytes:
    return bytes.fromhex(disk.digest(pieces_of(path)))


def status_of(path: bytes) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def borrow_access(path: bytes, status: os.stat_result, until: ExitStack) -> None:
    """Let an owner read what a step has closed even to them."""
    needed = 0o500 if stat.S_ISDIR(status.st_mode) else 0o400
    if status.st_mode & needed != needed and status.st_uid == os.geteuid() != 0:
        os.chmod(path, stat.S_IMODE(status.st_mode) | needed)  # noqa: PTH101
        until.callback(os.chmod, path, stat.S_IMODE(status.st_mode))


def join(folder: bytes, name: bytes) -> bytes:
    return folder + b"/" + name if folder and name else folder or name


def parent_of(path: bytes) -> bytes:
    return path.rpartition(b"/")[0]


def above(path: bytes) -> Iterator[bytes]:
    """Nearest first."""
    while path:
        yield (path := parent_of(path))


def is_within(path: bytes, folder: bytes) -> bool:
    return not folder or path == folder or path.startswith(folder + b"/")


def as_text(path: bytes) -> str:
    return os.fsdecode(path) or "."


def as_bytes(path: str) -> bytes:
    return b"" if path == "." else os.fsencode(path)


def named(paths: Iterable[bytes]) -> str:
    """For a person to read."""
    names = sorted(set(paths))
    more = f" and {len(names) - _PATHS_NAMED:,} more" if len(names) > _PATHS_NAMED else ""
    return ", ".join(printable(as_text(path)) for path in names[:_PATHS_NAMED]) + more
