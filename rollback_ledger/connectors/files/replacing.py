"""Actions that change what is at a path as a whole, each by one atomic rename, and their undos.

A step's intent holds the hashes of what is there and of what will be. So after a crash at any point, a look at the
path tells whether the action happened, did not, or was followed by someone else's edit.
"""

import errno
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rollback_ledger.connectors.files import disk
from rollback_ledger.connectors.files.entries import ABSENT, EMPTY_FOLDER, Entry, read_entry, require_untouched
from rollback_ledger.connectors.files.errors import FileRefused, refusing
from rollback_ledger.connectors.files.locks import lock_all
from rollback_ledger.connectors.files.snapshots import Snapshots
from rollback_producers.errors import Conflict
from rollback_producers.site import sync_directory
from rollback_producers.step import Step, current_step

State = tuple[Entry, ...]
"""What is at each of a step's paths."""


class Content:
    """Bytes on their way to a file. The log gets only their hash."""

    def __init__(self, read: Callable[[], Iterable[bytes]]) -> None:
        self.read = read


class Replacement(ABC):
    """The handlers that these actions share. A subclass says which paths it changes, and to what."""

    def paths(self, step: Step) -> tuple[Path, ...]:
        return (step.args["path"],)

    @abstractmethod
    def expect(self, step: Step) -> State:
        """Raises `FileRefused` for what the action cannot do, so that no step is recorded."""

    def snapshot(self, step: Step) -> State:
        state = []
        for path in self.paths(step):
            with refusing(path):
                state.append(read_entry(path))
        return tuple(state)

    def restore(self, step: Step) -> None:
        (path,), (before,) = self.paths(step), step.before
        _put_back(step, path, before, self.expect(step)[0])

    @contextmanager
    def guard(self, step: Step) -> Iterator[None]:
        with lock_all(disk.site_of(step), self.paths(step)):
            for path in self.paths(step):
                draft = _draft_for(step, path)
                if os.path.lexists(draft):  # Left by a crash.
                    disk.unlink(draft)
            yield


class Write(Replacement):
    def expect(self, step: Step) -> State:
        _require(step.args["path"], step.before[0], "absent", "file")
        return (Entry("file", step.args["sha256"], step.args["mode"], owner=step.before[0].owner),)

    def write(self, path: Path, content: Content, sha256: str, mode: int) -> None:
        step = _recorded_step()
        (before,), (wanted,) = step.before, self.expect(step)
        if wanted == before:
            return
        # A rename asks only the folder's permission.
        if before != ABSENT and not os.access(path, os.W_OK):
            raise FileRefused(f"{path} is read-only. Nothing was changed.")
        with refusing(path), _drafted(step, path, wanted, content.read()) as draft:
            _keep(step, path, before)
            draft.replace(path)
        sync_directory(path.parent)

    def copy(self, source: Path, path: Path, sha256: str, mode: int) -> None:
        self.write(path, Content(lambda: disk.chunks_of(source)), sha256, mode)


class Delete(Replacement):
    def expect(self, step: Step) -> State:
        _require(step.args["path"], step.before[0], "file", "link")
        return (ABSENT,)

    def delete(self, path: Path) -> None:
        step = _recorded_step()
        with refusing(path):
            _keep(step, path, step.before[0])
            path.unlink()
        sync_directory(path.parent)


class MakeDirectory(Replacement):
    def expect(self, step: Step) -> State:
        _require(step.args["path"], step.before[0], "absent", "folder", "empty folder")
        return (step.before[0] if step.before[0].is_folder else EMPTY_FOLDER,)

    def make_directory(self, path: Path, mode: int) -> None:
        if not _recorded_step().before[0].is_folder:
            with refusing(path):
                path.mkdir(mode)
            sync_directory(path.parent)

    def restore(self, step: Step) -> None:
        path: Path = step.args["path"]
        path.rmdir()
        sync_directory(path.parent)


class Move(Replacement):
    """Across file systems, and in an undo that brings an overwritten file back, this takes two renames."""

    def paths(self, step: Step) -> tuple[Path, ...]:
        return step.args["source"], step.args["path"]

    def expect(self, step: Step) -> State:
        moved, overwritten = step.before
        _require(step.args["source"], moved, "file", "link")
        _require(step.args["path"], overwritten, "absent", "file", "link")
        return ABSENT, moved

    def snapshot(self, step: Step) -> State:
        state = super().snapshot(step)
        # Between the two renames the file is at both ends. That is our own work, and still to be undone.
        halfway = step.before is not None and state != step.before and state == (step.before[0], step.before[0])
        return self.expect(step) if halfway else state

    def move(self, source: Path, path: Path) -> None:
        step = _recorded_step()
        moved, overwritten = step.before
        with refusing(path):
            _keep(step, path, overwritten)
            renamed = _try_rename(source, path)
            if not renamed:
                with _drafted(step, path, moved, disk.chunks_of(source)) as draft:
                    draft.replace(path)
        sync_directory(path.parent)
        if not renamed:
            source.unlink()
        sync_directory(source.parent)

    def restore(self, step: Step) -> None:
        (source, path), (moved, overwritten) = self.paths(step), step.before
        if overwritten.kind == "file":
            Snapshots(disk.site_of(step)).find(overwritten.sha256)  # Fail before anything is half undone.
        if not os.path.lexists(source):
            if overwritten == ABSENT and _try_rename(path, source):
                for folder in {source.parent, path.parent}:
                    sync_directory(folder)
                return
            with _drafted(step, source, moved, disk.chunks_of(path)) as draft:
                _require_as_left(source, ABSENT)
                disk.rename(draft, source)
        _put_back(step, path, overwritten, moved)


def _recorded_step() -> Step:
    step = current_step()
    if step.before is None:
        raise FileRefused(f"{step.action} could not read what it would replace, so nothing was changed.")
    return step


def _require(path: Path, entry: Entry, *kinds: str) -> None:
    if entry.kind not in kinds:
        problem = {
            "absent": "does not exist",
            "lost folder": "is in a folder that does not exist. Make the folder first",
            "empty folder": "is a folder",
        }.get(entry.kind, f"is a {entry.kind}")
        raise FileRefused(f"{path} {problem}. Nothing was changed.")


def _keep(step: Step, path: Path, before: Entry) -> None:
    """Save what is about to go, and make sure that it is what the intent recorded."""
    if before.kind == "file":
        status = path.lstat()
        Snapshots(disk.site_of(step)).keep(path, before.sha256, step)
        require_untouched(path, status)
    elif read_entry(path) != before:
        raise OSError("something that does not take the lock has just changed it")


def _put_back(step: Step, path: Path, before: Entry, left: Entry) -> None:
    if before == ABSENT:
        disk.unlink(path)
        return
    content = disk.chunks_of(Snapshots(disk.site_of(step)).find(before.sha256)) if before.kind == "file" else ()
    with _drafted(step, path, before, content) as draft:
        _require_as_left(path, left)
        disk.rename(draft, path)


def _require_as_left(path: Path, left: Entry) -> None:
    """The worker has looked already, but drafting a large file takes a while."""
    if read_entry(path) != left:
        raise Conflict(f"{path} was changed by someone else during the undo, so it was left alone.")


def _draft_for(step: Step, path: Path) -> Path:
    return path.parent / f".rollback-ledger-{disk.name_for(step.idempotency_key)}"


@contextmanager
def _drafted(step: Step, path: Path, entry: Entry, content: Iterable[bytes]) -> Iterator[Path]:
    """The entry, complete and durable under another name beside `path`."""
    draft = _draft_for(step, path)
    if entry.kind == "link":
        draft.symlink_to(entry.target)
    else:
        with disk.private_draft(draft) as descriptor:
            if disk.digest(disk.copying(content, descriptor)) != entry.sha256:
                raise OSError(f"the content for it has changed, and no longer has the SHA-256 {entry.sha256}")
            if entry.owner is not None:
                for owner in ((-1, entry.owner[1]), (entry.owner[0], -1)):
                    with suppress(OSError):
                        os.fchown(descriptor, *owner)
            os.fchmod(descriptor, entry.mode)
    try:
        yield draft
    finally:
        with suppress(OSError):
            draft.unlink()


def _try_rename(source: Path, destination: Path) -> bool:
    """False across file systems, and for two names of one file, where a rename would leave both."""
    with suppress(FileNotFoundError):
        if os.path.samestat(source.lstat(), destination.lstat()):
            return False
    try:
        source.replace(destination)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        return False
    return True
