"""A rewind that overlaps an unfinished one keeps the order of both (rules 4 and 12)."""

from rollback_processors.outlines import status_of_part
from rollback_schemas import events
from tests.support.story import FILE, Story


def rewind(story, **part):
    return story.when(events.RewindStarted(owner="agent", **part))


def rewinding_past_an_open_attempt():
    story = Story()
    story.when(events.SavepointSet(owner="agent", name="start"))
    story.step(FILE)
    story.when(events.AttemptStarted(owner="agent", attempt=1))
    story.when(events.AttemptStarted(owner="agent", attempt=2, within=1))
    story.step(FILE, attempt=2)
    assert rewind(story, to="start") == ["undo 2"]
    assert story.undo(2, "raised") == []
    return story


def test_the_wider_ones_older_step_still_waits_for_the_step_that_they_share():
    story = rewinding_past_an_open_attempt()
    assert rewind(story, attempt=2) + rewind(story, attempt=1) == []
    assert story.next_timer() == ["undo 2"]
    assert story.undo(2) == ["reversed 2", "undo 1"]
    statuses = [status_of_part(story.state, story.state.parts.rewinds[number]) for number in (1, 2, 3)]
    assert statuses == ["rolling_back", "rolled_back", "rolled_back"]
    assert (story.undo(1), story.state.steps[1].rewind, story.state.parts.lanes) == (["reversed 1"], 1, {})


def test_a_step_that_only_the_narrower_one_has_goes_before_both():
    story = rewinding_past_an_open_attempt()
    story.step(FILE, attempt=2)
    assert rewind(story, attempt=2) == ["undo 3"]
    assert story.after(1) == []
    assert story.undo(3) + story.undo(2) == ["reversed 3", "undo 2", "reversed 2", "undo 1"]


def test_a_rewind_that_shares_nothing_with_it_does_not_wait():
    story = rewinding_past_an_open_attempt()
    story.when(events.AttemptStarted(owner="agent", attempt=3))
    story.step(FILE, attempt=3)
    assert rewind(story, attempt=3) + story.next_timer() == ["undo 3", "undo 2"]
