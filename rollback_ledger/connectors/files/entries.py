"""What is at a path, as a snapshot records it."""

import os
import stat
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from rollback_ledger.connectors.files.disk import chunks, digest, open_regular


@dataclass(frozen=True)
class Entry:
    kind: Literal["absent", "file", "link", "empty folder", "folder", "special file", "lost folder"]
    sha256: str = ""
    mode: int = 0
    target: str = ""
    owner: tuple[int, int] | None = field(default=None, compare=False)
    """User and group. Only root can always give a file back, so they are no part of the verdict."""

    @property
    def is_folder(self) -> bool:
        return self.kind in ("folder", "empty folder")


ABSENT = Entry("absent")
EMPTY_FOLDER = Entry("empty folder")


def read_entry(path: Path) -> Entry:
    if not in_its_folder(path):
        return Entry("lost folder")
    try:
        status = path.lstat()
    except FileNotFoundError:
        return ABSENT
    if stat.S_ISLNK(status.st_mode):
        return Entry("link", target=str(os.readlink(path)))  # noqa: PTH115 - a Path would tidy the target's text.
    if stat.S_ISDIR(status.st_mode):
        with os.scandir(path) as children:
            return Entry("folder") if any(children) else EMPTY_FOLDER
    if not stat.S_ISREG(status.st_mode):
        return Entry("special file")
    with open_regular(path) as descriptor:
        sha256 = digest(chunks(descriptor))
    require_untouched(path, status)
    return Entry("file", sha256, stat.S_IMODE(status.st_mode), owner=(status.st_uid, status.st_gid))


def in_its_folder(path: Path) -> bool:
    """Recorded paths have no links among their folders, so one that has now leads somewhere else."""
    return path.parent.is_dir() and path.parent.resolve() == path.parent


def require_untouched(path: Path, since: os.stat_result) -> None:
    now = path.lstat()
    if not os.path.samestat(now, since) or (now.st_size, now.st_ctime_ns) != (since.st_size, since.st_ctime_ns):
        raise OSError("something that does not take the lock is writing to it")
