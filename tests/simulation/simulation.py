"""One simulation: a few agents, people and outsiders at work on one ledger, with everything drawn from a seed."""

from collections import Counter
from functools import partial
from itertools import count
from random import Random
from typing import NamedTuple

from rollback_schemas import events
from tests.simulation.account import open_cases
from tests.simulation.agents import Agents
from tests.simulation.app import App
from tests.simulation.faults import DISRUPTIVE, RATES, RELAY_RATES, STORMY_SECONDS, Faults
from tests.simulation.hosts import Host, Site, simulated_runtime
from tests.simulation.judge import Violation, judge
from tests.simulation.kafka_style import Topic
from tests.simulation.machine import Machine
from tests.simulation.planning_agents import PlanningAgents
from tests.simulation.plans import SHAPES
from tests.simulation.scheduler import EPOCH, Process, Scheduler
from tests.simulation.sqlite_style import SharedFile
from tests.simulation.world import LONGEST_OUTAGE, World

_HOSTS = 2
_QUIET_SECONDS = 40
_LONGEST_SECONDS = 2_400
_OUTCOMES = """SELECT 'step ' || status FROM steps
    UNION ALL SELECT 'case ' || reason FROM steps WHERE reason IS NOT NULL
    UNION ALL SELECT 'verdict retracted' FROM steps WHERE retractions
    UNION ALL SELECT 'step withdrew for a rival' FROM events WHERE body LIKE '%got to the resource first%'
    UNION ALL SELECT 'undo waited for its turn' FROM events WHERE body LIKE '%"outcome":"postponed"%'
    UNION ALL SELECT 'undo held in an outage' FROM events WHERE body LIKE '%"outcome":"held"%'
    UNION ALL SELECT 'rewinds asked for' FROM events WHERE body LIKE '%"type":"rollback.rewind.%'
    UNION ALL SELECT 'child given up' FROM events WHERE body LIKE '%"type":"rollback.child.given-up"%'"""


class Result(NamedTuple):
    seed: int
    violations: list[Violation]
    runs: int
    tally: Counter
    """How often each fault struck, each outcome came about and each limit was met."""

    def complaint(self):
        lines = [f"Seed {self.seed} failed. Replay it with: python -m tests.simulation --seed {self.seed}"]
        return "\n".join([*lines, *(f"  {check}: {detail}" for check, detail in self.violations)])


def simulation_of(seed):
    """Every second hundred of seeds has runs with parts and children."""
    return (DividedSimulation if seed // 100 % 2 else Simulation)(seed)


def simulate(seed):
    return simulation_of(seed).run()


class Simulation:
    """Even seeds run on the SQLite style of log, and odd ones on the Kafka style."""

    def __init__(self, seed, **fault_options):
        self.seed = seed
        self.random, self.scheduler = Random(seed), Scheduler()
        self.faults = Faults(self.random, self.scheduler, **fault_options)
        self.world = World(self.random, self.scheduler, self.faults)
        self.app = App(self.world, watch_for=self.random.choice([0, 0, 10]))
        self.log = (Topic if seed % 2 else SharedFile)(self)
        self._sites = [Site("site")] * _HOSTS if self.log.one_machine else [Site(f"site{n}") for n in range(_HOSTS)]
        self._hosts = {}
        self._processes = []
        self._agents = Agents(self)
        self._machine = Machine(self.scheduler, uptime=500)
        self._clock_stepped = False
        self._serial = count(1)

    def run(self):
        try:
            with simulated_runtime():
                self._boot()
                self.cast()
                went_quiet = self._run_until_quiet()
            account = self.log.account()
        except Exception as error:
            error.add_note(Result(self.seed, [], 0, Counter()).complaint())
            raise
        finally:
            for process in self._processes:
                process.reap()
        self.world.truth.calm_from = self._recovered_at(DISRUPTIVE)
        judgement = judge(self.world.truth, account)
        if not went_quiet:
            judgement.violations.append(Violation("never quiet", f"it was still writing after {_LONGEST_SECONDS} s"))
        tally = Counter(kind for _, kind in self.faults.timeline) + judgement.limits
        tally.update(outcome for (outcome,) in self.log.queries.select(_OUTCOMES))
        return Result(self.seed, judgement.violations, len(account.runs), tally)

    def _boot(self):
        for number in range(_HOSTS):
            self._keep_running(f"host{number}", partial(self._boot_host, number))
        for number in range(self.log.processors):
            self._keep_running(f"processor{number}", partial(self.log.start_processor, number))

    def cast(self):
        """Schedule what the agents, the people and the outsiders do."""
        random = self.random
        # Races need a crowd, so in some simulations everyone wants the same resource at the same time.
        crowded = random.random() < 0.4
        spread = 3 if crowded else 15
        self._agents.cast(crowded, spread)
        for _ in range(random.randint(0, 4)):
            self.on_a_host(random.uniform(2, STORMY_SECONDS), self._person)
        for _ in range(random.randint(1, 6)):
            self.scheduler.after(random.uniform(0, spread + 10), self._outsider)
        self.scheduler.after(random.uniform(0, spread + 15), self._step_a_clock)
        # A step of the clock does the most harm while a reversal is being confirmed.
        self.world.on_undo = lambda: self.scheduler.after(random.uniform(0, 2), self._step_a_clock)
        self.scheduler.after(random.uniform(0, spread + 3), self._outage)

    def _run_until_quiet(self):
        while self.scheduler.now < EPOCH + _LONGEST_SECONDS:
            self.scheduler.run_until(self.scheduler.now + _QUIET_SECONDS / 4)
            written_at = max(self.log.written_at.values(), default=0)
            troubled_until = max(self.faults.calm_from, self._recovered_at(DISRUPTIVE))
            if self.log.has_relays_on_the_way:
                continue
            if self.scheduler.now > max(written_at + _QUIET_SECONDS, troubled_until + _QUIET_SECONDS / 4):
                # A pause ends at a time of day, so a step of the clock may rightly put that off by an hour.
                overdue = self.log.queries.runs(status="paused") if self._clock_stepped else ()
                if not overdue:
                    return True
                for row in overdue:
                    self.on_a_host(
                        0, partial(Host.say, run_id=row.run_id, data=events.RollbackRequested(by="a person"))
                    )
        return False

    def _recovered_at(self, kinds):
        """By when the last of these faults has run its course, with every process back."""
        return max((time + LONGEST_OUTAGE for time, kind in self.faults.timeline if kind in kinds), default=EPOCH)

    def _keep_running(self, name, boot):
        """Start a process, and start it again some time after each crash, with nothing of its memory."""
        machine = self._machine
        if not self.log.one_machine:
            skew = self.random.uniform(-15, 15) * self.faults.strike("clock skew")
            machine = Machine(self.scheduler, skew, uptime=self.random.uniform(10, 10_000))
        process = Process(self.scheduler, f"{name}.{next(self._serial)}", machine)
        self._processes.append(process)
        process.on_death = lambda: self.scheduler.after(
            self.random.choice([0.1, 3, LONGEST_OUTAGE]), partial(self._keep_running, name, boot)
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

    def _person(self, host):
        host.log.sync()
        queries, random = host.log.queries, self.random
        cases, completed = open_cases(queries), queries.runs(status="completed")
        if cases and random.random() < 0.8:
            case = random.choice(cases)
            who = {"step": case.step, "by": "a person"}
            answer = events.CaseResolved(**who, outcome=random.choice(["compensated", "waived"]), note="Done.")
            acts = [*[events.CaseRetried(**who)] * 3, events.CaseClaimed(**who), events.CheckRequested(**who), answer]
            host.say(case.run_id, random.choice(acts))
        elif runs := completed or queries.runs():
            host.say(random.choice(runs).run_id, events.RollbackRequested(by="a person"))

    def _outsider(self):
        if self._agents.editable and self.faults.strike("edit by another"):
            self.world.edit(self.random.choice(self._agents.editable))

    def _step_a_clock(self):
        alive = [process for process in self._processes if process.alive]
        if alive and self.faults.strike("clock step"):
            seconds = self.random.choice([-1, 1]) * self.random.choice([3, 20, 300, 3_600])
            self.faults.note("clock stepped forward" if seconds > 0 else "clock stepped back")
            self.random.choice(alive).machine.step(seconds)
            self._clock_stepped = True

    def _outage(self):
        if self.faults.strike("outage"):
            self.world.begin_outage(self.random.choice(self._agents.called or ["grant"]))


class DividedSimulation(Simulation):
    """Its agents back out of parts of their runs, and hand work to children."""

    def __init__(self, seed, shapes=None, **fault_options):
        super().__init__(seed, rates=RATES | RELAY_RATES, **fault_options)
        shapes = shapes or self.random.sample(SHAPES, self.random.randint(1, len(SHAPES)))
        self._agents = PlanningAgents(self, shapes)

    def cast(self):
        super().cast()
        # A retry in a part meets what the run has done since, so people are busier here.
        for _ in range(self.random.choice([0, 3, 10])):
            self.on_a_host(self.random.uniform(2, STORMY_SECONDS), self._person)
