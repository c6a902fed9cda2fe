"""One step's change to a setting: its reads, its write and its undo."""

import time
from typing import Any

from rollback_ledger.connectors.graph.errors import GraphError, InTheWay
from rollback_ledger.connectors.graph.settings import Setting
from rollback_ledger.connectors.retrying import PATIENCE_SECONDS, backoff

_TRIES_ON_CONFLICT = 5


class Change:
    """`before` is `None` while the prior state is not known."""

    def __init__(self, setting: Setting, before: Any, wanted: Any) -> None:
        self._setting, self._before, self._wanted = setting, before, wanted

    def read_before_acting(self) -> Any:
        return self._read_before_writing(self._wanted)

    def read(self, *, in_doubt: bool) -> Any:
        state = self._setting.read()
        # A step in doubt needs no witness, so nothing else would show up a blind read.
        return self._interpret(self._setting.cross_checked(state) if in_doubt else state)

    def make(self) -> bool:
        """False if it was already so."""
        # The ledger will call such a step `unchanged`. Writing nothing keeps that true even if the read was stale.
        if self._before == self._wanted or not self._write(self._wanted):
            return False
        self._setting.check_outcome(self._before, self._wanted)
        return True

    def undo(self) -> None:
        if self._setting.needs_undo(self._before, self._wanted):
            self._write(self._before)

    def _write(self, state: Any) -> bool:
        """A 409 means that someone else wrote at the same moment, so each new try starts with a new look."""
        give_up_at = time.monotonic() + PATIENCE_SECONDS
        tries = 0
        while True:
            tries += 1
            try:
                return self._setting.write(state)
            except GraphError as error:
                if error.status != 409:
                    raise
                if tries == _TRIES_ON_CONFLICT:
                    raise GraphError(f"{error} It was tried {tries} times.", status=error.status) from None
                pause = error.retry_after or backoff(tries)
                if time.monotonic() + pause > give_up_at:
                    raise
            time.sleep(pause)
            if not self._is_still_due(state):
                return False

    def _is_still_due(self, state: Any) -> bool:
        try:
            found = self.read(in_doubt=False)
            if self._before is None or found in (self._before, self._wanted):
                return bool(found != state or self._read_before_writing(state) != state)
        except GraphError:
            return True
        raise InTheWay("Someone else changed it at the same moment, so it was left alone.")

    def _read_before_writing(self, state: Any) -> Any:
        found = self._setting.read_steadily()
        # The write would be skipped, and so could not show up a blind read.
        return self._interpret(self._setting.cross_checked(found) if found == state else found)

    def _interpret(self, state: Any) -> Any:
        return self._setting.interpret(state, self._before, self._wanted)
