"""Simulated outside systems for the rules about evidence and resources. Each keeps its true state."""

import threading
from time import monotonic

from rollback_ledger import Catalog, Seen
from rollback_ledger.casework import Casework
from tests.support.inside import state_of
from tests.support.waiting import until


def seen(applied):
    return Seen.APPLIED if applied else Seen.REVERSED


def check(ledger, step_id):
    """Have a step's real state read, and wait until that and every read that follows from it is answered."""
    client = ledger._runtime.client
    Casework(client, "someone").check(step_id)
    until(lambda: not state_of(client, step_id.rpartition(":")[0]).sets.active)


class Lagging:
    """One value, whose reads show a write only `lag` seconds after it."""

    def __init__(self, value, lag=0.0, now=monotonic):
        self.writes, self._lag, self._now = [(float("-inf"), value)], lag, now

    @property
    def value(self):
        return self.writes[-1][1]

    def write(self, value):
        self.writes.append((self._now() + self._lag, value))

    def read(self):
        return [value for shows_at, value in self.writes if shows_at <= self._now()][-1]


class Roles:
    """A user's role, set by an action that is undone from a snapshot. `during` is called inside that action."""

    def __init__(self, role="viewer", lag=0.0, now=monotonic, **options):
        self.role, self.restored, self.during = Lagging(role, lag, now), [], lambda role: None
        self.catalog = Catalog("roles")
        self.lock = threading.Lock()

        def restore(step):
            self.restored.append(step.before)
            self.role.write(step.before)

        defaults = {
            "snapshot": lambda step: self.role.read(),
            "restore": restore,
            "expect": lambda step: step.args["role"],
            "resource": lambda: "user",
            "settle": 0,
        }

        @self.catalog.stateful_external(**defaults | options)
        def set_role(role: str) -> None:
            self.during(role)
            self.role.write(role)

        self.set_role = set_role
