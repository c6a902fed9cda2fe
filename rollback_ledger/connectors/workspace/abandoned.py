"""What becomes of a step that began and was never recorded, as when its process was killed."""

import time
from contextlib import suppress
from pathlib import Path

from rollback_ledger.connectors.workspace.entries import above, is_folder, join, latest_time_for, status_of
from rollback_ledger.connectors.workspace.folder import record
from rollback_ledger.connectors.workspace.frames import Change
from rollback_ledger.connectors.workspace.journal import Journal, StepRecord
from rollback_ledger.connectors.workspace.processes import left_running
from rollback_ledger.connectors.workspace.scanning import take_look
from rollback_ledger.connectors.workspace.tree import Look
from rollback_producers import disk
from rollback_producers.errors import RetryAfter
from rollback_schemas.errors import LedgerError

_NANOSECONDS_OF_GRACE = 5 * 10**9


def sign_of_life(directory: Path, key: str) -> Path:
    return directory / f"alive-{disk.name_for(key)}"


def close_all(journal: Journal, root: Path) -> None:
    """For whoever has just got the turn, so that no other work is mixed up with theirs."""
    for step in list(journal.steps.values()):
        if step.recorded is None and step.began.is_exclusive and not left_running(step.began.key):
            with suppress(LedgerError, OSError):  # Its own undo says why.
                _close(journal, root, step)


def close_after_grace(journal: Journal, root: Path, step: StepRecord) -> None:
    """A command outlives its agent. It is given a little time to end, and is otherwise on record as left running."""
    running = ", ".join(left_running(step.began.key))
    if running and time.time_ns() - _last_alive(journal, step) < _NANOSECONDS_OF_GRACE:
        raise RetryAfter(0.25)
    _close(journal, root, step, (f"It left {running} running.",) if running else ())


def _last_alive(journal: Journal, step: StepRecord) -> int:
    sign = sign_of_life(journal.directory, step.began.key)
    return sign.stat().st_ctime_ns if sign.exists() else 0


def _close(journal: Journal, root: Path, step: StepRecord, also_unseen: tuple[str, ...] = ()) -> None:
    """Record a step that never got to it. Only a change that is older than its last sign of life is surely its own."""
    began, top = step.began, bytes(root)
    after = take_look(journal, top, began.rules, None, quick=False)
    alive_until = _last_alive(journal, step)
    before = journal.view(Look(began.look))

    def is_later(path: bytes) -> bool:
        try:
            # A removal shows in the time of the nearest folder that is left.
            status = next(filter(None, (status_of(join(top, one)) for one in (path, *above(path)))), None)
        except PermissionError:
            return True
        return status is None or latest_time_for(status.st_ctime_ns) >= alive_until

    def is_unsure(change: Change) -> bool:
        # A folder that was moved brings its files' old times along.
        folders = (path for path in above(change.path) if is_another_folder(path))
        return is_later(change.path) or any(map(is_later, folders))

    def is_another_folder(path: bytes) -> bool:
        old, new = before.get(path), journal.tree.entries.get(path)
        return new is not None and (old is None or not is_folder(old) or old.inode != new.inode)

    record(journal, root, began.key, (Look(began.look), after), None, is_unsure, also_unseen)
    sign_of_life(journal.directory, began.key).unlink(missing_ok=True)
