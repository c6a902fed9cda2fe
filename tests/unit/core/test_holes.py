"""A run whose record has a hole is never rolled back, and the verdicts that it has stay."""

import pytest

from rollback_processors.changes import Change
from rollback_processors.core import RunState, evolve
from rollback_processors.timeline import timeline_of
from rollback_processors.views import report_of
from rollback_schemas import events
from rollback_schemas.base import utc
from rollback_schemas.envelope import encode
from rollback_schemas.errors import InvalidInput
from rollback_schemas.records import replace
from rollback_schemas.setting_aside import examine, read_row, stand_in
from tests.support.damage import DAMAGE
from tests.support.story import EXTERNAL, FILE, SHIPMENT, Story, failed_with

each_damage = pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)


def rolled_back():
    story = Story()
    story.step(FILE, resource="notes", turn=1)
    story.when(events.RunPaused(owner="agent", until=utc(2.2e9)))
    story.when(events.RunResumed(owner="agent"))
    story.step(EXTERNAL)
    story.when(events.RunCompleted(owner="agent"))
    story.when(events.RollbackRequested(by="ana"))
    story.claim(2)
    story.reverse_and_confirm(2)
    story.claim(1)
    story.undo(1)
    assert story.state.status == "rolled_back"
    return story


def damaged(story, index, damage, length=None):
    """The story as a reader finds it once the event at that place is unreadable."""
    log, story = story.log[:length], Story()
    story.state, story.log = RunState("run"), []
    for place, (event, story.now) in enumerate(log):
        story.fold(read_row(place, "run", story.now, damage(encode(event))) if place == index else event)
    story._ids = iter(range(1000, 2000))
    return story


def last(story, kind):
    return max(place for place, (event, _) in enumerate(story.log) if isinstance(event.data, kind))


def dead_letter(story, data, damage=DAMAGE["deep"]):
    letter = examine(damage(encode(story.event(data))), "topic:0:1", InvalidInput("Bad."), dead_letter=True)
    story.fold(stand_in(letter, "run", 0))


def intent(number, **details):
    return events.StepStarted(**{"owner": "agent", "step": number, "action": "act", "reversibility": FILE, **details})


@each_damage
def test_whichever_event_is_lost_and_whenever_only_the_recorded_verdicts_are_reversed(damage):
    whole = rolled_back()
    for length in range(1, len(whole.log) + 1):
        for index in range(length):
            story = damaged(whole, index, damage, length)
            recorded = {event.data.step for event, _ in story.log if isinstance(event.data, events.Verdict)}
            assert story.state.status != "rolled_back"
            if length == len(whole.log) and not isinstance(whole.log[index][0].data, events.Verdict):
                assert (story.state.status, story.plan().decisions) == ("needs_human", ())
            story.when(events.RollbackRequested(by="ana"))
            for _ in range(4):
                assert not [decision for decision in story.after(100) if decision.startswith(("undo", "reversed"))]
            report = report_of(story.state)
            assert (report.status, report.steps[-1].id, len(report.unreadable)) == ("needs_human", "run:0", 1)
            assert {step.number for step in report.steps if step.status == "reversed"} == recorded
            for number in list(story.state.sets.open_cases):
                story.when(events.CaseResolved(step=number, by="ana", outcome="waived", note="Seen."))
            assert story.state.status == "resolved"


@each_damage
def test_a_lost_retraction_withdraws_the_verdict(damage):
    story = failed_with(EXTERNAL, watch_for=60)
    story.reverse_and_confirm(1)
    assert story.poll(1, "applied") == ["drifted 1"]
    story = damaged(story, last(story, events.Verdict), damage)
    assert story.state.steps[1].status != "reversed"
    assert story.decide() == ["unreadable 1"]


@each_damage
def test_so_does_a_lost_result_that_came_after_it(damage):
    story = Story()
    story.step(FILE, None)
    story.after(100)
    story.undo(1)
    assert story.statuses() == ["reversed"]
    story.finish(1)
    index = last(story, events.StepFinished)
    assert damaged(story, index, damage, index + 1).decide() == ["unreadable 1"]


@each_damage
@pytest.mark.parametrize("kind", [events.RunPaused, events.RunResumed])
def test_the_next_owners_steps_count_after_a_lost_handover(damage, kind):
    story = Story()
    story.when(events.RunPaused(owner="agent", until=utc(2.2e9)))
    story.when(events.RunResumed(owner="next"))
    story.when(intent(1, owner="next", conditional=True))
    assert damaged(story, last(story, kind), damage).statuses() == ["needs_human", "started"]


def test_a_completed_run_stays_so_and_its_case_falls_due():
    story = Story()
    story.step(FILE)
    story.when(events.RunCompleted(owner="agent"))
    story = damaged(story, 2, DAMAGE["deep"])
    assert (story.next_timer(), story.state.status) == (["overdue 0"], "completed")


def test_a_step_whose_intent_is_lost_keeps_its_resource_and_is_never_undone():
    story = damaged(rolled_back(), 1, DAMAGE["deep"], 3)
    assert (story.state.steps[1].intent.resource, story.state.steps[1].intent.turn) == ("notes", 1)
    assert story.fail() == ["unreadable 1"]
    story.when(events.CaseResolved(step=0, by="ana", outcome="waived", note="Seen."))
    assert story.when(events.CaseRetried(step=1, by="ana")) == []
    assert "cannot be read" in story.refusal


def test_a_person_who_has_closed_the_runs_case_can_have_the_whole_steps_undone():
    story = Story()
    story.step(FILE)
    story.step(SHIPMENT)
    story.when(events.RunRenewed(owner="agent"))
    story = damaged(story, last(story, events.RunRenewed), DAMAGE["junk"])
    assert story.fail() == ["unreadable 1", "irreversible 2"]
    assert story.when(events.CaseRetried(step=1, by="ana")) == []
    assert "close case run:0 first" in story.refusal
    story.when(events.CaseResolved(step=0, by="ana", outcome="waived", note="Only a renewal."))
    assert story.when(events.CaseRetried(step=1, by="ana")) == ["undo 1"]
    assert story.undo(1) == ["reversed 1"]
    assert story.state.status == "needs_human"


@each_damage
@pytest.mark.parametrize("conditional", [False, True])
def test_a_dead_letter_is_a_hole_if_the_agent_acted_on_it(damage, conditional):
    story = Story()
    dead_letter(story, intent(1, conditional=conditional), damage)
    story.finish(1)
    assert (story.fail(), story.state.status) == (["unreadable 1"], "needs_human")


@pytest.mark.parametrize("damage", [DAMAGE["deep"], lambda body: body[: body.index(b'"data"')]])
def test_also_if_it_died_during_the_action(damage):
    story = Story()
    dead_letter(story, intent(1), damage)
    story.after(100)
    assert story.state.status == "needs_human"


def test_a_dead_result_is_a_hole_unless_another_comes():
    for resent, decided in (
        (False, ["run expired: lease", "abandoned 1", "unreadable 1"]),
        (True, ["run expired: lease", "undo 1"]),
    ):
        story = Story()
        story.step(FILE, None)
        dead_letter(story, events.StepFinished(owner="agent", step=1, outcome="applied"))
        if resent:
            story.finish(1, result_omitted=True)
        assert story.after(100) == decided


def test_a_run_whose_start_is_a_dead_letter_begins_with_its_next_event():
    story = Story()
    story.state = RunState("run")
    dead_letter(story, events.RunStarted(owner="agent", app="app"))
    assert story.state.phase is None
    story.step(FILE)
    assert (story.fail(), story.state.agent.app) == (["unreadable 1"], "app")


@pytest.mark.parametrize(
    ("data", "damage"),
    [
        (intent(2, owner="stranger"), "deep"),
        (intent(2, conditional=True), "deep"),
        (intent(2), "junk"),
        (events.RunStarted(owner="stranger", app="app"), "deep"),
        (events.RunRenewed(owner="agent"), "deep"),
        (events.Verdict(step=1, status="reversed"), "cut off"),
    ],
)
def test_other_dead_letters_change_nothing(data, damage):
    story = Story()
    story.step(FILE)
    head = story.state.head
    dead_letter(story, data, DAMAGE[damage])
    assert story.state.head == head
    story.fail()
    story.undo(1)
    assert story.state.status == "rolled_back"
    states = [RunState("run")]
    for event, at in story.log:
        states.append(evolve(states[-1], event, at))
    changes = [Change(0, event, *states[place : place + 2]) for place, (event, _) in enumerate(story.log)]
    assert all(entry.counted for entry in timeline_of(changes))


@pytest.mark.parametrize(("version", "status"), [(1, "reversed"), (2, "reversing")])
def test_only_a_decision_of_format_1_may_pass_over_a_dead_letter(version, status):
    story = failed_with(FILE)
    story.fold(story.event(events.UndoReported(step=1, command=story.command(1), outcome="returned")))
    (verdict,) = story.plan().decisions
    dead_letter(story, intent(2))
    story.fold(replace(verdict, schemaversion=version))
    assert story.state.steps[1].status == status
