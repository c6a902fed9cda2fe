"""A machine's two clocks."""


class Machine:
    """The wall clock is off by `skew`, and can be stepped. The monotonic one counts from boot, and never steps."""

    def __init__(self, scheduler, skew=0.0, uptime=0.0):
        self._scheduler, self._skew = scheduler, skew
        self._booted_at = scheduler.now - uptime

    def wall(self):
        return self._scheduler.now + self._skew

    def monotonic(self):
        return self._scheduler.now - self._booted_at

    def step(self, seconds):
        self._skew += seconds
