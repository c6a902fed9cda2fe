"""The folder as the latest look found it, and as earlier looks did."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

from rollback_ledger.connectors.workspace.entries import OUTSIDE, Entry, is_folder, join, needs_copy
from rollback_ledger.connectors.workspace.stamps import Stamps


class Tree:
    def __init__(self) -> None:
        self.entries: dict[bytes, Entry] = {}
        self.children: dict[bytes, set[bytes]] = {}
        self.outside: set[bytes] = set()
        """Git directories elsewhere, by their absolute paths."""
        self.git_links: set[bytes] = set()
        """Each `.git` that is not a folder."""
        self.racy: set[bytes] = set()
        self.closed: set[bytes] = set()
        """The folders that even their owner may not read."""
        self.linked: set[bytes] = set()
        """The copied files that have several names."""
        self._stamps: dict[bytes, Stamps] = {}

    def put(self, path: bytes, entry: Entry | None) -> Entry | None:
        """Returns what was there."""
        old = self.entries.pop(path, None)
        folder, _, name = path.rpartition(b"/")
        self._stamps.pop(folder, None)
        if old is not None:
            for group in (self.outside, self.git_links, self.racy, self.closed, self.linked):
                group.discard(path)
            if (siblings := self.children.get(folder)) is not None:
                siblings.discard(name)
                if not siblings:
                    del self.children[folder]
        if entry is None:
            return old
        self.entries[path] = entry
        if entry.unseen == OUTSIDE:
            self.outside.add(path)
        elif path:
            self.children.setdefault(folder, set()).add(name)
        if name == b".git" and not is_folder(entry):
            self.git_links.add(path)
        if entry.is_racy:
            self.racy.add(path)
        if is_folder(entry) and entry.mode & 0o500 != 0o500:
            self.closed.add(path)
        if entry.links > 1 and needs_copy(entry):
            self.linked.add(path)
        return old

    def below(self, folder: bytes) -> Iterator[bytes]:
        folders = [folder]
        while folders:
            parent = folders.pop()
            paths = [join(parent, name) for name in self.children.get(parent, ())]
            folders += filter(self.children.__contains__, paths)
            yield from paths

    def stamps_in(self, folder: bytes) -> Stamps:
        """Of all but folders."""
        if folder not in self._stamps:
            entries = ((name, self.entries[join(folder, name)]) for name in self.children.get(folder, ()))
            self._stamps[folder] = Stamps.of({name: entry.stamp for name, entry in entries if not is_folder(entry)})
        return self._stamps[folder]


@dataclass(frozen=True)
class Look:
    """The state of a folder at one time. It is valid in any process at the site, until a prune."""

    id: str
    borrowed: tuple[tuple["Look", frozenset[str]], ...] = ()

    def with_entries_of(self, other: "Look", paths: Iterable[str]) -> Self:
        """This look, but with those paths as the other found them."""
        return replace(self, borrowed=(*self.borrowed, (other, frozenset(paths))))


@dataclass(frozen=True)
class View:
    """What a look found, as its differences from the latest."""

    tree: Tree
    earlier: dict[bytes, Entry | None]

    def get(self, path: bytes) -> Entry | None:
        return self.earlier[path] if path in self.earlier else self.tree.entries.get(path)

    def among(self, paths: Iterable[bytes]) -> Iterator[tuple[bytes, Entry]]:
        """Those of these paths that it has, and all in which it differs from the latest look."""
        return ((path, entry) for path in {*paths, *self.earlier} if (entry := self.get(path)) is not None)
