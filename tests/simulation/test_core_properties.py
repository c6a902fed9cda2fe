"""Properties of `decide` and `evolve` alone, over any order of answers, silences and requests."""

from collections import Counter
from random import Random

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rollback_processors.core import Moment, RunState, decide, evolve
from rollback_processors.core.run.state import NEVER, replace
from rollback_processors.outlines import status_of_part
from rollback_processors.views import report_of
from rollback_schemas import events
from tests.simulation.facts import GONE
from tests.simulation.walks import MOVES, STEPS, Walk, divided_walk

DIVIDED_WALKS = 100


def for_any_divided_walk(test):
    def for_each_seed():
        for seed in range(DIVIDED_WALKS):
            try:
                test(divided_walk(Random(seed)))
            except Exception as error:
                error.add_note(f"In the divided walk of seed {seed}.")
                raise

    return for_each_seed


def for_any_walk(test):
    options = settings(max_examples=100, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))

    def for_both_kinds():
        options(given(walk=st.builds(Walk, STEPS, MOVES))(test))()
        for_any_divided_walk(test)()

    return for_both_kinds


def substance(run):
    return replace(run, head="", refusal=None, touched=())


@for_any_walk
def test_once_its_decisions_are_folded_nothing_is_due_before_the_timer(walk):
    for run, now, plan in walk.rests:
        assert plan.wake_at > now
        assert plan.states[-1:] in ((), (run,))
        for later in (now, (now + min(plan.wake_at, now + 1e6)) / 2):
            assert later >= plan.wake_at or decide(run, Moment(later)).decisions == ()


@for_any_walk
def test_a_decision_or_an_answer_that_comes_again_changes_nothing(walk):
    for _, event, _, after in walk.log:
        if isinstance(event.data, (*events.DECISIONS, events.UndoReported, events.Confirmation)):
            for run in (after, walk.run):
                again = evolve(run, event, walk.now)
                assert again.refusal is not None and substance(again) == substance(run)


@for_any_walk
def test_a_zombies_decisions_change_nothing(walk):
    for _, _, stale, after in walk.log:
        for decision in decide(stale, Moment(walk.now + 100)).decisions:
            again = evolve(after, decision, walk.now)
            assert (again.head, substance(again)) == (after.head, substance(after))


@for_any_walk
def test_a_rebuild_at_any_later_time_gives_the_same_report(walk):
    run = RunState("run")
    for _, event, _, _ in walk.log:
        run = evolve(run, event, walk.now + 1e6)
    assert report_of(run) == report_of(walk.run)


@for_any_walk
def test_a_run_ends_even_if_nobody_ever_answers_again(walk):
    walk.fall_silent()
    assert (walk.wake_at, walk.run.status.settled) == (NEVER, True)


@for_any_walk
def test_reversed_needs_an_unbroken_series_after_a_call_that_spans_settle(walk):
    series, asked_at = {}, {}
    for now, event, before, after in walk.log:
        number = getattr(event.data, "step", None)
        if after.refusal is not None or number is None or after.steps[number].reversibility != "stateful_external":
            continue
        reads = []
        match event.data:
            case events.StepFinished():
                series.pop(number, None)  # What came before the action's own end proves nothing.
            case events.CommandIssued():
                asked_at[number] = now
            case events.UndoReported(outcome="returned" | "raised" | "timed_out", after=reading):
                series[number], reads = [], [reading.seen]
            case events.CommandExpired() if before.steps[number].command.worker:
                series[number] = []
            case events.CommandExpired():
                reads = ["unknown"]
            case events.UndoReported(before=reading) | (events.Confirmation() as reading):
                reads = [reading.seen]
            case events.Verdict(status="reversed"):
                settle, (first_answered_at, *_) = after.steps[number].terms.settle, series[number]
                assert settle == 0 or asked_at[number] >= first_answered_at + settle
        for seen in reads if number in series else ():
            series[number] = [*series[number], now] if seen == "reversed" else []


def test_the_divided_walks_meet_every_event_of_parts_and_children():
    logs = (divided_walk(Random(seed)).log for seed in range(DIVIDED_WALKS))
    counted = Counter(type(event.data) for log in logs for _, event, _, after in log if after.refusal is None)
    expected = [
        *(events.AttemptStarted, events.SavepointSet, events.RewindStarted, events.RewindRequested),
        *(events.ChildJoined, events.ChildReported, events.ChildRecalled, events.RunRecalled, events.ParentNotified),
    ]
    assert [kind for kind in expected if not counted[kind]] == []


@for_any_divided_walk
def test_a_refused_event_changes_nothing(walk):
    for _, _, before, after in walk.log:
        assert after.refusal is None or substance(after) == substance(before)


@for_any_divided_walk
def test_only_what_is_to_be_undone_gets_an_undo_and_a_stopped_child_waits_for_its_turn(walk):
    has_its_turn = False
    for _, event, before, after in walk.log:
        if after.refusal is None:
            match event.data:
                case events.RunRecalled(undo=True) | events.RunFailed() | events.RunExpired():
                    has_its_turn = True
                case events.CommandIssued(step=number, purpose="rollback"):
                    assert has_its_turn or before.steps[number].rewind is not None


@for_any_divided_walk
def test_a_part_is_rolled_back_only_if_all_in_it_is(walk):
    for run, _, _ in walk.rests:
        for rewind in (each for each in run.parts.rewinds.values() if status_of_part(run, each) == "rolled_back"):
            steps = [step for step in run.steps.values() if step.number and run.parts.covers(rewind, step)]
            children = [child for child in run.family.children_after() if run.parts.covers(rewind, child)]
            assert {step.status for step in steps} <= GONE
            assert {(child.status, child.failed) for child in children} <= {("rolled_back", True)}


@for_any_divided_walk
def test_no_status_hides_a_case_or_a_child_that_stands(walk):
    walk.fall_silent()
    for run, _, _ in walk.rests:
        statuses = {each.status for each in [*run.steps.values(), *run.family.children_after()]}
        assert run.status not in ("completed", "resolved") or "needs_human" not in statuses
        assert run.status != "rolled_back" or statuses <= {*GONE, "rolled_back"}


@for_any_divided_walk
def test_a_child_has_told_its_parent_how_it_ended(walk):
    walk.fall_silent()
    notices = [event.data for _, event, _, _ in walk.log if isinstance(event.data, events.ParentNotified)]
    expected = [(walk.run.status, walk.run.failed)] if walk.run.family.parent else []
    assert [(notice.status, notice.failed) for notice in notices[-1:]] == expected
