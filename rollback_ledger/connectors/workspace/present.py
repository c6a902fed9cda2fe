"""What is in the folder now, read afresh and by content. No link is followed."""

import os
import stat
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Self

from rollback_ledger.connectors.workspace import git
from rollback_ledger.connectors.workspace.copies import Copies
from rollback_ledger.connectors.workspace.entries import (
    UNREADABLE,
    Entry,
    borrow_access,
    describe,
    hash_of,
    is_file,
    is_folder,
    join,
    needs_copy,
    parent_of,
    pieces_of,
    same,
    status_of,
)
from rollback_ledger.connectors.workspace.frames import Change, Role
from rollback_ledger.connectors.workspace.repositories import name_in, ref_entry


class Present:
    """Each path is read once. Use it with `with`, since it may borrow the permission to read."""

    def __init__(self, root: bytes, copies: Copies) -> None:
        self.root = root
        self.copies = copies
        self._entries: dict[bytes, Entry | None] = {}
        self._refs: dict[bytes, git.Refs] = {}
        self._assumed: dict[bytes, Entry | None] = {}
        self._assumed_in: dict[bytes, set[bytes]] = defaultdict(set)
        self._assumed_refs: dict[bytes, Entry | None] = {}
        self._borrowed = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._borrowed.close()

    def assume_undone(self, change: Change) -> None:
        """For a preview."""
        (self._assumed_refs if change.role is Role.REF else self._assumed)[change.path] = change.before
        if change.role is not Role.REF:
            self._assumed_in[parent_of(change.path)].add(change.path)
        self._refs.clear()

    def entry(self, path: bytes) -> Entry | None:
        if path in self._assumed:
            return self._assumed[path]
        if path and not is_folder(self.entry(parent_of(path))):
            return None
        return self._real(path)

    def children(self, folder: bytes) -> set[bytes]:
        real = self._real(folder)
        names = os.listdir(join(self.root, folder)) if real and is_folder(real) and not real.unseen else []  # noqa: PTH208
        paths = {join(folder, name) for name in names}
        paths |= self._assumed_in[folder] - {folder}
        return {path for path in paths if self._assumed.get(path, True) is not None}

    def below(self, path: bytes) -> Iterator[bytes]:
        for child in self.children(path) if is_folder(self.entry(path)) else ():
            yield child
            yield from self.below(child)

    def read(self, path: bytes) -> bytes | None:
        entry = self.entry(path)
        if entry is None or not needs_copy(entry):
            return None
        return self.copies.read(entry.content) if path in self._assumed else b"".join(pieces_of(join(self.root, path)))

    def refs(self, repository: bytes) -> git.Refs:
        if repository not in self._refs:
            self._refs[repository] = git.Refs(lambda name: self.read(join(repository, name)))
        return self._refs[repository]

    def shows(self, change: Change, wanted: Entry | None) -> bool:
        """Whether the change's path is in that state, as far as matters for its role."""
        path, repository = change.path, change.repository or b""
        if change.role is Role.REF:
            value = ref_entry(self.refs(repository).value(name_in(repository, path)))
            return same(self._assumed_refs.get(path, value), wanted)
        found = self.entry(path)
        if found is None or wanted is None:
            return found is wanted
        if wanted.unseen:
            return (found.mode, found.stamp[1:]) == (wanted.mode, wanted.stamp[1:])
        if same(found, wanted):
            return True
        if change.role is not Role.INDEX or not (is_file(found) and is_file(wanted)):
            return False
        return git.same_index(join(self.root, repository), self.read(path) or b"", self.copies.read(wanted.content))

    def _real(self, path: bytes) -> Entry | None:
        if path not in self._entries:
            parent = self._real(parent_of(path)) if path else None
            is_reachable = not path or (parent is not None and is_folder(parent) and not parent.unseen)
            self._entries[path] = self._read_entry(join(self.root, path)) if is_reachable else None
        return self._entries[path]

    def _read_entry(self, full_path: bytes) -> Entry | None:
        if (status := status_of(full_path)) is None:
            return None
        if stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode):
            borrow_access(full_path, status, self._borrowed)
            needed = os.R_OK | os.X_OK if stat.S_ISDIR(status.st_mode) else os.R_OK
            if not os.access(full_path, needed, effective_ids=True):
                return describe(full_path, status, b"", unseen=UNREADABLE)
        return describe(full_path, status, hash_of(full_path) if stat.S_ISREG(status.st_mode) else b"")
