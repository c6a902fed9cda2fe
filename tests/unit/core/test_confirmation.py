"""Rules 5, 6 and 7 in the core. Unless a test says otherwise, `settle` and `poll_every` are 4 s."""

import pytest

from rollback_processors.views import command_of
from rollback_schemas import events
from tests.support.story import EXTERNAL, FILE, Story, failed_with


def test_rule_5_the_reverse_calls_answer_proves_nothing():
    story = failed_with(EXTERNAL, settle=0)
    assert story.undo(1, "returned", before="applied") == ["probe 1"]
    assert story.statuses() == ["reversing"]


def test_rule_5_the_series_must_span_settle():
    story = failed_with(EXTERNAL, poll_every=1.5)
    story.undo(1, before="applied", after="reversed")
    assert [story.poll(1, "reversed") for _ in range(3)] == [[], [], ["reversed 1"]]
    assert story.elapsed == 4


def test_rule_5_with_no_settle_one_read_after_the_call_is_enough():
    assert failed_with(EXTERNAL, settle=0).undo(1, before="applied", after="reversed") == ["reversed 1"]


def test_rule_5_reads_from_before_the_reverse_call_do_not_count():
    story = Story()
    story.step(EXTERNAL, "in_doubt", method="external", prior="reversed", terms={"settle": 0})
    assert story.fail() == ["probe 1"]
    assert story.read(1, "reversed") == ["undo 1"]
    assert story.undo(1) == ["probe 1"]
    assert story.read(1, "reversed") == ["reversed 1"]


@pytest.mark.parametrize("breaker", ["applied", "changed", "unknown", "REVERSED?"])
def test_rule_5_any_other_read_breaks_the_series(breaker):
    story = failed_with(EXTERNAL, poll_every=2)
    story.undo(1, before="applied", after="reversed")
    assert [story.poll(1, seen) for seen in (breaker, "reversed", "reversed")] == [[], [], []]
    assert (story.poll(1, "reversed"), story.elapsed) == (["reversed 1"], 8)


def test_rule_5_a_slow_answer_to_an_early_probe_does_not_close_the_series():
    story = failed_with(EXTERNAL, poll_every=1)
    story.undo(1, before="applied", after="reversed")
    assert story.next_timer() == ["probe 1"]
    story.after(10)
    assert story.read(1, "reversed") == ["probe 1"]


def test_rule_5_a_confirmation_answers_one_command_only():
    story = failed_with(EXTERNAL, poll_every=2)
    early = events.Confirmation(step=1, command=story.command(1), seen="reversed")
    assert (story.when(early), bool(story.refusal)) == ([], True)
    story.undo(1, before="applied", after="reversed")
    story.next_timer()
    answer = events.Confirmation(step=1, command=story.command(1), seen="reversed")
    story.when(answer)
    story.next_timer()
    assert (story.when(answer), bool(story.refusal)) == ([], True)
    assert story.statuses() == ["reversing"]


def test_rule_5_an_unanswered_probe_breaks_the_series():
    story = failed_with(EXTERNAL)
    story.undo(1, before="applied", after="reversed")
    assert story.next_timer() + story.next_timer() == ["probe 1", "expired 1"]
    assert story.poll(1, "reversed") == []


def test_rule_5_applied_means_reverse_again_only_once_settle_has_passed():
    story = failed_with(EXTERNAL, poll_every=2)
    story.undo(1, before="applied", after="applied")
    assert [story.poll(1, "applied") for _ in range(2)] == [[], ["undo 1"]]


def test_rule_5_after_the_last_attempt_it_keeps_reading_and_can_still_confirm():
    story = failed_with(EXTERNAL, attempts=1)
    story.undo(1, before="applied", after="applied")
    assert [story.poll(1, seen) for seen in ("applied", "applied", "reversed", "reversed")][-2:] == [[], ["reversed 1"]]


@pytest.mark.parametrize("seen", ["applied", "unknown"])
def test_rule_5_unconfirmed_at_the_deadline_is_a_case(seen):
    story = failed_with(EXTERNAL, attempts=1, confirm_within=10)
    story.undo(1, before="applied", after=seen)
    assert [story.poll(1, seen) for _ in range(3)] == [[], [], ["unconfirmed 1"]]
    assert story.elapsed == 10


def test_rule_5_an_unconfirmed_case_says_why_the_last_read_failed():
    story = failed_with(EXTERNAL, attempts=1, confirm_within=1, settle=0)
    story.undo(1, before="applied", after="unknown")
    while story.state.status == "rolling_back":
        story.next_timer()
        story.read(1, "unknown", detail="The server answered 401.")
    assert story.state.steps[1].case.detail.endswith("The real state could not be read: The server answered 401.")


def test_rule_5_a_replica_that_flips_for_ever_ends_in_a_case():
    story = failed_with(EXTERNAL, attempts=1, confirm_within=10)
    story.undo(1, before="applied", after="applied")
    reads = ("reversed", "applied", "reversed", "applied")
    assert [story.poll(1, seen) for seen in reads] == [[], [], [], ["unconfirmed 1"]]


def test_rule_6_nothing_is_written_while_the_read_is_unknown():
    story = failed_with(EXTERNAL)
    assert story.undo(1, "skipped", before="unknown") == []
    assert [story.poll(1, seen) for seen in ("unknown", "applied")] == [[], ["undo 1"]]


def test_rule_6_changed_that_lasts_for_settle_is_a_conflict():
    story = failed_with(EXTERNAL)
    assert story.undo(1, "skipped", before="changed") == []
    assert story.poll(1, "changed") == ["conflict 1"]


def test_rule_6_changed_stops_writes_even_if_a_stale_replica_then_shows_ours():
    story = failed_with(EXTERNAL)
    story.undo(1, "skipped", before="changed")
    assert [story.poll(1, "applied") for _ in range(2)] == [[], ["undo 1"]]


@pytest.mark.parametrize(
    ("prior", "verdict"), [("applied", "unchanged"), ("unknown", "unconfirmed"), ("changed", "conflict")]
)
def test_rule_6_the_prior_state_can_rule_out_any_undo(prior, verdict):
    story = Story()
    story.step(EXTERNAL, prior=prior)
    assert story.fail() == [f"{verdict} 1"]


def failed_on_a_resource(**terms):
    story = Story()
    story.step(EXTERNAL, resource="quota", turn=1, terms=terms)
    story.fail()
    return story


def test_rule_6_an_undo_that_waits_for_its_turn_is_woken_and_has_used_up_nothing():
    story = failed_on_a_resource(confirm_within=6, attempts=1)
    assert story.undo(1, "postponed") + story.after(29) == []
    assert story.when(events.UndoResumed(step=1)) == ["undo 1"]
    assert story.undo(1, "skipped", before="unknown") + story.poll(1, "applied") == ["undo 1"]
    assert story.reverse_and_confirm(1) == ["reversed 1"]


def test_rule_8_an_undo_that_nobody_wakes_asks_again_and_at_last_is_a_case():
    story = failed_on_a_resource()
    assert (story.undo(1, "postponed") + story.next_timer(), story.elapsed) == (["look 1"], 30)
    story.now += 86_400
    assert story.undo(1, "postponed") == ["conflict 1"]


@pytest.mark.parametrize(("last_turn", "seconds"), [(2, 30), (21, 100), (5_000, 600)])
def test_rule_8_far_back_in_a_line_it_asks_again_later(last_turn, seconds):
    story = failed_on_a_resource()
    assert story.undo(1, "postponed", last_turn=last_turn) + story.next_timer() == ["look 1"]
    assert story.elapsed == seconds


def lost_its_worker(**terms):
    story = failed_on_a_resource(**terms)
    story.claim(1, witnessed=True)
    assert story.next_timer()[0] == "expired 1"
    return story


@pytest.mark.parametrize("confirm_within", [100, 5], ids=["in time", "past the deadline"])
def test_rule_5_after_a_lost_worker_reads_count_only_once_another_has_looked_for_newer_steps(confirm_within):
    story = lost_its_worker(settle=0, confirm_within=confirm_within)
    assert story.next_command() + story.read(1, "reversed") == ["probe 1", "look 1"]
    story.undo(1, "skipped", last_turn=1)
    assert story.next_command() + story.read(1, "reversed") == ["probe 1", "reversed 1"]


def test_rule_5_a_newer_step_that_hides_our_change_does_not_confirm_it():
    story = lost_its_worker()
    assert story.poll(1, "reversed") == ["look 1"]
    assert story.undo(1, "postponed") + story.when(events.UndoResumed(step=1)) == ["undo 1"]
    # The series begins again, since the newer step's undo may have put our change back.
    assert story.undo(1, "skipped", before="reversed") == []
    assert story.poll(1, "applied") == ["undo 1"]


@pytest.mark.parametrize(("renews", "expected"), [(True, ("new",)), (False, ())], ids=["slow", "frozen"])
def test_rule_6_a_snapshot_from_an_agent_that_was_frozen_is_not_taken_for_its_work(renews, expected):
    story = Story(lease=10)
    story.step(FILE, None, method="snapshot", before="old", terms={"timeout": 15})
    story.fail()
    story.after(9)
    if renews:
        story.when(events.RunRenewed(owner="agent"))
    assert story.next_timer() == ["abandoned 1", "undo 1"]
    story.finish(1, expected=("new",))
    step = story.state.steps[1]
    assert command_of(story.state, step, step.command).expected == expected


def test_rule_7_retries_are_bounded_and_back_off():
    story, times = failed_with(FILE, attempts=4), []
    for _ in range(3):
        began = story.now
        assert story.undo(1, "raised", error="OSError") + story.next_timer() == ["undo 1"]
        times.append(story.now - began)
    assert story.undo(1, "raised", error="OSError") == ["undo_failed 1"]
    assert all(longest / 2 <= time <= longest for time, longest in zip(times, (0.5, 1, 2), strict=True))


def test_rule_7_backoff_has_jitter():
    story, waits = failed_with(*[FILE] * 5), set()
    for number in range(5, 0, -1):
        story.undo(number, "raised")
        waits.add(round(story.plan().wake_at - story.now, 4))
        story.next_timer()
        story.undo(number)
    assert len(waits) == 5


@pytest.mark.parametrize(("reversibility", "next_call"), [(FILE, "undo 1"), (EXTERNAL, "probe 1")])
def test_rule_7_retry_after_is_honoured(reversibility, next_call):
    story = failed_with(reversibility)
    story.undo(1, "raised", retry_after=42)
    assert (story.next_timer(), story.elapsed) == ([next_call], 42)


@pytest.mark.parametrize(("reversibility", "case"), [(FILE, "undo_failed 1"), (EXTERNAL, "unconfirmed 1")])
def test_rule_7_a_retry_after_past_the_deadline_ends_in_a_case(reversibility, case):
    story = failed_with(reversibility)
    assert story.undo(1, "raised", retry_after=86_400) + story.after(100) == [case]


def test_rule_7_a_reverse_that_raised_is_not_repeated_while_reads_say_reversed():
    story = failed_with(EXTERNAL)
    assert story.undo(1, "raised", before="applied", after="reversed") == []
    assert story.poll(1, "reversed") == ["reversed 1"]


def test_rule_7_a_reverse_that_keeps_raising_is_undo_failed():
    story = failed_with(EXTERNAL, attempts=2)
    story.undo(1, "raised", before="applied", after="applied")
    assert story.poll(1, "applied") == ["undo 1"]
    story.undo(1, "raised", before="applied", after="applied")
    assert story.poll(1, "applied") == ["undo_failed 1"]


def test_a_restore_is_reversed_only_if_the_re_read_equals_the_snapshot():
    story = Story()
    story.step(FILE, method="snapshot", terms={"attempts": 1})
    story.fail()
    assert story.undo(1, "returned", before="applied", after="applied") == ["undo_failed 1"]
