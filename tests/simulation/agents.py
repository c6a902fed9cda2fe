"""What the agents do: jobs of a few calls each, which fail more often than not, and are sometimes tried again."""

from collections import defaultdict
from contextlib import suppress
from functools import partial
from inspect import iscoroutinefunction
from itertools import count, product
from typing import NamedTuple

from rollback_ledger import LedgerError, NotApplied
from rollback_producers.run import Run
from tests.simulation.history import Place
from tests.simulation.world import PLACE

_SHARED = {
    "write_file": "file",
    **dict.fromkeys(["grant", "grant_async", "revoke", "assign"], "access"),
    **dict.fromkeys(["configure", "configure_async", "adjust", "tune"], "setting"),
}
"""Actions on keys that everyone uses, each with its kind of key. The others get a new key at each call."""
_SHARED_KEYS = 2
_MENU = ("append_line", "write_file", "grant", "enrol", "configure", "ship", "adjust", "tune", "assign")
EXPECTED = (LedgerError, NotApplied, ConnectionError)


class GaveUp(Exception):
    """The agent's own failure."""


class ActionCall(NamedTuple):
    action: str
    key: int
    value: str


class Agents:
    def __init__(self, simulation):
        self.editable = []
        """Keys that outsiders may write to."""
        self.called = []
        self._random, self._faults, self._scheduler = simulation.random, simulation.faults, simulation.scheduler
        self._actions, self._truth = simulation.app.actions, simulation.world.truth
        self._on_a_host = simulation.on_a_host
        self._at_key = defaultdict(list)
        self._serial = count(1)

    def cast(self, crowded, spread):
        random = self._random
        menu = list(product(_MENU, range(_SHARED_KEYS)))
        if crowded:
            menu = [(random.choice([name for name in _MENU if name in _SHARED]), 0)]
        # A watch lasts only while a run is left alone with its resource, so here each job has one to itself.
        apart = self._faults.gentle and random.random() < 0.6
        for job in range(random.randint(2, 4)):
            if apart:
                menu = [(random.choice([name for name in _MENU if _SHARED.get(name) in ("access", "setting")]), job)]
            work = self._new_job(menu, crowded)
            self._on_a_host(random.uniform(0, spread), work)

    def _new_job(self, menu, crowded):
        random = self._random
        batches = [self._batch(*random.choice(menu)) for _ in range(random.randint(1, 4 - crowded))]
        return partial(self._job, batches=batches)

    def _batch(self, name, key):
        """Calls that are made at once."""
        together = 2 if name in _SHARED and self._faults.strike("concurrent steps") else 1
        return [ActionCall(self._variant(name), key, self._value(name)) for _ in range(together)]

    def _variant(self, name):
        strike, choice = self._faults.strike, self._random.choice
        if strike("blind probe"):
            name = choice(["invite", "invite_polled"])
        elif strike("probe by result"):
            name = choice(["open_ticket", "open_ticket_polled", "open_ticket_carefully"])
        elif name == "grant" and strike("opposite action"):
            name = "revoke"
        elif f"{name}_async" in self._actions and strike("async action"):
            name = f"{name}_async"
        if name.endswith("_polled"):
            self._faults.note("blind outside poller" if name == "invite_polled" else "outside poller by result")
        return name

    def _value(self, name):
        if _SHARED.get(name) in ("file", "setting") and self._faults.strike("repeated value"):
            return self._random.choice("AB")
        return f"value-{next(self._serial)}"

    def _job(self, host, batches, is_retry=False, paused=None):
        """One attempt, or the rest of a paused one. When it fails, it may be tried again at once, on any host."""
        random = self._random
        if paused is None:
            run, done = Run(host.session, f"run-{next(self._serial)}", random.choice([None, None, None, 20.0])), 0
        else:
            run, done = host.resume(paused[0]), paused[1]
        try:
            with run:
                if paused is not None:
                    self._faults.note("pause resumed")
                for number, batch in enumerate(batches[done:], done + 1):
                    self._perform(host, run, batch)
                    host.process.sleep(random.choice([0, 0, 0.5, 3]))
                    if self._faults.strike("pause"):
                        self._pause(
                            run, partial(self._job, batches=batches, is_retry=is_retry, paused=(run.id, number))
                        )
                        return
                if random.random() < (0.3 if is_retry else 0.75):
                    raise GaveUp
            self._truth.told_completed[run.id] = self._scheduler.now
        except (GaveUp, *EXPECTED):
            if not is_retry and random.random() < 0.6:
                self._on_a_host(0, partial(self._job, batches=batches, is_retry=True))

    def _pause(self, run, resume):
        seconds = self._random.uniform(3, 15)
        run.pause(seconds)
        if self._random.random() < 0.7:
            self._on_a_host(self._random.uniform(0, 1.2 * seconds), resume)
        else:
            self._faults.note("pause never resumed")

    def _perform(self, host, run, batch, attempts=()):
        steps = [partial(run.bind(self._step), host, run, call, attempts) for call in batch]
        if batch[0].action == "ship" and self._random.random() < 0.3:
            self._hold_back(run, attempts)
        elif self._random.random() < 0.2:
            # Nobody waits for these, so the run can end while they are in flight.
            for step in steps:
                host.process.start(partial(_ignoring_failure, step))
        else:
            others = [host.process.submit(step) for step in steps[1:]]
            steps[0]()
            for other in others:
                other.result()

    def _hold_back(self, run, attempts):
        key, held_back = f"ship-own-{next(self._serial)}", self._truth.held_back
        held_back[key] = Place(run.id, attempts, self._scheduler.now)
        run.defer(self._actions["ship"], key, "parcel")
        held_back[key] = held_back[key]._replace(latest=self._scheduler.now)

    def _step(self, host, run, call, attempts):
        action, key = self._actions[call.action], self._key(host, call)
        self.called.append(call.action)
        if call.action in (*_SHARED, "enrol"):
            self.editable.append(key)
        for other in dict.fromkeys(self._at_key[key]):
            self._faults.note("two steps of a run at one resource" if other == run.id else "two runs at one resource")
        self._at_key[key].append(run.id)
        PLACE.set(place := Place(run.id, attempts, self._scheduler.now))
        try:
            if iscoroutinefunction(action):
                host.process.run_awaitable(_at(place, run.bind(action), key, call.value)).result()
            else:
                action(key, call.value)
        finally:
            self._at_key[key].remove(run.id)

    def _key(self, host, call):
        if call.action not in _SHARED:
            return f"{call.action}-own-{next(self._serial)}"
        place = f"{host.session.site.id}/" if call.action == "write_file" else ""
        return f"{place}{_SHARED[call.action]}-{call.key}"


async def _at(place, action, *arguments):
    PLACE.set(place)
    await action(*arguments)


def _ignoring_failure(step):
    with suppress(*EXPECTED):
        step()
