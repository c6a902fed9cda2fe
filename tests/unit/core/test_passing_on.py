"""A poller with no copy leaves the reads that depend on a resource's other steps to a worker."""

import pytest

from rollback_processors.changes import Change
from tests.support.story import EXTERNAL, Story


def passed_on(seen):
    story = Story()
    story.step(EXTERNAL, resource="quota", turn=1, prior="reversed", terms={"watch_for": 600})
    story.fail()
    assert story.reverse_and_confirm(1) + story.next_timer() == ["reversed 1", "probe 1"]
    story.before = story.state
    assert story.read(1, seen, obstacle="no_copy") == []
    return story


def test_the_command_stays_open_and_goes_out_again_as_a_look_that_reads():
    story = passed_on("reversed")
    change = Change(0, story.log[-1][0], story.before, story.state)
    assert change.may_issue_commands
    assert [(each.id, each.kind, each.reads) for each in change.commands()] == [(story.command(1), "look", True)]


@pytest.mark.parametrize(
    ("poller_saw", "seen", "context", "decided"),
    [
        ("applied", "applied", {"looked": True}, ["drifted 1"]),
        ("applied", "unknown", {"obstacle": "covered"}, []),
        ("applied", "unknown", {"looked": True}, ["drifted 1"]),
        ("reversed", "applied", {"looked": True}, ["drifted 1"]),
        ("reversed", "reversed", {"looked": True}, []),
    ],
)
def test_a_workers_read_counts_in_its_place_unless_it_failed(poller_saw, seen, context, decided):
    assert passed_on(poller_saw).read(1, seen, **context) == decided


@pytest.mark.parametrize(("seen", "then"), [("applied", ["drifted 1"]), ("reversed", []), ("changed", [])])
def test_with_no_worker_the_pollers_read_can_withdraw_the_verdict_but_never_ends_the_watch(seen, then):
    story = passed_on(seen)
    assert story.next_timer() == ["expired 1", *then]
    assert (story.state.steps[1].watch is None) == bool(then)


def test_a_second_poller_cannot_pass_it_on_again():
    story = passed_on("applied")
    story.read(1, "reversed", obstacle="no_copy")
    assert story.refusal == "the command is for a worker"
