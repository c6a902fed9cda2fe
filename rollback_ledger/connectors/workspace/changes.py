"""Turns two looks into a step's record: what its undo restores, and what it cannot."""

import stat
from collections import defaultdict
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from rollback_ledger.connectors.workspace import repositories
from rollback_ledger.connectors.workspace.copies import Copies
from rollback_ledger.connectors.workspace.entries import (
    LEFT_OUT,
    OUTSIDE,
    TOO_LARGE,
    UNREADABLE,
    Entry,
    above,
    is_file,
    is_folder,
    named,
    needs_copy,
    same,
)
from rollback_ledger.connectors.workspace.frames import Change, Role
from rollback_ledger.connectors.workspace.tree import View

CACHES = frozenset((b"__pycache__", b".pytest_cache", b".mypy_cache", b".ruff_cache"))
"""Tools rewrite these whenever they run, and can make them again."""

_MOVED, _SPECIAL, _LINKED = "moved", "special", "linked"
_UNSEEN = {
    LEFT_OUT: "It changed {}, which the policy leaves out of snapshots.",
    TOO_LARGE: "It changed {}, which is larger than the policy's `max_file_bytes`, and so has no copy.",
    UNREADABLE: "It left {}, which cannot be read.",
    OUTSIDE: "It changed the git directory {}, which is outside the folder.",
    _MOVED: "It moved something that has no copy to {}, where an undo leaves it.",
    _SPECIAL: "It removed {}, a socket or device, which an undo cannot bring back to life.",
    _LINKED: "It removed or replaced {}, which had a hard link outside the folder that an undo cannot make again.",
}


def is_cache(path: bytes) -> bool:
    return not CACHES.isdisjoint(path.split(b"/"))


def differences(before: View, after: View) -> list[Change]:
    changes = (Change(path, before.get(path), after.get(path)) for path in sorted({*before.earlier, *after.earlier}))
    return [change for change in changes if not same(change.before, change.after) or is_relinked(change)]


def is_relinked(change: Change) -> bool:
    old, new = change.before, change.after
    if old is None or new is None or not (needs_copy(old) and needs_copy(new)):
        return False
    return old.inode != new.inode and max(old.links, new.links) > 1


def between(
    looks: tuple[View, View],
    root: bytes,
    copies: Copies,
    only: set[bytes] | None,
    is_unsure: Callable[[Change], bool],
) -> tuple[tuple[Change, ...], tuple[str, ...]]:
    """What an undo can restore, and sentences about the rest."""
    before, after = looks
    changes = differences(before, after)
    if only is not None:
        on_the_way = {folder for path in only for folder in above(path)}
        changes = [
            one for one in changes if one.path in on_the_way or not only.isdisjoint([one.path, *above(one.path)])
        ]
    unseen: dict[str, set[bytes]] = defaultdict(set)
    changes = list(_restorable(changes, looks, unseen))
    changes = [replace(change, is_unsure=is_unsure(change)) for change in changes]
    changes = repositories.as_git_sees_them(changes, root, looks, copies)
    changes = [replace(one, role=Role.INCIDENTAL) if _is_of_a_cache(one) else one for one in changes]
    changes = list(_with_peers(changes, before, unseen))
    sentences = tuple(_UNSEEN[reason].format(named(_outermost(paths))) for reason, paths in unseen.items())
    return tuple(changes), sentences


def _restorable(changes: list[Change], looks: tuple[View, View], unseen: dict[str, set[bytes]]) -> Iterator[Change]:
    uncopied = [one.before for one in changes if one.before and one.before.unseen and not is_folder(one.before)]
    uncopied_files = {_identity(entry) for entry in uncopied}
    for change in changes:
        path, old, new = change.path, change.before, change.after
        reason = (old and old.unseen) or (new and new.unseen)
        if new is not None and reason == TOO_LARGE and b".git/objects/" in path and (old or new).size == new.size:
            # Git names a pack by its content, and touches it whenever it would have written an object that it holds.
            if old is None and _identity(new) not in uncopied_files:
                yield change
            continue
        if reason:
            unseen[reason].add(_top_of_unseen(path, looks))
        if new is not None and not is_folder(new) and _identity(new) in uncopied_files:
            if not reason:
                unseen[_MOVED].add(path)
        elif not reason:
            if old is not None and _is_special(old):
                unseen[_SPECIAL].add(path)
            yield change
        # A large new file can go, unless it may hold all that is left of what the step removed.
        elif not (old and old.unseen) and new is not None and new.unseen == TOO_LARGE and not uncopied:
            yield change


def _with_peers(changes: list[Change], before: View, unseen: dict[str, set[bytes]]) -> Iterator[Change]:
    names: dict[int, list[bytes]] = defaultdict(list)
    if any(change.before and change.before.links > 1 for change in changes):
        for path, entry in before.among(before.tree.linked):
            if is_file(entry):
                names[entry.inode].append(path)
    for change in changes:
        old, new = change.before, change.after
        if old is None or old.links == 1 or not is_file(old):
            yield change
            continue
        peers = tuple(sorted(set(names[old.inode]) - {change.path}))
        is_cut_off = len(peers) + 1 < old.links and (new is None or new.inode != old.inode)
        if is_cut_off and change.role is Role.EXACT and change.repository is None:
            unseen[_LINKED].add(change.path)
        yield replace(change, peers=peers)


def _is_of_a_cache(change: Change) -> bool:
    return change.repository is None and is_cache(change.path)


def _identity(entry: Entry) -> tuple[int, ...]:
    """What a rename leaves alone."""
    return entry.stamp[1:]


def _is_special(entry: Entry) -> bool:
    return stat.S_IFMT(entry.mode) in (stat.S_IFSOCK, stat.S_IFCHR, stat.S_IFBLK)


def _top_of_unseen(path: bytes, looks: tuple[View, View]) -> bytes:
    """Within a left-out folder, one level is enough to tell a person where to look."""
    folders = [folder for folder in above(path) if any((e := look.get(folder)) and e.unseen for look in looks)]
    return path if len(folders) < 2 else folders[-2]


def _outermost(paths: set[bytes]) -> set[bytes]:
    return {path for path in paths if paths.isdisjoint(above(path))}
