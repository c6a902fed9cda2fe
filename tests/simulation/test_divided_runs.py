"""The simulation of runs that have parts and children."""

from collections import Counter

import pytest

from tests.simulation.history import NOT_UNDONE, REFUSED, UNDO, UNDONE
from tests.simulation.plans import Child, Savepoint
from tests.simulation.scheduler import EPOCH
from tests.simulation.scripts import Scripted, call, failing
from tests.simulation.test_simulation import require_sound, result_of

SEEDS = range(100, 130)


def test_the_promise_holds_for_parts_and_children_under_every_mix_of_faults():
    require_sound(map(result_of, SEEDS))


def test_those_seeds_have_every_kind_of_part_and_child():
    tally = sum((result_of(seed).tally for seed in SEEDS), Counter())
    expected = [
        *("attempt undone", "attempt not undone", "concurrent branches", "async agent"),
        *("rollback_to undone", "rollback_to not undone", "rollback_to refused"),
        *("children", "grandchildren", "child turned away", "relay overtaken", "relay sent again", "crash", "freeze"),
    ]
    assert [name for name in expected if not tally[name]] == []


def test_operators_rewind_a_completed_run_and_then_further():
    plan = [Savepoint("first"), call("write_file"), Savepoint("second"), call("grant")]
    simulations = [Scripted(seed, plan, kinds=[]) for seed in range(20)]
    require_sound([simulation.run() for simulation in simulations])
    stories = [simulation.world.truth.parts for simulation in simulations]
    assert {part.told for parts in stories for part in parts} == {UNDONE, NOT_UNDONE, REFUSED}
    assert any(len({part.savepoint for part in parts if part.told != REFUSED}) == 2 for parts in stories)


@pytest.mark.parametrize("seed", [0, 1], ids=["sqlite style", "kafka style"])
def test_an_attempt_is_not_called_undone_beside_the_case_of_a_child_that_may_be_its_own(seed):
    child = Child([call("invite")], fails=True, starts_after=0, is_awaited=True, has_an_early_handle=True)
    result = Scripted(seed, [failing(child, *[call("append_line")] * 12)], kinds=[]).run()
    assert (result.violations, result.tally["attempt not undone"]) == ([], 1)


def test_a_child_that_cannot_be_reached_is_a_case_and_is_undone_once_it_can():
    child = Child([call("grant")], fails=False, starts_after=None, is_awaited=True)
    simulation = Scripted(1, [failing(child)], kinds=[])
    simulation.log.relays_stuck_until = EPOCH + 650
    result = simulation.run()
    assert (result.violations, result.tally["child given up"], result.tally["attempt not undone"]) == ([], 1, 1)
    assert [simulation.log.queries.status(run) for run in ("run-1", "child-3")] == ["needs_human", "rolled_back"]


@pytest.mark.parametrize("style", ["sqlite", "kafka"])
def test_a_crash_during_a_partial_rollback_loses_nothing_and_repeats_no_finished_undo(style):
    seed = ["sqlite", "kafka"].index(style)
    child = Child([call("write_file", 2)], fails=False, starts_after=0, is_awaited=True)
    plan = [call("write_file", 0), failing(call("write_file", 1), child, call("write_file", 3))]
    unharmed = Scripted(seed, plan, kinds=[])
    assert unharmed.run().violations == []
    assert [call.step for call in unharmed.world.truth.calls if call.by == UNDO] == ["run-1:3", "child-3:1", "run-1:2"]
    assert unharmed.log.queries.status("run-1") == "completed"
    # Every third edge falls on either side of a write in turn.
    for edge in range(1, unharmed.faults.write_edges + 1, 3):
        result = Scripted(seed, plan, kinds=[], crash_at=edge).run()
        assert (result.tally["crash"], result.violations) == (1, []), f"with a crash at edge {edge}"
