"""What goes wrong, and how often. The seed picks a different mix for each simulation."""

from tests.simulation.scheduler import EPOCH, this_process

RATES = {
    "crash": 0.01,
    "freeze": 0.01,
    "duplicate": 0.1,
    "delay": 0.05,
    "lost write": 0.03,
    "lost acknowledgement": 0.03,
    "clock skew": 0.8,
    "zombie processor": 1.0,
    "stale read": 0.7,
    "failed read": 0.1,
    "hung call": 0.05,
    "failed action": 0.15,
    "late landing": 0.15,
    "late restore": 0.4,
    "refused retry": 0.7,
    "slow refusal": 0.12,
    "dropped reversal": 0.4,
    "failed reversal": 0.3,
    "edit by another": 1.0,
    "outage": 0.6,
    "clock step": 0.15,
    "partition lag": 0.04,
    "concurrent steps": 0.3,
    "repeated value": 0.8,
    "opposite action": 0.45,
    "async action": 0.5,
    "blind probe": 0.08,
    "probe by result": 0.12,
    "pause": 0.1,
    "poller without a copy": 0.6,
}
"""The chance of each, wherever it can strike, in a simulation that has it at all."""

RELAY_RATES = {"relay overtaken": 0.25, "relays stuck": 0.01}
"""The same for what only runs with children meet, on the Kafka style of log."""

DISRUPTIVE = {
    *("crash", "freeze", "delay", "lost write", "lost acknowledgement", "partition lag"),
    *("failed read", "hung call", "outage", "clock step"),
}
"""Those that can keep a watch from reading in time."""

STORMY_SECONDS = 60


class Faults:
    def __init__(self, random, scheduler, kinds=None, crash_at=None, rates=RATES):
        """`crash_at` counts the moments just before and just after each write, to the log or the world."""
        self.timeline = []
        self.calm_from = EPOCH + STORMY_SECONDS
        self.write_edges = 0
        self._rates = rates
        self._random, self._scheduler, self._crash_at = random, scheduler, crash_at
        self.gentle = kinds is None and random.random() < 0.25
        """Late landings, and nothing in a watch's way: only then can it be held to account."""
        self._kinds = {kind for kind in rates if random.random() < 0.5} if kinds is None else set(kinds)
        if self.gentle:
            self._kinds = self._kinds - DISRUPTIVE | {"late landing", "late restore", "refused retry"}

    def strike(self, kind):
        if (
            kind not in self._kinds
            or self._scheduler.now >= self.calm_from
            or self._random.random() >= self._rates[kind]
        ):
            return False
        self.note(kind)
        return True

    def note(self, name):
        """Count something that came about, and show it in the seed's story."""
        self.timeline.append((self._scheduler.now, name))

    def latency(self):
        return self._random.uniform(0.5, 8) if self.strike("delay") else self._random.uniform(0.001, 0.03)

    def at_write(self):
        """Called on both sides of every write, where the calling process may die or freeze."""
        process = this_process()
        process.require_alive()
        self.write_edges += 1
        if self.write_edges == self._crash_at:
            self.note("crash")
        if self.write_edges == self._crash_at or self.strike("crash"):
            process.kill()
            process.require_alive()
        if self.strike("freeze"):
            process.freeze(self._random.uniform(1, 30))
            process.sleep(0)
