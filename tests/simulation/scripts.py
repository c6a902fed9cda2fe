"""Simulations of one plan that is written out, for tests that are about one situation."""

from functools import partial

from tests.simulation.agents import ActionCall
from tests.simulation.plans import Attempt, Calls
from tests.simulation.simulation import DividedSimulation


def call(action, key=0, value="value"):
    return Calls([ActionCall(action, key, value)])


def failing(*plan):
    return Attempt(list(plan), fails=True, timeout=900, goes_on=True, cancelled_after=None)


class Scripted(DividedSimulation):
    """Its one run is `run-1`, and there are no people or outsiders."""

    def __init__(self, seed, plan, **fault_options):
        super().__init__(seed, **fault_options)
        self._plan = plan

    def cast(self):
        self.on_a_host(0, partial(self._agents.start, plan=self._plan, fails=False))
