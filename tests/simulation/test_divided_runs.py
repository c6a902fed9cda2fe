"""The simulation of runs that have parts and children."""

from collections import Counter

import pytest

from tests.simulation.history import UNDO
from tests.simulation.plans import Child
from tests.simulation.scripts import Scripted, call, failing
from tests.simulation.test_simulation import require_sound, result_of

SEEDS = range(100, 140)


def test_the_promise_holds_for_parts_and_children_under_every_mix_of_faults():
    require_sound(map(result_of, SEEDS))


def test_those_seeds_have_every_kind_of_part_and_child():
    tally = sum((result_of(seed).tally for seed in SEEDS), Counter())
    expected = [
        *("attempt undone", "attempt not undone", "concurrent branches", "async agent"),
        *(
            f"{way} {told}"
            for way in ("rollback_to", "operator's rewind")
            for told in ("undone", "not undone", "refused")
        ),
        *("children", "grandchildren", "child turned away", "relay overtaken", "relay sent again", "crash", "freeze"),
    ]
    assert [name for name in expected if not tally[name]] == []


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
