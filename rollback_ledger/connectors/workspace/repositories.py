"""Tells a repository's state from git's bookkeeping, which changes whenever someone runs `status`, `fetch` or `gc`."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache

from msgspec.structs import replace

from rollback_ledger.connectors.workspace import git
from rollback_ledger.connectors.workspace.copies import Copies
from rollback_ledger.connectors.workspace.entries import Entry, above, is_file, is_folder, join, needs_copy
from rollback_ledger.connectors.workspace.frames import Change, Role
from rollback_ledger.connectors.workspace.tree import View

_OBJECTS = re.compile(rb"(objects|lfs)(/|$)|sharedindex\.")
_BOOKKEEPING = re.compile(
    rb"logs(/|$)(?!refs/stash$)|rr-cache(/|$)|info$"
    rb"|(FETCH_HEAD|ORIG_HEAD|AUTO_MERGE|COMMIT_EDITMSG|TAG_EDITMSG|info/refs|gc\.log|gc\.pid)$"
)
_REF_FILES = re.compile(rb"refs(/|$)|packed-refs$")


def is_object(name: bytes) -> bool:
    """`name` is a path within a git directory, here and below."""
    return _OBJECTS.match(name) is not None


def is_lock(name: bytes) -> bool:
    return name.endswith(b".lock")


def role_of(name: bytes) -> Role:
    if is_object(name) or is_lock(name) or _BOOKKEEPING.match(name):
        return Role.INCIDENTAL
    return Role.REF_FILE if _REF_FILES.match(name) else Role.INDEX if name == b"index" else Role.EXACT


def name_in(repository: bytes, path: bytes) -> bytes:
    return path[len(repository) :].lstrip(b"/")


def ref_entry(value: bytes | None) -> Entry | None:
    return None if value is None else Entry(0, content=value)


def as_git_sees_them(changes: list[Change], root: bytes, looks: tuple[View, View], copies: Copies) -> list[Change]:
    @cache
    def repository_at(folder: bytes) -> bytes | None:
        if any(_is_repository(folder, look) for look in looks):
            return folder
        return repository_at(next(above(folder))) if folder else None

    grouped: dict[bytes | None, list[Change]] = defaultdict(list)
    for change in changes:
        grouped[repository_at(change.path)].append(change)
    found = grouped.pop(None, [])
    for repository, its_changes in grouped.items():
        assert repository is not None
        found += _Repository(repository, root, looks, copies).translate(its_changes)
    return found


class _Repository:
    def __init__(self, path: bytes, root: bytes, looks: tuple[View, View], copies: Copies) -> None:
        self._path = path
        self._full_path = join(root, path)
        self._looks = looks
        self._copies = copies
        self._was_there, self._is_there = (_is_repository(path, look) for look in looks)

    def translate(self, changes: list[Change]) -> list[Change]:
        found = [one for change in changes if (one := self._translated(change)) is not None]
        if self._is_there and any(change.role is not Role.INCIDENTAL for change in found):
            found += list(self._refs(found))
        return found

    def _translated(self, change: Change) -> Change | None:
        name, old, new = name_in(self._path, change.path), change.before, change.after
        role = role_of(name)
        if is_lock(name) and old is not None:
            return None  # Someone's git was running. Brought back, its lock would block all others.
        if not self._is_there:
            role = Role.EXACT
        elif self._was_there and is_object(name) and old is None:
            return None  # It harms nothing, and someone's later commit may need it.
        elif role is Role.INDEX and old and new and old.mode == new.mode and needs_copy(old) and needs_copy(new):
            contents = self._copies.read(old.content), self._copies.read(new.content)
            if git.same_index(self._full_path, *contents):
                return None
        return replace(change, role=role, repository=self._path)

    def _refs(self, changes: list[Change]) -> Iterator[Change]:
        before, after = (git.Refs(self._reader(look)) for look in self._looks)
        by_name = {name_in(self._path, change.path): change for change in changes}
        names = {name for name, change in by_name.items() if change.role is Role.REF_FILE and name != b"packed-refs"}
        if b"packed-refs" in by_name:
            names |= {*before.packed, *after.packed}
        changed = {name for name in names if before.value(name) != after.value(name)}
        # An index or a HEAD belongs with the commit that was checked out, so that must not have moved on either.
        is_about_head = by_name.keys() & {b"HEAD", b"index"} or changed & after.head()
        watched = after.head() - (by_name.keys() - names) if is_about_head else set()
        is_unsure = any(change.is_unsure for change in changes if change.role is Role.REF_FILE)
        for name in sorted(changed | watched):
            old, new = ref_entry(before.value(name)), ref_entry(after.value(name))
            yield Change(join(self._path, name), old, new, Role.REF, self._path, is_unsure=is_unsure)

    def _reader(self, look: View) -> git.Reader:
        def read(name: bytes) -> bytes | None:
            entry = look.get(join(self._path, name))
            return self._copies.read(entry.content) if entry is not None and needs_copy(entry) else None

        return read


def _is_repository(folder: bytes, look: View) -> bool:
    """A submodule's, a linked worktree's and a bare one count too."""
    if not is_file(look.get(join(folder, b"HEAD"))):
        return False
    has_stores = all(is_folder(look.get(join(folder, name))) for name in (b"objects", b"refs"))
    return has_stores or is_file(look.get(join(folder, b"commondir")))
