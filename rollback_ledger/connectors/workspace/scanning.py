"""Takes a look: finds what differs from the journal's tree, reads only that, and appends it.

A small folder is listed and stat-ed in full every time. In a large one, inotify says which names to read. It does not
see a write through a memory map or through a hard link elsewhere, so unless a look is `quick`, it also stats each file.
"""

import os
import stat
import time
from contextlib import ExitStack, suppress

from msgspec.structs import replace

from rollback_ledger.connectors.files.errors import FileRefused
from rollback_ledger.connectors.workspace import git
from rollback_ledger.connectors.workspace.copies import Batch
from rollback_ledger.connectors.workspace.entries import (
    LEFT_OUT,
    OUTSIDE,
    TOO_LARGE,
    UNREADABLE,
    Entry,
    as_text,
    borrow_access,
    describe,
    has_settled,
    hash_of,
    is_folder,
    join,
    named,
    needs_copy,
    parent_of,
    pieces_of,
    stamp_of,
    status_of,
)
from rollback_ledger.connectors.workspace.frames import Looked, Rules
from rollback_ledger.connectors.workspace.journal import Journal, new_id
from rollback_ledger.connectors.workspace.policy import WorkspacePolicy
from rollback_ledger.connectors.workspace.stamps import StampReader, mapped_for_writing
from rollback_ledger.connectors.workspace.tree import Look
from rollback_ledger.connectors.workspace.watching import Hints, Watcher

LARGE_FOLDER = 2_000
"""The number of entries from which a folder is watched."""

_LARGEST_RACY_FILE_HASHED = 16 << 20
_OTHER_LEDGER = b".rollback-ledger"


def take_look(journal: Journal, root: bytes, rules: Rules, limits: WorkspacePolicy | None, *, quick: bool) -> Look:
    """With `limits`, it copies every file that has no copy, or raises. Without, it hashes them, and copes."""
    journal.ensure_exists()
    if (lost_from := journal.copies.cut_off_at()) is not None:
        journal.append(Looked(new_id(), journal.rules or rules, {}, {}, lost_from))
    try:
        with ExitStack() as borrowed, journal.copies.adding() as batch:
            scan = _Scan(journal, root, rules, limits, borrowed)
            scan.find(quick=quick)
            scan.read(batch)
        if scan.found or batch.places or rules != journal.rules:
            journal.append(Looked(new_id(), rules, scan.found, batch.places))
    except BaseException:
        journal.watcher = None  # Its events are used up.
        raise
    for path, entry in scan.confirmed.items():
        journal.tree.put(path, entry)
    return Look(next(reversed(journal.looks)))


class _Scan:
    def __init__(
        self, journal: Journal, root: bytes, rules: Rules, limits: WorkspacePolicy | None, borrowed: ExitStack
    ) -> None:
        self.found: dict[bytes, Entry | None] = {}
        self.confirmed: dict[bytes, Entry] = {}
        """Racy entries that turned out right. That is not worth storing."""
        self._journal = journal
        self._tree = journal.tree
        self._root = root
        self._rules = rules
        self._limits = limits
        self._borrowed = borrowed
        self._leaves_out = WorkspacePolicy(leave_out=rules.leave_out).leaves_out
        self._has_new_rules = rules != journal.rules
        self._mapped = mapped_for_writing(root)
        self._suspects = self._mapped | self._tree.racy | self._tree.closed | (journal.uncopied if limits else set())
        """To be read whatever their stamps say."""
        self._to_read: dict[bytes, tuple[os.stat_result, str]] = {}
        self._to_list: list[bytes] = []
        self._examined: set[bytes] = set()
        self._stamps = StampReader()
        self._listed: set[bytes] = set()
        self._files, self._bytes = journal.kept_files, journal.kept_bytes
        # File times come from a clock that lags ours, so that one is asked too.
        os.utime(journal.copies.path)
        self._began_at = min(time.time_ns(), os.lstat(journal.copies.path).st_ctime_ns)

    def find(self, *, quick: bool) -> None:
        journal, top = self._journal, status_of(self._root)
        hints = None if journal.watcher is None else journal.watcher.take_hints()
        identity = top and (top.st_dev, top.st_ino)
        if hints is None or self._has_new_rules or identity != journal.watched_root or b"" not in self._tree.entries:
            if journal.watcher is None or journal.watcher.works:  # One that has failed would only fail again.
                journal.watcher = None if 0 < len(self._tree.entries) < LARGE_FOLDER else Watcher()
            journal.watched_root = identity
            self._examine(b"", deep=True)
            self._list_folders()
        else:
            self._follow(hints)
            if hints.may_miss_writes or not quick or self._has_found_a_new_link():
                self._stat_every_file()
        if len(self._tree.entries) + len(self._to_read) < LARGE_FOLDER:
            journal.watcher = None
        self._require_within_limits(self._files, self._bytes)

    def read(self, batch: Batch) -> None:
        for path, (status, unseen) in self._to_read.items():
            try:
                self._note(path, self._entry(path, status, unseen, batch))
            except FileNotFoundError:
                self._forget(path)
            except PermissionError:
                self._unreadable(path, status, unseen)
        links = {path for path in (*self._tree.git_links, *self.found) if path.rpartition(b"/")[2] == b".git"}
        outside = git.states_outside(self._root, links)
        self.found.update(dict.fromkeys(self._tree.outside - outside.keys()))
        for path, state in outside.items():
            self._note(path, Entry(0, content=state, unseen=OUTSIDE))

    def _follow(self, hints: Hints) -> None:
        self._suspects |= hints.paths
        # Folders before what is in them, so that nothing is reached through what has become a link.
        for path in sorted({b"", *self._suspects, *self._tree.linked}):
            if not path or is_folder(self._current(parent_of(path))):
                self._examine(path, deep=path in hints.new_folders)
                self._list_folders()

    def _has_found_a_new_link(self) -> bool:
        """Then the file's other name, of which inotify said nothing, has to be found."""
        files = ((path, status) for path, (status, _) in self._to_read.items() if status.st_nlink > 1)
        known = ((self._tree.entries.get(path), status) for path, status in files if b".git/objects/" not in path)
        return any(old is None or (old.inode, old.links) != (status.st_ino, status.st_nlink) for old, status in known)

    def _stat_every_file(self) -> None:
        for folder in self._tree.children.keys() - self._listed:
            entry = self._current(folder)
            # Git never writes to an object, and what is left out is written by name.
            if entry is not None and is_folder(entry) and not entry.unseen and b".git/objects/" not in folder:
                for name in self._restamped(folder):
                    self._examine(join(folder, name), deep=True)
        self._list_folders()

    def _restamped(self, folder: bytes) -> list[bytes]:
        watcher, known = self._journal.watcher, self._tree.stamps_in(folder)
        is_local = watcher is not None and watcher.works
        return self._stamps.changed_in(join(self._root, folder), known, trusts_ctime=is_local)

    def _list_folders(self) -> None:
        while self._to_list:
            self._listed.add(folder := self._to_list.pop())
            try:
                present = set(os.listdir(join(self._root, folder)))  # noqa: PTH208
            except (FileNotFoundError, NotADirectoryError):
                self._forget(folder)
                continue
            unchanged: set[bytes] = set()
            if not self._has_new_rules:
                unchanged = set(self._tree.stamps_in(folder).names).difference(self._restamped(folder))
            for name in present | self._tree.children.get(folder, set()):
                if name not in unchanged or join(folder, name) in self._suspects:
                    self._examine(join(folder, name), deep=True)
            # Early, in case this is a whole disk. What is known already may yet turn out to be gone.
            self._require_within_limits(self._files - self._journal.kept_files, self._bytes - self._journal.kept_bytes)

    def _examine(self, path: bytes, *, deep: bool) -> None:
        if path in self._examined:
            return
        self._examined.add(path)
        try:
            status = None if path in self._rules.own else status_of(join(self._root, path))
        except PermissionError:
            return  # Its folder has been noted as unreadable.
        if status is None:
            self._forget(path)
        elif stat.S_ISDIR(status.st_mode):
            self._examine_folder(path, status, deep=deep)
        else:
            old, unseen = self._tree.entries.get(path), self._why_unseen(path, status)
            if old is None or (old.stamp, old.unseen) != (stamp_of(status), unseen) or path in self._suspects:
                self._forget(path)
                self._to_read[path] = status, unseen
                if stat.S_ISREG(status.st_mode) and not unseen:
                    self._files, self._bytes = self._files + 1, self._bytes + status.st_size

    def _examine_folder(self, path: bytes, status: os.stat_result, *, deep: bool) -> None:
        full_path, unseen = join(self._root, path), self._why_unseen(path, status)
        if not is_folder(old := self._tree.entries.get(path)):
            self._forget(path)
        deep |= old is None or (old.mode, old.inode, old.unseen) != (status.st_mode, status.st_ino, unseen)
        if self._limits is None and not unseen:
            borrow_access(full_path, status, self._borrowed)
            deep |= status.st_mode & 0o500 != 0o500
        if not os.access(full_path, os.R_OK | os.X_OK, effective_ids=True):
            self._forget(path)
            self._unreadable(path, status, unseen)
            return
        self._note(path, describe(full_path, status, b"", unseen=unseen))
        if deep:
            if self._journal.watcher is not None:
                self._journal.watcher.watch(path, full_path, status.st_dev)
            self._to_list.append(path)

    def _why_unseen(self, path: bytes, status: os.stat_result) -> str:
        if path and (self._leaves_out(as_text(path)) or _OTHER_LEDGER in path.split(b"/")):
            return LEFT_OUT
        return TOO_LARGE if stat.S_ISREG(status.st_mode) and status.st_size > self._rules.max_file_bytes else ""

    def _entry(self, path: bytes, status: os.stat_result, unseen: str, batch: Batch) -> Entry:
        full_path, content = join(self._root, path), b""
        is_racy = not has_settled(status.st_ctime_ns, self._began_at) or path in self._mapped
        if stat.S_ISREG(status.st_mode):
            if not unseen:
                if self._limits is None:
                    borrow_access(full_path, status, self._borrowed)
                # An undo has to read git's files as the step left them.
                is_copied = self._limits is not None or git.is_read_by_an_undo(path)
                content = batch.store(pieces_of(full_path)) if is_copied else hash_of(full_path)
            elif (is_racy or path in self._tree.racy) and status.st_size <= _LARGEST_RACY_FILE_HASHED:
                with suppress(PermissionError):
                    content = hash_of(full_path)
        return describe(full_path, status, content, unseen=unseen, is_racy=is_racy)

    def _note(self, path: bytes, entry: Entry) -> None:
        old = self._tree.entries.get(path)
        is_copy_new = self._limits is not None and path in self._journal.uncopied
        if old is None or is_copy_new or replace(old, is_racy=entry.is_racy) != entry:
            self.found[path] = entry
            return
        self.found.pop(path, None)
        if old != entry:
            self.confirmed[path] = entry

    def _unreadable(self, path: bytes, status: os.stat_result, unseen: str) -> None:
        if self._limits is not None and not unseen:
            raise FileRefused(
                f"{named([join(self._root, path)])} cannot be read, so the folder has no snapshot, and nothing was "
                "run. Make it readable, or add it to the policy's `leave_out`."
            )
        self._note(path, describe(join(self._root, path), status, b"", unseen=unseen or UNREADABLE))

    def _forget(self, path: bytes) -> None:
        for gone in (path, *self._tree.below(path)):
            old = self._current(gone)
            if gone in self._tree.entries:
                self.found[gone] = None
            else:
                self.found.pop(gone, None)
            if old is not None and needs_copy(old):
                self._files, self._bytes = self._files - 1, self._bytes - old.size

    def _current(self, path: bytes) -> Entry | None:
        return self.found[path] if path in self.found else self._tree.entries.get(path)

    def _require_within_limits(self, files: int, size: int) -> None:
        if self._limits is None:
            return
        for key, amount, unit in (("max_files", files, "files"), ("max_total_bytes", size, "bytes")):
            if amount > (limit := getattr(self._limits, key)):
                raise FileRefused(
                    f"{named([self._root])} holds more than {limit:,} {unit}, so it has no snapshot, and nothing was "
                    f"run. Add large folders to the policy's `leave_out`, or raise `{key}`."
                )
