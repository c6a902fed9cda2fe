"""The witness, the lost result and the second snapshot in the core. `settle` and `poll_every` are 4 s."""

import pytest

from rollback_processors.views import command_of
from rollback_schemas import events
from tests.support.story import EXTERNAL, Story, failed_with


def polled(outcome="applied", **intent):
    story = Story()
    story.step(EXTERNAL, outcome, method="external", **intent)
    assert story.fail() == ["probe 1"]
    return story


def test_a_change_that_does_not_show_is_read_for_settle_and_only_then_reversed():
    story = failed_with(EXTERNAL, poll_every=3)
    step = story.state.steps[1]
    assert not command_of(story.state, step, step.command).first_call
    assert story.undo(1, "skipped", before="reversed") + story.poll(1, "reversed") == []
    assert (story.poll(1, "reversed"), story.elapsed) == (["undo 1"], 4)
    story.undo(1, before="reversed", after="reversed")
    assert story.poll(1, "reversed") + story.poll(1, "reversed") == ["unconfirmed 1"]


@pytest.mark.parametrize(("second_read", "verdict"), [("applied", "reversed 1"), ("reversed", "unconfirmed 1")])
def test_an_outside_poller_must_have_seen_the_change_too(second_read, verdict):
    story = polled()
    assert story.read(1, "reversed") + story.poll(1, second_read) + story.undo(1) == ["undo 1", "probe 1"]
    assert story.read(1, "reversed") + story.poll(1, "reversed") == [verdict]


@pytest.mark.parametrize(
    ("prior", "needs_result", "verdict"),
    [(None, None, "unconfirmed 1"), (None, False, "reversed 1"), ("reversed", None, "reversed 1")],
    ids=["it does not say", "it says no", "the state was read before there was one"],
)
def test_an_outside_poller_is_taken_to_need_a_lost_result(prior, needs_result, verdict):
    story = polled("in_doubt", prior=prior, terms={"settle": 0})
    assert story.read(1, "reversed") + story.undo(1) == ["undo 1", "probe 1"]
    assert story.read(1, "reversed", needs_result=needs_result) == [verdict]


@pytest.mark.parametrize(
    ("look", "decided"), [({"looked": True}, ["drifted 1"]), ({"obstacle": "covered"}, [])], ids=["ours", "a retry's"]
)
def test_what_an_outside_poller_sees_after_the_verdict_is_held_against_the_resource(look, decided):
    story = polled(resource="quota", turn=1, terms={"settle": 0, "watch_for": 60})
    story.read(1, "applied")
    assert story.undo(1, last_turn=1) + story.read(1, "reversed") == ["probe 1", "reversed 1"]
    assert story.poll(1, "applied") == ["look 1"]
    assert story.read(1, "applied", **look) == decided


@pytest.mark.parametrize(("answer", "verdict"), [("skipped", "unchanged 1"), ("prior_doubted", "unconfirmed 1")])
def test_an_agent_that_did_not_check_its_prior_read_has_it_checked_before_unchanged(answer, verdict):
    story = Story()
    story.step(EXTERNAL, resource="quota", turn=2, prior="applied")
    assert story.fail() + story.undo(1, answer, last_turn=2) == ["look 1", verdict]


def shows_no_change_yet():
    story = Story(lease=1000)
    story.step(EXTERNAL, None, method="difference", prior="reversed", before={"role": "viewer"})
    story.finish(1, seen="reversed")
    assert (story.next_timer(), story.elapsed) == (["probe 1"], 4)
    return story


def test_a_second_snapshot_that_shows_no_change_either_is_unchanged():
    story = shows_no_change_yet()
    assert story.read(1, "reversed") + story.fail() == ["unchanged 1"]


@pytest.mark.parametrize(("delay", "after"), [(1, ("new",)), (39, ())], ids=["in time", "too late"])
def test_a_second_snapshot_is_the_actions_work_only_if_it_comes_soon(delay, after):
    story = shows_no_change_yet()
    story.after(delay)
    story.read(1, "applied", value=("new",))
    assert story.state.steps[1].after == after


def test_a_second_snapshot_that_a_newer_step_hid_is_taken_when_that_has_been_undone():
    story = shows_no_change_yet()
    assert story.read(1, "unknown", obstacle="covered") + story.after(5) == []
    assert story.fail() + story.read(1, "applied", value=("new",)) == ["probe 1", "undo 1"]


@pytest.mark.parametrize(
    "after", [{"seen": "reversed"}, {"seen": "applied", "expected": ("older",), "provisional": True}], ids=str
)
def test_any_change_after_the_verdict_may_be_that_of_a_step_whose_effect_is_unknown(after):
    story = Story()
    story.step(EXTERNAL, None, method="difference", prior="reversed", before="old", terms={"settle": 0})
    story.finish(1, "in_doubt", **after)
    gone = events.Reading(seen="reversed", needs_result=False)
    assert story.fail() + story.undo(1, before=gone, after=gone) == ["undo 1", "reversed 1"]
    assert story.next_timer() + story.read(1, "changed", looked=True) == ["probe 1", "drifted 1"]


def test_no_second_snapshot_is_taken_for_the_work_of_an_action_whose_result_came_late():
    story = Story(lease=10)
    story.step(EXTERNAL, None, method="difference", prior="reversed", before="old", terms={"timeout": 15})
    story.fail()
    story.after(9)
    story.when(events.RunRenewed(owner="agent"))
    assert story.next_timer() + story.finish(1) == ["abandoned 1", "undo 1", "undo 1"]
    assert story.undo(1, "skipped", before="changed") + story.poll(1, "changed") == ["conflict 1"]
