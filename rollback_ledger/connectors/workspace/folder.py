"""A folder whose steps are recorded by looking at it before and after. `Workspace` and the hooks are built on it."""

import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from rollback_ledger.connectors.files.errors import FileRefused, explaining, printable, refusing
from rollback_ledger.connectors.workspace import changes, journal
from rollback_ledger.connectors.workspace.entries import OUTSIDE, as_bytes, as_text, has_settled
from rollback_ledger.connectors.workspace.frames import Began, Change, Recorded, Rules
from rollback_ledger.connectors.workspace.journal import Journal
from rollback_ledger.connectors.workspace.policy import WorkspacePolicy
from rollback_ledger.connectors.workspace.scanning import take_look
from rollback_ledger.connectors.workspace.tree import Look
from rollback_ledger.connectors.workspace.undoing import Foresight, foresee_undos, paths_of
from rollback_producers.site import Site
from rollback_producers.step import Step
from rollback_schemas.errors import LedgerError

__all__ = ["Changes", "Folder", "Foresight", "Look", "foresee"]

_BESIDE_A_LEDGER = ("", "-wal", "-shm", "-journal", "-search")
_PATHS_IN_A_RESULT = 50


class Changes(NamedTuple):
    paths: tuple[str, ...]
    """What an undo restores."""
    unseen: tuple[str, ...]
    """Sentences about what it cannot."""

    def as_result(self) -> dict[str, Any]:
        return {"changed": len(self.paths), "paths": [printable(path) for path in self.paths[:_PATHS_IN_A_RESULT]]}


class Folder:
    """Safe from any thread and process. `root` has no links in it, and `ledger` is the ledger's file, if it has one."""

    def __init__(self, root: Path, site: Site, policy: WorkspacePolicy, ledger: Path | None = None) -> None:
        self.root = root
        self.site = site
        self.policy = policy
        self.own = tuple(path for path in _own_paths(site, ledger) if path.is_relative_to(root))
        """The ledger's own files within the folder, which are never looked at."""
        own = tuple(as_bytes(str(path.relative_to(root))) for path in self.own)
        self._rules = Rules(policy.leave_out, policy.max_file_bytes, own)

    def endangered(self, may_remove: Iterable[Path], written: Iterable[Path] = ()) -> Path | None:
        """One of the ledger's own paths that would be harmed if these were removed, and those written."""
        removed = [Path(os.path.realpath(path.parent), path.name) for path in may_remove]
        touched = [*removed, *(Path(os.path.realpath(path)) for path in written)]
        for own in filter(os.path.lexists, self.own):
            if any(map(own.is_relative_to, removed)) or any(path.is_relative_to(own) for path in touched):
                return own
        return None

    def look(self, *, keep: bool = True, quick: bool = False) -> Look:
        """To `keep` is to copy new content, so that a step can begin from this look, or else to raise `FileRefused`."""
        if self.root in self.own or self.root.is_relative_to(os.path.realpath(self.site.directory)):
            raise FileRefused(f"{self.root} is the ledger's own folder, so it cannot be a workspace.")
        with self._opened(before_a_step=keep) as opened:
            if keep and not self.root.is_dir():
                raise FileRefused(f"{self.root} is not a folder, so nothing was run. Make it first.")
            return take_look(opened, bytes(self.root), self._rules, self.policy if keep else None, quick=quick)

    def begin(self, step: Step, before: Look, *, exclusive: bool = False) -> None:
        """Once this returns, the step can be undone even if its process dies."""
        with self._opened(before_a_step=True) as opened:
            opened.view(before)
            opened.append(Began(step.idempotency_key, step.id, before.id, self._rules, time.time(), exclusive))

    def changed(self, before: Look, after: Look) -> tuple[str, ...]:
        with self._opened() as opened:
            found = changes.differences(opened.view(before), opened.view(after))
        return tuple(as_text(change.path) for change in found if not _is_outside(change))

    def record(
        self,
        key: str,
        before: Look,
        after: Look,
        *,
        only: Collection[str] | None = None,
        unsure: Collection[str] | bool = False,
    ) -> Changes:
        """Keep what a step changed. An undo leaves the `unsure` paths alone, and is then a conflict."""
        doubted = set() if isinstance(unsure, bool) else set(map(as_bytes, unsure))

        def is_unsure(change: Change) -> bool:
            return unsure is True or change.path in doubted or _predates_its_step(change, opened, key)

        with self._opened() as opened:
            kept = None if only is None else set(map(as_bytes, only))
            return record(opened, self.root, key, (before, after), kept, is_unsure)

    @contextmanager
    def _opened(self, *, before_a_step: bool = False) -> Iterator[Journal]:
        wording = refusing(self.root, self.site) if before_a_step else explained(self.root, self.site)
        with wording, journal_of(self.root, self.site) as opened:
            yield opened


def foresee(root: Path, site: Site, step_ids: Iterable[str]) -> dict[str, Foresight]:
    """What undoing these steps, newest first, would do. Those that have no record here are left out."""
    with explained(root, site), journal_of(root, site) as opened:
        return foresee_undos(opened, bytes(root), step_ids)


def journal_of(root: Path, site: Site) -> AbstractContextManager[Journal]:
    return journal.opened(site, journal.directory_for(site, root))


def explained(root: Path, site: Site) -> AbstractContextManager[None]:
    return explaining(root, site, "The folder may have changed.")


def record(
    opened: Journal,
    root: Path,
    key: str,
    looks: tuple[Look, Look],
    only: set[bytes] | None,
    is_unsure: Callable[[Change], bool],
    also_unseen: tuple[str, ...] = (),
) -> Changes:
    if key not in opened.steps:
        raise LedgerError(f"The snapshot from before the step is gone from {opened.directory}, so it cannot be undone.")
    recorded = opened.steps[key].recorded
    if recorded is None:
        views = opened.view(looks[0]), opened.view(looks[1])
        restorable, unseen = changes.between(views, bytes(root), opened.copies, only, is_unsure)
        opened.append(recorded := Recorded(key, restorable, (*unseen, *also_unseen)))
    return Changes(paths_of(recorded.changes), recorded.unseen)


def _predates_its_step(change: Change, opened: Journal, key: str) -> bool:
    """A quick look before the step can have missed someone's write, which the thorough one after it then finds."""
    began, old, new = opened.steps[key].began, change.before, change.after
    if not began.is_exclusive or opened.watcher is None or old is None or new is None or old.inode != new.inode:
        return False
    return old.stamp[0] < new.stamp[0] and has_settled(new.stamp[0], int(began.time * 1e9))


def _own_paths(site: Site, ledger: Path | None) -> list[Path]:
    directory = Path(os.path.realpath(site.directory))
    ledgers = [] if ledger is None else [Path(os.path.realpath(ledger))]
    if directory.name.endswith("-site"):
        ledgers.append(directory.with_name(directory.name.removesuffix("-site")))
    files = [path.with_name(path.name + end) for path in ledgers if not path.is_dir() for end in _BESIDE_A_LEDGER]
    return sorted({path.parent if path.parent.name == ".rollback-ledger" else path for path in (directory, *files)})


def _is_outside(change: Change) -> bool:
    return any(entry is not None and entry.unseen == OUTSIDE for entry in (change.before, change.after))
