"""Catches a copy up for callers that must not block. Those who ask at about the same time share one round."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from time import sleep

_BUSY_CALLERS = 2
_SECONDS_BETWEEN_BUSY_ROUNDS = 0.015
"""A round costs the client as much as many events do, so under load the next one fills first."""


class CatchingUp:
    def __init__(self, sync: Callable[[], None]) -> None:
        self._sync = sync
        self._asked: SimpleQueue[Future[None] | None] = SimpleQueue()
        threading.Thread(target=self._serve, name="rollback-ledger-sync", daemon=True).start()

    def ask(self) -> Future[None]:
        future: Future[None] = Future()
        future.set_running_or_notify_cancel()
        self._asked.put(future)
        return future

    def close(self) -> None:
        self._asked.put(None)

    def _serve(self) -> None:
        while True:
            asked = [self._asked.get()]
            asked += [self._asked.get() for _ in range(self._asked.qsize())]
            if futures := [future for future in asked if future is not None]:
                self._answer(futures)
            if len(futures) >= _BUSY_CALLERS:
                sleep(_SECONDS_BETWEEN_BUSY_ROUNDS)
            if None in asked:
                return

    def _answer(self, futures: list[Future[None]]) -> None:
        try:
            self._sync()
        except Exception as error:
            for future in futures:
                future.set_exception(error)
        else:
            for future in futures:
                future.set_result(None)
