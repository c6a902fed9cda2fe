"""One step or undo at a time in a folder, across threads and processes."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rollback_ledger.connectors.files.errors import refusing
from rollback_ledger.connectors.workspace import abandoned
from rollback_ledger.connectors.workspace.folder import Changes, Folder, journal_of
from rollback_ledger.connectors.workspace.journal import directory_for
from rollback_producers.errors import ResourceBusy
from rollback_producers.site import Site
from rollback_producers.step import Step
from rollback_producers.waiting import complete

_SECONDS_BETWEEN_SIGNS_OF_LIFE = 0.01
_TURNS: dict[tuple[int, Path], "Turn"] = {}
"""By process and journal."""


@contextmanager
def locked(site: Site, journal_directory: Path, patience: float) -> Iterator[None]:
    give_up_at = time.monotonic() + patience

    async def pause(seconds: float) -> None:
        if time.monotonic() >= give_up_at:
            raise ResourceBusy(f"Another step has had the folder for {patience:g} s. To wait longer, raise `timeout`.")
        time.sleep(seconds)

    release = complete(site.lock_step(f"turn\n{journal_directory.name}", pause))
    try:
        yield
    finally:
        release()


@contextmanager
def taking_turn(folder: Folder, patience: float, *, is_plain: bool) -> Iterator["Turn"]:
    """Begins with the snapshot, and so raises `FileRefused` if there can be none."""
    directory = directory_for(folder.site, folder.root)
    with locked(folder.site, directory, patience), ExitStack() as held:
        with refusing(folder.root, folder.site), journal_of(folder.root, folder.site) as journal:
            abandoned.close_all(journal, folder.root)
        turn = _TURNS[os.getpid(), directory] = Turn(folder, held, is_plain=is_plain)
        held.callback(_TURNS.pop, (os.getpid(), directory))
        yield turn


def turn_in(root: Path, site: Site) -> "Turn | None":
    """The one that some thread of this process has."""
    return _TURNS.get((os.getpid(), directory_for(site, root)))


class Turn:
    """One of its two looks stats every file, and the other goes by inotify.

    Inotify misses nothing of a plain command, one that is known to stay in the folder, so there the first is the
    thorough one. Of any other work it is the second.
    """

    def __init__(self, folder: Folder, held: ExitStack, *, is_plain: bool) -> None:
        self.folder = folder
        self.step: Step | None = None
        self.thread = threading.current_thread()
        self.place_in_run: object = None
        self._held = held
        self._is_plain = is_plain
        self._before = folder.look(quick=not is_plain)
        self._is_ending = self._is_recorded = False
        self._guests = 0
        self._guests_changed = threading.Condition()

    def begin(self, step: Step) -> None:
        self.folder.begin(step, self._before, exclusive=True)
        self.step = step
        self._held.enter_context(self._showing_life(step.idempotency_key))

    @contextmanager
    def joined(self) -> Iterator[bool]:
        """For work within the step's block, which may be on another thread. False if it has come too late."""
        with self._guests_changed:
            is_in_time = not self._is_ending
            self._guests += is_in_time
        try:
            yield is_in_time
        finally:
            with self._guests_changed:
                self._guests -= is_in_time
                self._guests_changed.notify_all()

    def record(self, *, unsure: bool = False) -> Changes:
        assert self.step is not None
        with self._guests_changed:
            self._is_ending = True
            self._guests_changed.wait_for(lambda: not self._guests)
        after = self.folder.look(keep=False, quick=self._is_plain)
        changes = self.folder.record(self.step.idempotency_key, self._before, after, unsure=unsure)
        self._is_recorded = True
        return changes

    @contextmanager
    def _showing_life(self, key: str) -> Iterator[None]:
        """Keeps touching a file. If the process dies, its time says until when changes were surely the step's."""
        sign = abandoned.sign_of_life(directory_for(self.folder.site, self.folder.root), key)
        sign.touch(0o600)
        stop = threading.Event()

        def keep_touching() -> None:
            with suppress(OSError):
                while not stop.wait(_SECONDS_BETWEEN_SIGNS_OF_LIFE):
                    os.utime(sign)
                os.utime(sign)

        toucher = threading.Thread(target=keep_touching, name="rollback-ledger-workspace", daemon=True)
        toucher.start()
        try:
            yield
        finally:
            stop.set()
            toucher.join()
            if self._is_recorded:
                sign.unlink(missing_ok=True)
