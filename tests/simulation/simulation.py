"""One simulation: a few agents, people and outsiders at work on one ledger, with everything drawn from a seed."""

from collections import Counter
from contextlib import suppress
from functools import partial
from itertools import count, product
from random import Random
from typing import NamedTuple

from rollback_ledger import LedgerError, NotApplied
from rollback_producers.run import Run
from rollback_schemas import events
from tests.simulation.faults import STORMY_SECONDS, Faults
from tests.simulation.hosts import Host, Site, simulated_runtime
from tests.simulation.judge import Violation, judge
from tests.simulation.kafka_style import KafkaLog
from tests.simulation.scheduler import EPOCH, Process, Scheduler
from tests.simulation.sqlite_style import SqliteLog
from tests.simulation.world import App, World

_HOSTS = 2
_SHARED_KEYS = 2
_SHARED = ("write_file", "grant", "configure")
_QUIET_SECONDS = 40
_LONGEST_OUTAGE = 45
_LONGEST_SECONDS = 1_200
_OUTCOMES = """SELECT 'step ' || status FROM steps
    UNION ALL SELECT 'case ' || reason FROM steps WHERE reason IS NOT NULL
    UNION ALL SELECT 'verdict retracted' FROM steps WHERE retractions"""
_EXPECTED = (LedgerError, NotApplied, ConnectionError)


class GaveUp(Exception):
    """The agent's own failure."""


class Result(NamedTuple):
    seed: int
    violations: list[Violation]
    runs: int
    tally: Counter
    """How often each fault struck, each outcome came about and each limit was met."""

    def complaint(self):
        lines = [f"Seed {self.seed} failed. Replay it with: python -m tests.simulation --seed {self.seed}"]
        return "\n".join([*lines, *(f"  {check}: {detail}" for check, detail in self.violations)])


def simulate(seed):
    return Simulation(seed).run()


class Simulation:
    """Even seeds run on the SQLite style of log, and odd ones on the Kafka style."""

    def __init__(self, seed, **fault_options):
        self.seed = seed
        self.random, self.scheduler = Random(seed), Scheduler()
        self.faults = Faults(self.random, self.scheduler, **fault_options)
        self.world = World(self.random, self.scheduler, self.faults)
        self.app = App(self.world, watch_for=self.random.choice([0, 0, 10]))
        self.log = (KafkaLog if seed % 2 else SqliteLog)(self)
        self._sites = [Site("site")] * _HOSTS if self.log.one_machine else [Site(f"site{n}") for n in range(_HOSTS)]
        self._hosts = {}
        self._processes = []
        self._keys = []
        self._serial = count(1)

    def run(self):
        try:
            with simulated_runtime():
                self._boot()
                self.cast()
                self._run_until_quiet()
            account = self.log.account()
        except Exception as error:
            error.add_note(Result(self.seed, [], 0, Counter()).complaint())
            raise
        finally:
            for process in self._processes:
                process.reap()
        self.world.truth.calm_from = self._troubled_until()
        judgement = judge(self.world.truth, account)
        tally = Counter(kind for _, kind in self.faults.timeline) + judgement.limits
        tally.update(outcome for (outcome,) in self.log.queries.select(_OUTCOMES))
        return Result(self.seed, judgement.violations, len(account.runs), tally)

    def _boot(self):
        for number in range(_HOSTS):
            self._keep_running(f"host{number}", partial(self._boot_host, number))
        for number in range(self.log.processors):
            self._keep_running(f"processor{number}", partial(self.log.connect, decides=True))

    def cast(self):
        """Schedule what the agents, the people and the outsiders do."""
        random = self.random
        # Races need a crowd, so in some simulations everyone wants the same resource at the same time.
        crowded = random.random() < 0.4
        spread = 3 if crowded else 15
        menu = [(random.choice(_SHARED), 0)] if crowded else list(product(self.app.actions, range(_SHARED_KEYS)))
        for _ in range(random.randint(2, 4)):
            calls = [
                (*random.choice(menu), f"value-{next(self._serial)}") for _ in range(random.randint(1, 4 - 2 * crowded))
            ]
            self.on_a_host(random.uniform(0, spread), partial(self._job, calls=calls))
        for _ in range(random.randint(0, 4)):
            self.on_a_host(random.uniform(2, STORMY_SECONDS), self._person)
        for _ in range(random.randint(1, 6)):
            self.scheduler.after(random.uniform(0, spread + 10), self._outsider)

    def _run_until_quiet(self):
        while self.scheduler.now < EPOCH + _LONGEST_SECONDS:
            self.scheduler.run_until(self.scheduler.now + _QUIET_SECONDS / 4)
            ((written_at,),) = self.log.queries.select("SELECT coalesce(max(arrived_at), 0) FROM events")
            if self.scheduler.now > max(written_at + _QUIET_SECONDS, self._troubled_until() + _QUIET_SECONDS / 4):
                return
        raise AssertionError(f"The ledger was still being written to after {_LONGEST_SECONDS} s.")

    def _troubled_until(self):
        """By when the last fault that struck has run its course, with every process back."""
        struck_at = max((time for time, _ in self.faults.timeline), default=EPOCH)
        return max(self.faults.calm_from, struck_at + _LONGEST_OUTAGE)

    def _keep_running(self, name, boot):
        """Start a process, and start it again some time after each crash, with nothing of its memory."""
        skewed = not self.log.one_machine and self.faults.strike("clock skew")
        process = Process(self.scheduler, f"{name}.{next(self._serial)}", self.random.uniform(-15, 15) * skewed)
        self._processes.append(process)
        process.on_death = lambda: self.scheduler.after(
            self.random.choice([0.1, 3, _LONGEST_OUTAGE]), partial(self._keep_running, name, boot)
        )
        boot(process)

    def _boot_host(self, number, process):
        host = self._hosts[number] = Host(process, self.log.connect(process), self.app.catalog, self._sites[number])
        if number == 0:
            process.start(partial(host.poll_from_outside, self.world))

    def on_a_host(self, delay, work):
        def begin():
            host = self._hosts[self.random.randrange(_HOSTS)]
            host.process.start(partial(work, host))

        self.scheduler.after(delay, begin)

    def _job(self, host, calls, is_retry=False):
        """One attempt. When it fails, the same calls may be tried again at once, on any host."""
        random = self.random
        run = Run(host.session, f"run-{next(self._serial)}", random.choice([None, None, None, 20.0]))
        try:
            with run:
                for name, key, value in calls:
                    self._step(host, run, name, key, value)
                    host.process.sleep(random.choice([0, 0, 0.5, 3]))
                if random.random() < (0.3 if is_retry else 0.75):
                    raise GaveUp
            self.world.truth.told_completed[run.id] = self.scheduler.now
        except (GaveUp, *_EXPECTED):
            if not is_retry and random.random() < 0.6:
                self.on_a_host(0, partial(self._job, calls=calls, is_retry=True))

    def _step(self, host, run, name, key, value):
        action = self.app.actions[name]
        place = f"{host.session.site.id}/" if name == "write_file" else ""
        key = f"{place}{name}-{key if name in _SHARED else f'own-{next(self._serial)}'}"
        if name in (*_SHARED, "enrol"):
            self._keys.append(key)

        def in_the_background():
            with suppress(*_EXPECTED):
                action(key, value)

        if name == "ship" and self.random.random() < 0.3:
            run.defer(action, key, value)
        elif name not in _SHARED and self.random.random() < 0.2:
            host.process.start(run.bind(in_the_background))
        else:
            action(key, value)

    def _person(self, host):
        queries, random = host.backend.queries, self.random
        cases, completed = queries.open_cases(), queries.runs(status="completed")
        if cases and random.random() < 0.8:
            case = random.choice(cases)
            who = {"step": case.step, "by": "a person"}
            answer = events.CaseResolved(**who, outcome=random.choice(["compensated", "waived"]), note="Done.")
            acts = [*[events.CaseRetried(**who)] * 3, events.CaseClaimed(**who), events.CheckRequested(**who), answer]
            host.say(case.run_id, random.choice(acts))
        elif runs := completed or queries.runs():
            host.say(random.choice(runs).run_id, events.RollbackRequested(by="a person"))

    def _outsider(self):
        if self._keys and self.faults.strike("edit by another"):
            self.world.edit(self.random.choice(self._keys))
