"""An app whose undos tell their order, and can be held up. Its outside world is a list in memory."""

import threading
from contextlib import contextmanager

import pytest

from rollback_ledger import Catalog
from tests.support.waiting import PATIENCE


class OutOfStock(Exception):
    pass


class Gate:
    def __init__(self):
        self.reached, self._open = threading.Event(), threading.Event()

    def open(self):
        self._open.set()

    def pass_through(self):
        self.reached.set()
        assert self._open.wait(PATIENCE)


class Notes:
    """Apps that share `world` note their undos in one order."""

    def __init__(self, name="notes", world=None):
        self.notes, self.undone = (world.notes, world.undone) if world else ([], [])
        self.catalog, self.during, self._gates = Catalog(name), None, {}

        def erase(step):
            note = step.args["note"]
            if note in self._gates:
                self._gates[note].pass_through()
            self.notes.remove(note)
            self.undone.append(note)

        async def erase_async(step):
            erase(step)

        @self.catalog.file_state(undo=erase, timeout=2 * PATIENCE)
        def write(note: str) -> None:
            self.notes.append(note)

        @self.catalog.file_state(undo=erase_async)
        async def write_async(note: str) -> None:
            if self.during:
                await self.during(note)
            self.notes.append(note)

        @self.catalog.true_side_effect(next_steps=["Take it back."])
        def announce(note: str) -> None:
            self.notes.append(note)

        self.write, self.write_async, self.announce = write, write_async, announce

    def hold(self, note):
        return self._gates.setdefault(note, Gate())


@contextmanager
def failed_attempt(run):
    """An attempt that fails at the end of its block, and must be wholly undone."""
    with pytest.raises(OutOfStock), run.attempt(timeout=PATIENCE):
        yield
        raise OutOfStock
