"""The policy for resources, on uses as they are folded from runs' stories."""

import pytest

from rollback_processors.core.resource import holding, priors, turns, watches
from rollback_processors.core.resource.uses import Stage, Use, use_of
from rollback_schemas import events
from rollback_schemas.resources import Admission, Entrant, Prior, PriorRead, Write
from tests.support.story import EXTERNAL, FILE, Story

US = Entrant("quota", "m", 1, settle=0)


def use(run_id, turn, stage, wrote_at=0.0, number=1, writes=1):
    return Use(run_id, number, turn, stage, 0, None if stage is Stage.HOLDING else wrote_at, None, writes)


@pytest.mark.parametrize(
    ("since", "admission"),
    [
        ([], Admission.ACT),
        ([use("z", 2, Stage.GONE)], Admission.ACT),
        ([use("z", 2, Stage.HOLDING)], Admission.WAIT),
        ([use("a", 3, Stage.HOLDING)], Admission.WAIT),
        ([use("a", 2, Stage.HOLDING)], Admission.WITHDRAW),
        ([use("z", 2, Stage.STANDING)], Admission.WITHDRAW),
        ([use("z", 2, Stage.REVERSED)], Admission.WITHDRAW),
    ],
)
def test_a_step_acts_only_if_nothing_came_between_its_read_and_its_intent(since, admission):
    earlier = [use("old", 1, Stage.STANDING)]
    approach = holding.approach(US, earlier)
    assert (approach.blocker, approach.turn) == (None, 2)
    assert (
        holding.admit(US, approach.turn, approach.history, [*earlier, use("m", 2, Stage.HOLDING), *since]) is admission
    )


@pytest.mark.parametrize("now", [use("old", 1, Stage.QUEUED), use("old", 1, Stage.REVERSED, writes=2)])
def test_a_rollback_that_came_between_them_makes_it_withdraw(now):
    approach = holding.approach(US, [use("old", 1, Stage.STANDING)])
    assert holding.admit(US, approach.turn, approach.history, [now]) is Admission.WITHDRAW


def test_a_step_may_approach_in_one_copy_and_be_admitted_in_another_whose_clock_differs():
    approach = holding.approach(US, [use("old", 1, Stage.STANDING, wrote_at=5.0)])
    elsewhere = [use("old", 1, Stage.STANDING, wrote_at=9.0)]
    assert holding.admit(US, approach.turn, approach.history, elsewhere) is Admission.ACT


def on_a_resource(turn=5, outcome="applied"):
    story = Story()
    story.step(EXTERNAL, outcome, resource="quota", turn=turn)
    story.fail()
    return story


@pytest.mark.parametrize(
    ("other", "outcome"),
    [
        (use("other", 4, Stage.STANDING), None),
        (use("other", 4, Stage.QUEUED), None),
        (use("other", 6, Stage.REVERSED), None),
        (use("other", 6, Stage.COMPENSATED), None),
        (use("other", 6, Stage.HOLDING), "postponed"),
        (use("other", 6, Stage.QUEUED), "postponed"),
        (use("other", 6, Stage.UNDOING), "postponed"),
        (use("other", 6, Stage.STANDING), "conflict"),
        (use("other", 5, Stage.QUEUED), "conflict"),
        (use("run", 5, Stage.QUEUED, number=2), "conflict"),
    ],
)
def test_undos_go_by_turn_and_equal_turns_have_no_order(other, outcome):
    run = on_a_resource().state
    found = turns.obstruction(use_of(run, run.steps[1]), run.steps[1], [other], [])
    assert (found and found.outcome) == outcome


def test_a_late_result_is_a_conflict_once_another_step_has_been_at_the_resource():
    story = on_a_resource(outcome=None)
    story.next_timer()
    story.finish(1)
    step = story.state.steps[1]
    found = turns.obstruction(use_of(story.state, step), step, [use("other", 6, Stage.REVERSED)], [])
    assert found.outcome == "conflict"


@pytest.mark.parametrize(("has_command", "outcome"), [(True, "postponed"), (False, None)])
def test_a_late_result_waits_for_an_older_undo_only_while_that_may_write(has_command, outcome):
    late = on_a_resource(outcome=None)
    late.next_timer()
    late.finish(1)
    older = on_a_resource(turn=4)
    if not has_command:
        older.undo(1, "skipped", before="unknown")
    its_step, step = older.state.steps[1], late.state.steps[1]
    rival = use_of(older.state, its_step)._replace(run_id="other")
    assert rival.stage is Stage.UNDOING
    found = turns.obstruction(use_of(late.state, step), step, [turns.as_a_rival(rival, its_step)], [])
    assert (found and found.outcome) == outcome


def test_steps_on_resources_are_undone_in_the_order_in_which_they_began():
    story = Story()
    for number in (2, 1):
        story.step(FILE, None, step=number, resource="file", turn=3 - number)
        story.finish(number)
    assert story.fail() + story.undo(1) == ["undo 1", "reversed 1", "undo 2"]


def test_a_dead_agents_action_does_not_hold_its_resource_after_its_run_has_completed():
    story = Story(lease=30)
    story.step(FILE, None, resource="file", turn=1)
    assert story.when(events.RunCompleted(owner="agent")) + story.next_timer() == ["abandoned 1"]
    assert use_of(story.state, story.state.steps[1]).stage is Stage.STANDING


@pytest.mark.parametrize(
    ("other", "obstacle"),
    [
        (use("retry", 6, Stage.GONE), None),
        (use("retry", 6, Stage.STANDING, wrote_at=None), None),
        (use("retry", 6, Stage.REVERSED), None),
        (use("run", 4, Stage.REVERSED, number=2), None),
        (use("run", 4, Stage.UNDOING, number=2), "busy"),
        (use("retry", 6, Stage.HOLDING), "busy"),
        (use("retry", 6, Stage.STANDING), "covered"),
    ],
)
def test_only_a_step_that_has_really_changed_the_resource_covers_a_watched_one(other, obstacle):
    found = watches.obstacle_to_reading(use("run", 5, Stage.REVERSED), [other])
    assert (found and found[0]) == obstacle


def write(run_id="other", action="set", stands=True, left=(), replaced=(), **args):
    return Write(f"{run_id}:1", run_id, action, {"field": "role"} | args, stands, False, left, replaced)


A_TO_B = {"left": ("B",), "replaced": ("A",)}


@pytest.mark.parametrize(
    ("read", "recent", "prior"),
    [
        (Prior("reversed", ("B",)), write(**A_TO_B), ("reversed", ("B",))),
        (Prior("reversed", ("A",)), write(**A_TO_B), ("reversed", ("B",))),
        (Prior("reversed", ("C",)), write(**A_TO_B), None),
        (Prior("reversed", ("C",)), write("run", **A_TO_B), None),
        (Prior("reversed", ("A",)), write(**A_TO_B, field="name"), None),
        (Prior("reversed", ("A",)), write(replaced=("A",), stands=False), None),
        (Prior("reversed", ("A",)), write("run", **A_TO_B, field="name"), ("reversed", ("A",))),
        (Prior("applied"), write(), ("applied", ())),
        (Prior("applied"), write(action="revoke"), None),
        (Prior("applied"), write("run", action="revoke"), None),
        (Prior("reversed"), write(), None),
        (Prior("reversed"), write("run"), ("applied", ())),
        (Prior("reversed"), write("run", action="revoke"), ("reversed", ())),
        (Prior(None), write(), None),
        (Prior(None), write(action="revoke"), (None, ())),
    ],
)
def test_a_read_just_after_the_ledgers_own_write_is_confirmed_corrected_or_not_used(read, recent, prior):
    found = priors.prior_from_record(PriorRead(read, "run", "set", {"field": "role"}, frozenset(["field"])), [recent])
    assert (found[:2] if found.usable else None) == prior


@pytest.mark.parametrize(("read", "before"), [("A", "B"), ("B", "B"), ("C", "C")])
def test_a_read_from_before_two_writes_is_not_restored_while_the_second_ones_effect_is_unknown(read, before):
    recent = [write("run", **A_TO_B), write("run", replaced=("B",))]
    asked = PriorRead(Prior("reversed", (read,)), "run", "set", {"field": "role"}, frozenset(["field"]))
    found = priors.prior_from_record(asked, recent)
    assert (found.before, found.doubt, found.usable) == ((before,), "own_run", True)
