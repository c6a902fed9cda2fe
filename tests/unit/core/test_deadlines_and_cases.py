"""Rules 8, 9 and 10 in the core, and what makes a decision count."""

import pytest

from rollback_processors.core import RunState, evolve
from rollback_processors.core.run.state import NEVER
from rollback_schemas import events
from rollback_schemas.records import Payload
from tests.support.story import EXTERNAL, FILE, SHIPMENT, Story, failed_with


@pytest.mark.parametrize("reversibility", [FILE, EXTERNAL])
def test_rule_8_a_command_that_nobody_takes_is_a_no_handler_case(reversibility):
    story = failed_with(reversibility)
    assert (story.next_timer(), story.elapsed) == (["expired 1", "no_handler 1"], 60)


def test_rule_8_a_no_handler_case_is_retried_when_a_worker_appears():
    story = failed_with(FILE)
    story.next_timer()
    assert story.when(events.HandlerAppeared(step=1, worker="worker")) == ["undo 1"]


def test_rule_8_a_claimed_no_handler_case_is_left_to_its_person():
    story = failed_with(FILE)
    story.next_timer()
    story.when(events.CaseClaimed(step=1, by="operator"))
    assert story.when(events.HandlerAppeared(step=1, worker="worker")) == []


def test_rule_8_a_dead_workers_command_is_issued_again_without_using_an_attempt():
    story = failed_with(FILE, attempts=1)
    story.claim(1, lease=10)
    assert story.after(10) + story.next_timer() == ["expired 1", "undo 1"]


def test_rule_8_an_undo_that_kills_every_worker_ends_in_a_case():
    story = failed_with(FILE, attempts=1)
    for _ in range(2):
        assert story.claim(1) + story.next_timer() + story.next_timer() == ["expired 1", "undo 1"]
    assert story.claim(1) + story.next_timer() == ["expired 1", "undo_failed 1"]


def test_rule_8_only_the_first_claim_counts():
    story = failed_with(FILE)
    story.claim(1, "first")
    story.claim(1, "second")
    assert story.refusal == "another worker holds the command"


def test_rule_8_after_downtime_a_command_is_tried_once_more():
    story = failed_with(FILE)
    story.now += 3600
    story.deadlines_from = story.now + 1
    assert story.decide() == []
    assert story.next_timer() == ["excused 1", "undo 1"]
    assert story.next_timer() == ["expired 1", "no_handler 1"]


def test_rule_8_after_downtime_a_confirmation_gets_one_more_series():
    story = failed_with(EXTERNAL)
    story.undo(1, before="applied", after="applied")
    assert story.after(3600) == ["probe 1"]
    assert story.read(1, "reversed") + story.poll(1, "reversed") == ["reversed 1"]


def test_rule_8_after_downtime_agents_get_time_to_renew():
    story = Story(lease=30)
    story.now += 3600
    story.deadlines_from = story.now + 5
    assert story.decide() + story.when(events.RunRenewed(owner="agent")) + story.after(5) == []


def abandoned(reversibility):
    story = Story(lease=30)
    story.step(reversibility, None)
    story.after(30)
    return story


def test_rule_9_a_result_after_the_verdict_reopens_the_step():
    story = abandoned(EXTERNAL)
    assert story.reverse_and_confirm(1) == ["reversed 1"]
    assert story.finish(1) == ["undo 1"]
    assert (story.state.status, story.state.steps[1].retractions) == ("rolling_back", 1)


def test_rule_9_an_undo_that_began_before_the_result_proves_nothing():
    story = abandoned(FILE)
    story.claim(1)
    assert story.finish(1) == []
    assert story.undo(1) == ["undo 1"]


def test_rule_9_a_shipment_that_turns_out_to_have_happened_reopens_its_waived_case():
    story = abandoned(SHIPMENT)
    story.when(events.CaseResolved(step=1, by="operator", outcome="waived", note="nothing left the depot"))
    assert story.finish(1) == ["irreversible 1"]


def test_rule_9_a_late_result_is_not_undone_over_an_older_step_that_was_reversed_since():
    story = Story()
    story.step(EXTERNAL, resource="quota")
    story.step(EXTERNAL, None, resource="quota")
    story.fail()
    assert story.next_timer() == ["abandoned 2", "undo 2"]
    assert story.reverse_and_confirm(2) == ["reversed 2", "undo 1"]
    story.when(events.ResourceReused(step=2, by="run:1"))
    assert story.reverse_and_confirm(1) == ["reversed 1"]
    # Restoring what step 2 found would put step 1's change back.
    assert story.finish(2) == ["conflict 2"]
    assert story.when(events.CaseRetried(step=2, by="someone")) == ["conflict 2"]
    assert story.statuses() == ["reversed", "needs_human"]


def test_rule_9_a_late_not_applied_withdraws_the_case():
    story = abandoned(SHIPMENT)
    assert story.finish(1, "not_applied") == []
    assert (story.state.status, story.state.steps[1].case.outcome) == ("rolled_back", "withdrawn")


def test_rule_9_an_effect_that_returns_retracts_the_verdict():
    story = failed_with(EXTERNAL, watch_for=60)
    story.reverse_and_confirm(1)
    assert story.poll(1, "reversed") + story.poll(1, "applied") == ["drifted 1"]
    assert (story.state.status, story.state.steps[1].retractions) == ("needs_human", 1)


def test_rule_9_watching_ends_after_watch_for():
    story = failed_with(EXTERNAL, watch_for=8)
    story.reverse_and_confirm(1)
    assert story.poll(1, "reversed") + story.poll(1, "reversed") == []
    assert story.plan().wake_at == NEVER


@pytest.mark.parametrize(
    ("result", "undo", "watched"),
    [("applied", "returned", False), ("in_doubt", "returned", True), ("applied", "timed_out", True)],
)
def test_rule_9_a_call_not_known_to_have_ended_is_always_watched(result, undo, watched):
    story = Story()
    story.step(EXTERNAL, result, terms={"settle": 0})
    story.fail()
    assert story.undo(1, undo, before="applied", after="reversed") == ["reversed 1"]
    assert (story.plan().wake_at != NEVER) is watched


def test_rule_9_watching_stops_when_a_later_step_touches_the_resource():
    story = failed_with(EXTERNAL, watch_for=60)
    story.reverse_and_confirm(1)
    story.next_timer()
    story.when(events.ResourceReused(step=1, by="retry:1"))
    assert story.read(1, "applied") == []
    assert (story.statuses(), story.plan().wake_at) == (["reversed"], NEVER)


@pytest.mark.parametrize("answer", ["compensated", "waived"])
def test_rule_10_a_persons_answer_is_never_shown_as_reversed(answer):
    story = failed_with(EXTERNAL)
    story.undo(1, "conflict")
    assert story.when(events.CaseResolved(step=1, by="operator", outcome=answer, note="done")) == ["probe 1"]
    assert story.read(1, "reversed") == []
    assert (story.state.status, story.statuses()) == ("resolved", [answer])


def test_rule_10_a_person_cannot_answer_reversed():
    story = failed_with(SHIPMENT)
    story.when(events.CaseResolved(step=1, by="operator", outcome="reversed", note="trust me"))
    assert story.statuses() == ["needs_human"]


def test_rule_10_a_retry_earns_reversed_like_any_other_attempt():
    story = failed_with(EXTERNAL)
    story.undo(1, "conflict")
    assert story.when(events.CaseRetried(step=1, by="operator")) == ["undo 1"]
    assert story.reverse_and_confirm(1) == ["reversed 1"]


def test_rule_10_a_true_side_effect_cannot_be_retried():
    story = failed_with(SHIPMENT)
    assert story.when(events.CaseRetried(step=1, by="operator")) == []
    assert story.refusal == "a true side effect has no undo to retry"


def test_a_class_from_a_newer_version_goes_to_a_person():
    story = Story()
    story.step("quantum_state")
    assert story.fail() == ["irreversible 1"]


def test_a_verdict_from_a_newer_version_is_not_taken_for_success():
    story = failed_with(FILE)
    story.fold(story.event(events.Verdict(step=1, status="mostly_reversed"), cause=story.state.head))
    assert story.statuses() == ["needs_human"]


def test_a_verdict_without_its_cause_does_not_count():
    story = failed_with(FILE)
    story.when(events.Verdict(step=1, status="reversed"))
    assert story.statuses() == ["reversing"]


def test_an_unknown_event_type_changes_no_step():
    class Novel(Payload):
        TYPE = "rollback.novel"

    story = failed_with(FILE)
    assert story.when(Novel()) + story.undo(1) == ["reversed 1"]


def test_only_one_of_two_processors_decisions_counts():
    story = Story()
    story.step(FILE)
    story.fold(story.event(events.RunFailed(owner="agent")))
    (first,) = story.plan().decisions
    story.now += 1
    (second,) = story.plan().decisions
    assert [story.fold(first), story.fold(second)] == [None, "another event came before this decision"]


def test_imported_history_is_only_folded():
    original = failed_with(FILE, EXTERNAL, SHIPMENT)
    original.reverse_and_confirm(2)
    copy = Story()
    copy.state, copy.now = RunState("run"), original.now
    assert copy.when(events.ImportStarted()) == []
    for event, _ in original.log:
        assert (copy.fold(event), copy.decide()) == (None, [])
    assert copy.when(events.ImportFinished()) == []
    assert copy.statuses() == ["reversing", "reversed", "needs_human"]


def test_folding_the_log_again_gives_the_same_state():
    story = failed_with(FILE, EXTERNAL, SHIPMENT)
    story.reverse_and_confirm(2)
    state = RunState("run")
    for event, arrived_at in story.log:
        state = evolve(state, event, arrived_at)
    assert state == story.state


def test_each_of_many_watches_is_read_at_its_own_time():
    numbers = range(100, 0, -1)
    story = failed_with(*[EXTERNAL] * 100, settle=0, poll_every=500, watch_for=600)
    for number in numbers:
        assert story.undo(number, before="applied", after="reversed")[0] == f"reversed {number}"
        story.after(1)
    for first_at in (500, 600):
        for elapsed, number in enumerate(numbers, first_at):
            assert (story.poll(number, "reversed"), story.elapsed) == ([], elapsed)
    assert not story.state.sets.active
