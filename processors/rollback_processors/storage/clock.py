"""A store's steady clock, which stamps arrivals and keeps timers. It never gains on real time, nor runs backwards.

It is the machine's monotonic clock plus an offset that the file keeps, so all of the file's processes agree on it. It
starts at the wall time, and drifts from that with each step of the wall clock and each reboot.
"""

import sqlite3

from rollback_producers.clock import Clock

_NOTICED_STEP_SECONDS = 1.0


class SteadyClock:
    def __init__(self, clock: Clock) -> None:
        self.machine = clock
        self._setting: tuple[float, float] | None = None
        self._ahead_of_monotonic = clock.now() - clock.monotonic()
        self._behind_wall = 0.0

    def now(self) -> float:
        return self.machine.monotonic() + self._ahead_of_monotonic

    def to_monotonic(self, moment: float) -> float:
        return moment - self._ahead_of_monotonic

    def wall_lead(self) -> float:
        return self.machine.now() - self.now()

    def wall_has_stepped(self) -> bool:
        return abs(self.wall_lead() - self._behind_wall) > _NOTICED_STEP_SECONDS

    def follow(self, connection: sqlite3.Connection) -> None:
        """Take up the file's setting, which is another process's, or from before a reboot or a move."""
        setting = connection.execute("SELECT * FROM clock").fetchone()
        if setting is not None and setting == self._setting:
            return
        latest = connection.execute("SELECT arrived_at FROM events ORDER BY position DESC LIMIT 1").fetchone()
        monotonic, wall = self.machine.monotonic(), self.machine.now()
        ahead, behind = setting or (wall - monotonic, 0.0)
        would_gain = self._setting is None or ahead > self._ahead_of_monotonic
        if would_gain and monotonic + ahead > wall - behind + _NOTICED_STEP_SECONDS:
            ahead = wall - behind - monotonic  # One of the two is wrong, and only the slower is sure to be safe.
        self._ahead_of_monotonic = ahead if latest is None else max(ahead, latest[0] - monotonic)
        if self._setting is None:
            self._behind_wall = behind
        self._setting = setting
        if setting is None or self._ahead_of_monotonic != setting[0]:
            self._save(connection)

    def accept_wall_step(self, connection: sqlite3.Connection) -> None:
        self._behind_wall = self.wall_lead()
        self._save(connection)

    def _save(self, connection: sqlite3.Connection) -> None:
        self._setting = (self._ahead_of_monotonic, self.wall_lead())
        connection.execute(
            "REPLACE INTO clock (rowid, ahead_of_monotonic, behind_wall) VALUES (1, ?, ?)", self._setting
        )
