"""What a case keeps through a retry, and how a person takes an answer back."""

import pytest

from rollback_processors.views import case_of
from rollback_schemas import events
from tests.support.story import EXTERNAL, FILE, SHIPMENT, failed_with


def stuck(**terms):
    story = failed_with(FILE, attempts=1, **terms)
    assert story.undo(1, "raised") == ["undo_failed 1"]
    return story


def case(story, number=1):
    step = story.state.steps[number]
    return case_of(story.state, step, step.case)


def waive(story, by="ana", number=1):
    return story.when(events.CaseResolved(step=number, by=by, outcome="waived", note="It may stay."))


def reopen(story, number=1):
    return story.when(events.CaseReopened(step=number, by="ben", note="It may not."))


def test_a_retry_that_fails_keeps_the_claim_and_the_due_time_and_is_not_overdue_twice():
    story = stuck(respond_within=60)
    story.when(events.CaseClaimed(step=1, by="ana"))
    due_at = case(story).due_at
    for seconds, decided in [(30, []), (31, ["overdue 1"]), (100, [])]:
        assert story.after(seconds) == decided
        assert story.when(events.CaseRetried(step=1, by="ana")) == ["undo 1"]
        assert story.undo(1, "raised") == ["undo_failed 1"]
        assert (case(story).claimed_by, case(story).due_at) == ("ana", due_at)
    assert case(story).overdue
    waive(story, by="ben")
    assert story.refusal == "ana has claimed the case"


def test_in_an_older_log_a_retry_ended_the_claim_and_what_followed_still_counts():
    story = stuck()
    story.when(events.CaseClaimed(step=1, by="ana"))
    story.when(events.CaseRetried(step=1, by="ana"))
    story.fold(story.event(events.UndoReported(step=1, command=story.command(1), outcome="raised")))
    verdict = events.Verdict(step=1, status="needs_human", reason="undo_failed")
    assert story.fold(story.event(verdict, cause=story.state.head)) is None
    waive(story, by="ben")
    assert story.statuses() == ["waived"]


def test_a_change_that_comes_back_after_a_good_retry_is_a_new_matter():
    story = failed_with(EXTERNAL, watch_for=100)
    assert story.undo(1, "conflict") == ["conflict 1"]
    first = case(story)
    story.when(events.CaseClaimed(step=1, by="ana"))
    story.when(events.CaseRetried(step=1, by="ana"))
    assert story.reverse_and_confirm(1) == ["reversed 1"]
    assert story.poll(1, "applied") == ["drifted 1"]
    assert case(story).claimed_by is None
    assert case(story).due_at > first.due_at


@pytest.mark.parametrize("act", [events.CaseClaimed, events.CaseReleased, events.CaseRetried])
def test_a_note_is_kept_with_any_act_that_counts(act):
    story = stuck()
    story.when(events.CaseClaimed(step=1, by="ana"))
    story.when(act(step=1, by="ben", note="Refused."))
    story.when(act(step=1, by="ana", note="Unlocked it."))
    assert [(comment.by, comment.note) for comment in case(story).comments] == [("ana", "Unlocked it.")]


def test_a_reopened_case_is_free_and_due_afresh():
    story = failed_with(SHIPMENT, respond_within=60)
    story.when(events.CaseClaimed(step=1, by="ana"))
    assert story.after(61) == ["overdue 1"]
    waive(story)
    assert (reopen(story), story.state.status) == ([], "needs_human")
    again = case(story)
    assert (again.status, again.reason, again.overdue, again.closed_by) == ("open", "irreversible", False, None)
    assert [comment.note for comment in again.comments] == ["It may not."]
    assert (story.next_timer(), story.elapsed) == (["overdue 1"], 121)


def test_the_case_of_the_runs_record_can_be_reopened():
    story = failed_with()
    story.when(events.EventUnreadable(reason="It is not JSON."))
    waive(story, number=0)
    assert story.state.status == "resolved"
    assert (reopen(story, number=0), story.state.status, case(story, 0).reason) == ([], "needs_human", "unreadable")


def test_only_a_persons_answer_can_be_taken_back():
    story = stuck()
    reopen(story)
    assert story.refusal == "the case is open"
    story.when(events.CaseRetried(step=1, by="ana"))
    reopen(story)
    assert story.refusal.endswith("its step is reversing")
    assert story.undo(1) == ["reversed 1"]
    reopen(story)
    assert (story.refusal.endswith("its step is reversed"), story.state.status) == (True, "rolled_back")
