import os
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from functools import cache

import pytest

from rollback_producers.run import Run
from tests.simulation.agents import GaveUp
from tests.simulation.faults import RATES
from tests.simulation.simulation import Simulation, simulate
from tests.support.tools import ROOT

SEEDS = 100
BATCH = 25

result_of = cache(simulate)


def require_sound(results):
    complaints = [result.complaint() for result in results if result.violations]
    assert not complaints, "\n".join(complaints)


@pytest.mark.parametrize("first", range(0, SEEDS, BATCH))
def test_the_promise_holds_under_every_mix_of_faults(first):
    require_sound(map(result_of, range(first, first + BATCH)))


def test_those_seeds_meet_every_fault_and_reach_every_common_ending():
    tally = sum((result_of(seed).tally for seed in range(SEEDS)), Counter())
    steps = ["reversed", "unchanged", "not_applied", "compensated", "waived"]
    cases = ["irreversible", "unconfirmed", "undo_failed", "conflict", "blocked"]
    situations = [
        *("clock stepped forward", "clock stepped back", "late NotApplied", "lost result", "async handler"),
        *("undo refused in an outage", "read refused in an outage", "pause resumed", "pause never resumed"),
        *("two runs at one resource", "two steps of a run at one resource", "verdict retracted"),
        "undo held in an outage",
        *("blind outside poller", "outside poller by result", "step withdrew for a rival", "undo waited for its turn"),
    ]
    expected = [*RATES, *situations, *(f"step {status}" for status in steps), *(f"case {reason}" for reason in cases)]
    assert [name for name in expected if not tally[name]] == []


def test_with_nothing_going_wrong_most_steps_are_reversed():
    """A ledger that handed everything to people would never be wrong either."""
    tally = sum((Simulation(seed, kinds=[]).run().tally for seed in range(40)), Counter())
    assert tally["step reversed"] > tally["step needs_human"]


@pytest.mark.parametrize("style", ["sqlite", "kafka"])
def test_a_crash_on_either_side_of_any_write_loses_nothing(style):
    seed = ["sqlite", "kafka"].index(style)
    unharmed = OneRun(seed, kinds=[])
    assert unharmed.run().tally == {"step reversed": 2, "step needs_human": 1, "case irreversible": 1}
    for edge in range(1, unharmed.faults.write_edges + 1):
        result = OneRun(seed, kinds=[], crash_at=edge).run()
        assert (result.tally["crash"], result.violations) == (1, []), f"with a crash at edge {edge}"


class OneRun(Simulation):
    def cast(self):
        self.on_a_host(0, self.fail_after_one_step_of_each_class)

    def fail_after_one_step_of_each_class(self, host):
        with suppress(GaveUp), Run(host.session, "run"):
            for name in ("write_file", "grant", "ship"):
                self.app.actions[name](name, "value")
            raise GaveUp


def test_a_seed_gives_the_same_story_in_any_process():
    def story(seed, hash_seed):
        command = [sys.executable, "-m", "tests.simulation", "--seed", str(seed)]
        environment = {**os.environ, "PYTHONHASHSEED": hash_seed}
        return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=True).stdout

    for seed in (6, 107):
        first = story(seed, "1")
        assert first.endswith(f"Seed {seed} passed.\n") and "WROTE" in first
        assert story(seed, "2") == first
