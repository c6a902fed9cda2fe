"""Rules 2, 3 and 4 in the core."""

import pytest

from rollback_schemas import events
from rollback_schemas.base import utc
from tests.support.story import EXTERNAL, FILE, SHIPMENT, Story, failed_with


@pytest.mark.parametrize("outcome", ["in_doubt", "a word from a newer version"])
def test_rule_2_a_step_in_doubt_is_rolled_back_as_if_it_had_happened(outcome):
    story = Story()
    story.step(FILE, outcome)
    story.step(SHIPMENT, outcome)
    assert story.fail() == ["irreversible 2", "undo 1"]


def test_rule_2_a_step_that_never_reported_is_in_doubt():
    story = Story(lease=30)
    story.step(FILE, None)
    assert story.after(30) == ["run expired: lease", "abandoned 1", "undo 1"]
    assert story.state.steps[1].in_doubt


def test_rule_2_a_step_that_was_not_applied_needs_nothing():
    story = Story()
    story.step(SHIPMENT, "not_applied")
    assert story.fail() == []
    assert story.state.status == "rolled_back"


def test_rule_3_a_renewal_moves_the_lease():
    story = Story(lease=30)
    story.after(20)
    story.when(events.RunRenewed(owner="agent"))
    assert story.after(29) == []
    assert story.after(1) == ["run expired: lease"]


def test_rule_3_a_timeout_fails_a_run_whose_agent_is_alive():
    story = Story(lease=30, timeout=10)
    assert (story.next_timer(), story.elapsed) == (["run expired: timeout"], 10)


def test_rule_3_a_run_past_its_timeout_cannot_complete_even_with_no_processor():
    story = Story(timeout=10)
    story.now += 11
    assert story.fold(story.event(events.RunCompleted(owner="agent"))) == "The run's timeout passed."


def test_rule_3_a_completed_run_can_be_rolled_back_long_after():
    story = Story()
    story.step(FILE)
    story.when(events.RunCompleted(owner="agent"))
    assert story.after(365 * 86_400) == []
    assert story.when(events.RollbackRequested(by="operator")) == ["undo 1"]


def test_rule_3_log_order_settles_completion_against_a_lapsed_lease():
    story = Story(lease=30)
    story.now += 30
    (expiry,) = story.plan().decisions
    assert story.fold(story.event(events.RunCompleted(owner="agent"))) is None
    assert story.fold(expiry) == "another event came before this decision"
    assert story.state.status == "completed"


def test_rule_3_log_order_settles_a_lapsed_lease_against_completion():
    story = Story(lease=30)
    story.after(30)
    story.when(events.RunCompleted(owner="agent"))
    assert "lease lapsed" in story.refusal
    assert story.state.status == "rolled_back"


@pytest.mark.parametrize(
    "intrusion",
    [
        events.RunStarted(owner="other", app="app"),
        events.RunCompleted(owner="other"),
        events.RunFailed(owner="other"),
        events.RunRenewed(owner="other"),
        events.StepStarted(owner="other", step=2, action="act", reversibility=FILE),
        events.StepFinished(owner="other", step=1, outcome="not_applied"),
    ],
    ids=lambda data: data.TYPE,
)
def test_rule_3_two_agents_using_one_id_cannot_mix(intrusion):
    story = Story()
    story.step(FILE, None)
    story.when(intrusion)
    assert story.refusal is not None
    assert (story.state.status, story.statuses()) == ("running", ["started"])


def test_rule_3_a_step_that_starts_after_the_failure_joins_the_rollback():
    story = failed_with()
    assert story.step(FILE) == ["undo 1"]


def test_rule_3_a_step_whose_agent_reads_back_is_refused_after_the_failure():
    story = failed_with()
    assert story.step(SHIPMENT, None, conditional=True) == []
    assert (story.refusal, story.statuses()) == ("boom", [])


def test_rule_3_a_pause_outlasts_the_lease_and_then_expires():
    story = Story(lease=30)
    story.when(events.RunPaused(owner="agent", until=utc(story.now + 3600)))
    assert (story.next_timer(), story.elapsed) == (["run expired: pause"], 3600)


def test_rule_4_steps_are_undone_newest_first_each_after_the_verdict_of_the_one_before():
    story = Story()
    for reversibility in (FILE, EXTERNAL, FILE):
        story.step(reversibility)
    assert story.fail() == ["undo 3"]
    assert story.undo(3) == ["reversed 3", "undo 2"]
    assert story.reverse_and_confirm(2) == ["reversed 2", "undo 1"]
    assert story.undo(1) == ["reversed 1"]
    assert story.state.status == "rolled_back"


def test_rule_4_order_is_by_sequence_and_never_by_clock():
    story = Story()
    story.step(FILE, None, step=2)
    story.finish(2)
    story.after(1)
    story.step(FILE, None, step=1)
    story.finish(1)
    assert story.fail() == ["undo 2"]


def test_rule_4_cases_for_true_side_effects_open_at_once():
    story = Story()
    story.step(SHIPMENT)
    story.step(EXTERNAL)
    story.step(SHIPMENT, None)
    assert story.fail() == ["irreversible 3", "irreversible 1"]


def test_rule_4_a_step_in_flight_is_waited_for():
    story = Story()
    story.step(FILE)
    story.step(FILE, None)
    assert story.fail() == []
    assert story.finish(2) == ["undo 2"]


def test_rule_4_a_step_in_flight_is_waited_for_only_up_to_a_deadline():
    story = Story(lease=30)
    story.step(FILE, None, terms={"timeout": 50})
    story.fail()
    for _ in range(2):
        assert story.after(20) + story.when(events.RunRenewed(owner="agent")) == []
    assert (story.next_timer(), story.elapsed) == (["abandoned 1", "undo 1"], 50)


def test_rule_4_a_case_does_not_hold_up_older_steps():
    story = failed_with(FILE, FILE)
    assert story.undo(2, "conflict") == ["conflict 2", "undo 1"]


def blocked_story():
    story = Story()
    for resource in ("a", "b", "a", "a"):
        story.step(FILE, resource=resource)
    story.fail()
    assert story.undo(4, "conflict") == ["conflict 4", "blocked 3", "undo 2"]
    assert story.undo(2) == ["reversed 2", "blocked 1"]
    return story


def test_rule_4_a_case_blocks_older_steps_on_the_same_resource():
    assert blocked_story().statuses() == ["needs_human", "reversed", "needs_human", "needs_human"]


def test_rule_4_blocked_cases_are_released_in_order_when_a_retry_reverses_the_blocker():
    story = blocked_story()
    assert story.when(events.CaseRetried(step=4, by="operator")) == ["undo 4"]
    assert story.undo(4) == ["reversed 4", "unblocked 3", "undo 3"]
    assert story.undo(3) == ["reversed 3", "unblocked 1", "undo 1"]
    assert story.undo(1) == ["reversed 1"]
    assert story.state.status == "rolled_back"


def test_rule_4_waiving_the_blocker_releases_nothing():
    story = blocked_story()
    assert story.when(events.CaseResolved(step=4, by="operator", outcome="waived", note="keep it")) == []


def test_rule_4_a_retry_waits_for_an_older_undo_that_is_under_way():
    story = failed_with(FILE, FILE)
    story.undo(2, "conflict")
    assert story.when(events.CaseRetried(step=2, by="operator")) == []
    assert story.undo(1) == ["undo 2"]
