"""Values that take too long to work out for every request."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from time import monotonic
from typing import Generic, TypeVar

_Value = TypeVar("_Value")

_LONGEST_REST_SECONDS = 60.0


class Background(Generic[_Value]):
    """Computes a value on a thread, on demand, once for all who ask at the same time."""

    def __init__(self, compute: Callable[[], _Value], *, rest_factor: float = 0.0) -> None:
        """A value is kept for `rest_factor` times as long as it took, up to a minute, to bound its share of a core."""
        self._compute = compute
        self._rest_factor = rest_factor
        self._lock = threading.Lock()
        self._version: object = None
        self._rest_until = 0.0
        self._newest: Future[_Value] | None = None
        self._finished: Future[_Value] | None = None

    def refresh(self, version: object) -> Future[_Value]:
        """The newest attempt. Another begins if that one has ended, has rested, and failed or had another version."""
        with self._lock:
            newest = self._newest
            if newest is not None:
                if not newest.done() or monotonic() < self._rest_until:
                    return newest
                if version == self._version and newest.exception() is None:
                    return newest
            self._version = version
            attempt: Future[_Value] = Future()
            self._newest = attempt
            threading.Thread(target=self._run, args=(attempt,), name="rollback-ledger-server", daemon=True).start()
            return attempt

    def get(self, version: object, patience: float) -> _Value | None:
        """A new value if it is ready in time, or else the one before it, if any."""
        wait([self.refresh(version)], patience)
        return None if self._finished is None else self._finished.result()

    def _run(self, attempt: Future[_Value]) -> None:
        began = monotonic()
        try:
            value = self._compute()
        except Exception as error:
            self._finished = attempt
            attempt.set_exception(error)
        else:
            self._rest_until = monotonic() + min(_LONGEST_REST_SECONDS, self._rest_factor * (monotonic() - began))
            self._finished = attempt
            attempt.set_result(value)
