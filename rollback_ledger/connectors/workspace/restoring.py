"""Puts planned changes back, in such a way that it can be cut short anywhere and begun again."""

import os
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rollback_ledger.connectors.files import attributes
from rollback_ledger.connectors.workspace import git
from rollback_ledger.connectors.workspace.entries import (
    Entry,
    above,
    is_file,
    is_folder,
    join,
    parent_of,
    pieces_of,
    same,
    stamp_of,
    status_of,
)
from rollback_ledger.connectors.workspace.frames import Change, Restoring, Role
from rollback_ledger.connectors.workspace.journal import Journal, StepRecord
from rollback_ledger.connectors.workspace.present import Present
from rollback_ledger.connectors.workspace.repositories import name_in
from rollback_producers import disk
from rollback_producers.site import sync_directory

_FILES_SYNCED_ONE_BY_ONE = 64


def clear_up_after_crash(root: bytes, step: StepRecord, present: Present) -> None:
    if step.restoring is None:
        return
    for folder in {parent_of(change.path) for change in step.pending}:
        if is_folder(present.entry(folder)):
            _draft_in(root, folder, step).unlink(missing_ok=True)
    for folder, mode in sorted(step.restoring.opened.items(), reverse=True):
        if (found := present.entry(folder)) is not None and found.mode == mode | stat.S_IRWXU:
            _path(root, folder).chmod(stat.S_IMODE(mode))


class Restoration:
    def __init__(self, journal: Journal, step: StepRecord, changes: list[Change], present: Present) -> None:
        """All that it needs of `present` is read here."""
        self.errors: dict[bytes, OSError] = {}
        self._journal = journal
        self._step = step
        self._root = present.root
        self._refs = [change for change in changes if change.role is Role.REF]
        self._files = {change.path: change for change in changes if change.role is not Role.REF}
        self._found = {path: present.entry(path) for path in self._files}
        peers = {peer for change in changes for peer in change.peers} - self._files.keys()
        self._peers = {peer: present.entry(peer) for peer in peers}
        """What is at each of the other names that a file had, and later at each that has been restored."""
        self._opened = {
            folder: entry.mode
            for folder in {folder for path in self._files for folder in above(path)}
            if (entry := present.entry(folder)) and is_folder(entry) and entry.mode & stat.S_IRWXU != stat.S_IRWXU
        }
        self._syncs_each = len(self._files) <= _FILES_SYNCED_ONE_BY_ONE

    def carry_out(self) -> None:
        files, earlier = self._files, self._step.restoring
        halfway = {path for path, change in files.items() if self._takes_several_moves(change)}
        self._journal.append(
            Restoring(self._step.began.key, (*halfway, *(earlier.halfway if earlier else ())), self._opened)
        )
        for folder, mode in sorted(self._opened.items()):
            with suppress(PermissionError):  # Another user's folder may be writable all the same.
                _path(self._root, folder).chmod(stat.S_IMODE(mode) | stat.S_IRWXU)
        for path in sorted(files, reverse=True):
            with self._noting_errors(path):
                self._clear(files[path])
        for path in sorted(files):
            with self._noting_errors(path):
                self._put_back(files[path])
        self._set_refs()
        for folder in {parent_of(path) for path in files} if self._syncs_each else ():
            if self._is_real_folder(folder):
                with suppress(PermissionError):
                    sync_directory(_path(self._root, folder))
        for folder in sorted({*self._opened, *files}, reverse=True):
            with self._noting_errors(folder):
                self._close(folder)
        if not self._syncs_each:
            disk.sync_file_system(
                next(path for path in (_path(self._root, b""), Path("/")) if os.access(path, os.R_OK))
            )

    def _takes_several_moves(self, change: Change) -> bool:
        return is_folder(change.before) or is_folder(self._found[change.path]) or self._is_in_place(change)

    def _is_in_place(self, change: Change) -> bool:
        """Where only its mode has changed, or it has a name outside the folder that a new file would not reach."""
        old, new, found = change.before, change.after, self._found[change.path]
        if old is None or new is None or found is None or not all(map(is_file, (old, new, found))):
            return False
        if old.links == found.links == 1:
            return old.content == found.content
        return old.inode == new.inode and new.links > 1 and old.links > len(change.peers) + 1

    def _clear(self, change: Change) -> None:
        path, found = _path(self._root, change.path), self._found[change.path]
        if found is None or (change.before is not None and is_folder(change.before) == is_folder(found)):
            return
        if is_folder(found):
            path.rmdir()
        elif self._is_as_planned(change.path):
            path.unlink()
        self._found[change.path] = None

    def _put_back(self, change: Change) -> None:
        path, old = _path(self._root, change.path), change.before
        if old is None or (change.path and not self._is_real_folder(parent_of(change.path))):
            return
        if is_folder(old):
            if self._found[change.path] is None:
                path.mkdir(stat.S_IRWXU)
            return
        peer = next((peer for peer in change.peers if same(self._peers.get(peer), old)), None)
        if peer is None and self._is_in_place(change):
            self._rewrite(change.path, old)
        elif peer is None or not self._is_linked(change.path, peer):
            with self._replacing(change.path) as draft:
                if peer is None:
                    self._make(draft, old)
                else:
                    os.link(_path(self._root, peer), draft, follow_symlinks=False)
                # Changed content gets a new time, for build tools. By the index's, git knows which entries to doubt.
                if change.role is Role.INDEX or not is_file(change.after):
                    os.utime(draft, ns=(old.stamp[1], old.stamp[1]), follow_symlinks=False)
                if not self._is_as_planned(change.path) and not self._is_in_place(change):
                    raise FileExistsError("someone changed it during the undo")
        self._peers[change.path] = old

    def _make(self, path: Path, entry: Entry) -> None:
        if is_file(entry):
            self._write(path, self._journal.copies.pieces(entry.content), os.O_CREAT | os.O_EXCL)
        elif stat.S_ISLNK(entry.mode):
            path.symlink_to(os.fsdecode(entry.content))
        else:
            os.mknod(path, entry.mode, int(entry.content or 0))
        _give(path, entry)

    def _rewrite(self, path: bytes, entry: Entry) -> None:
        target, found = _path(self._root, path), self._found[path]
        if found is None or not self._is_as_planned(path):
            return
        if found.content != entry.content:
            if not os.access(target, os.W_OK, effective_ids=True):
                target.chmod(0o600)
            self._write(target, self._journal.copies.pieces(entry.content), os.O_TRUNC)
        _give(target, entry)

    def _write(self, path: Path, pieces: Iterable[bytes], flags: int, mode: int = 0o600) -> None:
        descriptor = os.open(path, os.O_WRONLY | os.O_NOFOLLOW | flags, mode)
        try:
            disk.write_at(descriptor, 0, pieces)
            if self._syncs_each:
                os.fsync(descriptor)
        finally:
            os.close(descriptor)

    def _set_refs(self) -> None:
        """Those that restoring git's files has not set, since git has moved them between files."""
        by_repository: dict[bytes, list[Change]] = defaultdict(list)
        for change in self._refs:
            by_repository[change.repository or b""].append(change)
        for repository, changes in by_repository.items():
            with self._noting_errors(repository), Present(self._root, self._journal.copies) as present:
                wrong = [change for change in changes if not present.shows(change, change.before)]
                unwanted = {name_in(repository, change.path) for change in wrong if change.before is None}
                if not unwanted.isdisjoint(present.refs(repository).packed):
                    packed = join(repository, b"packed-refs")
                    self._write_for_git(
                        packed, git.without_refs(b"".join(pieces_of(join(self._root, packed))), unwanted)
                    )
                for change in sorted(wrong, key=lambda change: change.before is not None):
                    if change.before is None:
                        _path(self._root, change.path).unlink(missing_ok=True)
                    else:
                        self._write_for_git(change.path, change.before.content + b"\n")

    def _write_for_git(self, path: bytes, content: bytes) -> None:
        target = _path(self._root, path)
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.is_dir():
            target.rmdir()
        with self._replacing(path) as draft:
            self._write(draft, [content], os.O_CREAT | os.O_EXCL, 0o666)
        sync_directory(target.parent)

    def _close(self, folder: bytes) -> None:
        if not self._is_real_folder(folder):
            return
        path, old = _path(self._root, folder), self._files[folder].before if folder in self._files else None
        if old is not None and is_folder(old):
            _give(path, old)
        elif folder in self._opened and path.lstat().st_mode != self._opened[folder]:
            path.chmod(stat.S_IMODE(self._opened[folder]))

    def _is_real_folder(self, folder: bytes) -> bool:
        """Nothing is written through a link, even where an error has left one in place of a folder."""
        changed = [folder, *(one for one in above(folder) if one in self._files)]
        statuses = (status_of(join(self._root, one)) for one in reversed(changed))
        return all(status is not None and stat.S_ISDIR(status.st_mode) for status in statuses)

    def _is_as_planned(self, path: bytes) -> bool:
        found, status = self._found[path], status_of(join(self._root, path))
        return status is None or (found is not None and stamp_of(status)[1:] == found.stamp[1:])

    def _is_linked(self, path: bytes, peer: bytes) -> bool:
        status = status_of(join(self._root, path))
        return status is not None and os.path.samestat(status, os.lstat(join(self._root, peer)))

    @contextmanager
    def _replacing(self, path: bytes) -> Iterator[Path]:
        draft = _draft_in(self._root, parent_of(path), self._step)
        try:
            yield draft
            draft.replace(_path(self._root, path))
        except BaseException:
            draft.unlink(missing_ok=True)
            raise

    @contextmanager
    def _noting_errors(self, path: bytes) -> Iterator[None]:
        """The other paths are still worth restoring."""
        try:
            yield
        except OSError as error:
            self.errors.setdefault(path, error)


def _give(path: Path, entry: Entry) -> None:
    """In this order, since a change of owner clears capabilities and setuid bits."""
    status = path.lstat()
    if (status.st_uid, status.st_gid) != entry.owner:
        # The content is wanted even so. The check after the undo finds that the owner differs.
        with suppress(PermissionError):
            os.chown(path, *entry.owner, follow_symlinks=False)
    attributes.assign(path, attributes.from_bytes(entry.attributes) if entry.attributes else {})
    if not stat.S_ISLNK(entry.mode) and path.lstat().st_mode != entry.mode:
        path.chmod(stat.S_IMODE(entry.mode))


def _draft_in(root: bytes, folder: bytes, step: StepRecord) -> Path:
    return _path(root, folder) / f".rollback-ledger-{disk.name_for(step.began.key)}"


def _path(root: bytes, path: bytes) -> Path:
    return Path(os.fsdecode(join(root, path)))
