"""Catches a copy up for callers that must not block. Those who ask at about the same time share one round."""

import threading
from collections.abc import Callable
from queue import SimpleQueue
from time import sleep

from rollback_producers.pending import Pending

_BUSY_CALLERS = 2
_SECONDS_BETWEEN_BUSY_ROUNDS = 0.015
"""A round costs the client as much as many events do, so under load the next one fills first."""


class CatchingUp:
    def __init__(self, sync: Callable[[], None]) -> None:
        self._sync = sync
        self._asked: SimpleQueue[Pending[None] | None] = SimpleQueue()
        threading.Thread(target=self._serve, name="rollback-ledger-sync", daemon=True).start()

    def ask(self) -> Pending[None]:
        pending: Pending[None] = Pending()
        self._asked.put(pending)
        return pending

    def close(self) -> None:
        self._asked.put(None)

    def _serve(self) -> None:
        while True:
            asked = [self._asked.get()]
            asked += [self._asked.get() for _ in range(self._asked.qsize())]
            if waiting := [pending for pending in asked if pending is not None]:
                self._answer(waiting)
            if len(waiting) >= _BUSY_CALLERS:
                sleep(_SECONDS_BETWEEN_BUSY_ROUNDS)
            if None in asked:
                return

    def _answer(self, waiting: list[Pending[None]]) -> None:
        try:
            self._sync()
        except Exception as error:
            for pending in waiting:
                pending.set_exception(error)
        else:
            for pending in waiting:
                pending.set_result(None)
