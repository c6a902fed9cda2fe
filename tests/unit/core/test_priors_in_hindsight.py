"""A prior read that is in doubt because of an earlier step, which a rewind may have left."""

import pytest

from rollback_processors.core.resource import priors
from rollback_schemas import events
from tests.support.story import EXTERNAL, Story


def doubt_about_step_2(story):
    run = story.state
    return priors.doubt_in_hindsight(run, run.steps[2], [priors.write_of(run.id, run.steps[1])])


def act(story, action, turn, **intent):
    story.step(EXTERNAL, action=action, resource="profile", turn=turn, prior="reversed", **intent)


@pytest.mark.parametrize("whole", [True, False])
@pytest.mark.parametrize("first_is_a_case", [True, False])
def test_a_read_may_rely_only_on_a_step_whose_undo_is_still_to_follow(whole, first_is_a_case):
    story = Story()
    story.when(events.SavepointSet(owner="agent", name="start"))
    act(story, "rename", 1)
    if first_is_a_case:
        story.when(events.RewindStarted(owner="agent", to="start"))
        assert story.undo(1, "conflict") == ["conflict 1"]
    act(story, "move", 2)
    story.when(events.RunFailed(owner="agent") if whole else events.RewindStarted(owner="agent", to="start"))
    assert bool(doubt_about_step_2(story)) is first_is_a_case


def test_it_may_not_rely_on_a_step_outside_the_part():
    story = Story()
    act(story, "rename", 1)
    story.when(events.SavepointSet(owner="agent", name="renamed"))
    act(story, "move", 2)
    story.when(events.RewindStarted(owner="agent", to="renamed"))
    assert "Step run:1 had written" in doubt_about_step_2(story)


def test_the_same_holds_for_a_read_that_the_agent_checked_before_that_rewind():
    story = Story()
    story.when(events.AttemptStarted(owner="agent", attempt=1))
    act(story, "rename", 1, attempt=1)
    act(story, "move", 2, prior_checked=True, prior_doubt="own_run", prior_relies_on=(1,))
    story.when(events.RewindStarted(owner="agent", attempt=1))
    assert story.undo(1, "conflict") == ["conflict 1"]
    assert story.fail() == ["unconfirmed 2"]
