"""What can keep a repository's state from being restored, though each part of it is as the step left it."""

from collections.abc import Iterable
from typing import NamedTuple

from rollback_ledger.connectors.workspace import git
from rollback_ledger.connectors.workspace.entries import is_file, join, needs_copy
from rollback_ledger.connectors.workspace.frames import Change, Role
from rollback_ledger.connectors.workspace.present import Present
from rollback_ledger.connectors.workspace.repositories import is_lock, is_object, name_in

LOCKED = "Git is at work, or has crashed and left the lock {}."
_NEW_REFS = "Someone has added {} since."
_CHECKED_OUT = "Someone has {} checked out."
_PRUNED = "Git has since deleted commits or files that the earlier state of {} needs."


class Obstacle(NamedTuple):
    reason: str
    paths: set[bytes]


def is_going(repository: bytes, todo: Iterable[Change]) -> bool:
    """Whether the step made it, so that its undo removes it."""
    head = join(repository, b"HEAD")
    return any(change.path == head and change.before is None for change in todo)


def restores_an_object(change: Change) -> bool:
    return change.repository is not None and change.before is not None and is_object(_name(change))


def obstacle(repository: bytes, changes: list[Change], todo: list[Change], present: Present) -> Obstacle | None:
    """`changes` are all of the step's in this repository, and `todo` those that would be restored."""
    if all(change.role is Role.INCIDENTAL for change in todo) or present.entry(join(repository, b"HEAD")) is None:
        return None
    ours = {change.path for change in todo}
    guarded = {*present.children(repository), *(change.path + b".lock" for change in todo if change.role is Role.REF)}
    if locks := {path for path in guarded - ours if is_lock(path) and present.entry(path)}:
        return Obstacle(LOCKED, locks)
    if is_going(repository, todo):
        refs = {join(repository, name) for name in present.refs(repository).packed}
        refs.update(path for path in present.below(join(repository, b"refs")) if is_file(present.entry(path)))
        added = {path for path in refs - ours if not name_in(repository, path).startswith(b"refs/remotes/")}
        return Obstacle(_NEW_REFS, added) if added else None
    heads = {join(folder, b"HEAD") for folder in (repository, *present.children(join(repository, b"worktrees")))}
    others = heads - {change.path for change in changes}
    branches = {join(repository, (present.read(head) or b"").strip().removeprefix(b"ref: ")) for head in others}
    if in_use := {one.path for one in todo if one.role is Role.REF and one.path in branches}:
        return Obstacle(_CHECKED_OUT, in_use)
    # An undo brings the objects back first, and then asks again.
    if not any(map(restores_an_object, todo)):
        needed = {name for change in todo for name in _objects_needed(change, present)}
        if git.lacks_objects(join(present.root, repository), needed):
            return Obstacle(_PRUNED, {repository})
    return None


def _objects_needed(change: Change, present: Present) -> set[bytes]:
    old, name = change.before, _name(change)
    if old is not None and change.role is Role.REF:
        return {old.content} if git.OBJECT_ID.fullmatch(old.content) else set()
    if old is None or not needs_copy(old) or not (name in (b"HEAD", b"index") or name.startswith(b"logs/")):
        return set()
    contents = present.copies.read(old.content), present.read(change.path) or b""
    if change.role is Role.INDEX:
        then, now = (git.staged_objects(join(present.root, change.repository or b""), index) for index in contents)
    else:
        # A line of a reflog begins with two ids. Its message can hold others.
        then, now = ({*git.OBJECT_ID.findall(b" ".join(_leading_words(text)))} for text in contents)
    return then - now


def _leading_words(text: bytes) -> list[bytes]:
    return [word for line in text.splitlines() if not line.startswith(b"ref:") for word in line.split(b" ")[:2]]


def _name(change: Change) -> bytes:
    return name_in(change.repository or b"", change.path)
