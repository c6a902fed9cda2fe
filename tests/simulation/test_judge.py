"""A judge that cannot fail proves nothing. These break a rule, or doctor a history, and expect a charge."""

import pytest

from rollback_processors.core.resource import holding, priors, turns, watches
from rollback_processors.core.run import decide, evidence, fold_answers, order, timing
from rollback_processors.core.run.state import replace
from rollback_processors.storage.clock import SteadyClock
from rollback_processors.workers.job import Job
from rollback_producers.recording import Recording
from rollback_schemas.resources import Admission
from rollback_schemas.vocabulary import Obstacle, StepStatus
from tests.simulation import excuses
from tests.simulation.history import (
    ACTION,
    COMMANDED,
    GAVE_UP_ON_ACTION,
    OUTSIDER,
    RESULT,
    UNDO,
    Account,
    Call,
    Read,
    Said,
    Step,
    Truth,
    Write,
)
from tests.simulation.judge import judge
from tests.simulation.simulation import Simulation


def take_a_raised_step_as_not_applied(patch):
    async def raised(self, error, waits):
        await self._writer.finish(self._finish(StepStatus.NOT_APPLIED), self.step, waits)

    patch.setattr(Recording, "raised", raised)


def undo_the_oldest_step_first(patch):
    def oldest_step(run):
        awaiting = run.sets.awaiting_verdict
        return [run.steps[awaiting[min(awaiting)]]]

    patch.setattr(order, "_newest_steps", oldest_step)


def undo_by_number_and_not_by_turn(patch):
    patch.setattr(order, "_newest_steps", lambda run: [run.steps[max(run.sets.awaiting_verdict.values())]])


def undo_under_an_open_case(patch):
    patch.setattr(decide, "_blocked_verdict", lambda run, step: None)


def believe_a_single_read(patch):
    after_read = fold_answers._after_read

    def hastily(*arguments, **options):
        step = after_read(*arguments, **options)
        phase = replace(step.round.phase, series=replace(step.round.phase.series, spans_settle=True))
        return replace(step, round=replace(step.round, phase=phase))

    patch.setattr(fold_answers, "_after_read", hastily)


def demand_no_witness(patch):
    patch.setattr(evidence, "doubt_about_absence", lambda step, needs_result: None)


def trust_a_probe_without_its_result(patch):
    patch.setattr(evidence, "needs_result", lambda step, reading: False)


def wait_by_the_wall_clock(patch):
    patch.setattr(SteadyClock, "now", lambda self: self.machine.now())
    patch.setattr(SteadyClock, "to_monotonic", lambda self, at: at - self.machine.now() + self.machine.monotonic())


def reverse_whatever_the_read_shows(patch):
    patch.setattr(Job, "_reason_to_skip", lambda self: None)


def ignore_other_runs_turns(patch):
    patch.setattr(turns, "obstruction", lambda *facts: None)


def let_everyone_hold_the_resource(patch):
    patch.setattr(holding, "admit", lambda *facts: Admission.ACT)
    patch.setattr(holding, "_in_the_way", lambda *facts: ())


def trust_any_prior_read(patch):
    patch.setattr(priors, "prior_from_record", lambda read, recent: read.prior)


def reverse_what_was_already_so(patch):
    patch.setattr(decide, "verdict_from_record", lambda step: None)
    patch.setattr("rollback_processors.core.run.undoing._first_command", lambda step: "undo")


def watch_nothing(patch):
    patch.setattr(timing, "watch_window", lambda step: 0.0)


def end_a_watch_at_any_retry(patch):
    def obstacle(ours, uses):
        return (Obstacle.COVERED, "") if any(use.turn > ours.turn for use in uses) else None

    patch.setattr(watches, "obstacle_to_reading", obstacle)


@pytest.mark.parametrize(
    ("rule", "breakage", "faults", "charge"),
    [
        (2, take_a_raised_step_as_not_applied, ["failed action"], "false nothing-to-undo"),
        (4, undo_the_oldest_step_first, [], "out of order"),
        (4, undo_under_an_open_case, ["failed reversal", "edit by another"], "out of order"),
        (5, believe_a_single_read, ["stale read", "dropped reversal"], "false reversed"),
        (5, demand_no_witness, ["blind probe"], "no witness"),
        (5, trust_a_probe_without_its_result, ["probe by result"], "false reversed"),
        (5, wait_by_the_wall_clock, ["clock step"], "hasty verdict"),
        (6, reverse_whatever_the_read_shows, ["edit by another"], "someone else's change undone"),
        (6, ignore_other_runs_turns, [], "out of turn"),
        (6, undo_by_number_and_not_by_turn, ["concurrent steps", "hung call"], "out of order"),
        (6, let_everyone_hold_the_resource, [], "wrong state restored"),
        (6, trust_any_prior_read, ["stale read"], "wrong state restored"),
        (6, reverse_what_was_already_so, [], "someone else's change undone"),
        (9, watch_nothing, ["late landing"], "not retracted"),
        (9, end_a_watch_at_any_retry, ["late landing", "refused retry"], "not retracted"),
    ],
)
def test_a_broken_rule_is_caught(rule, breakage, faults, charge, monkeypatch):
    with monkeypatch.context() as patch:
        breakage(patch)
        results = (Simulation(seed, kinds=faults).run() for seed in range(400))
        caught = next((result for result in results if charge in dict(result.violations)), None)
    assert caught is not None, f"Rule {rule} was broken, and the judge did not notice."
    assert f"--seed {caught.seed}" in caught.complaint()
    assert Simulation(caught.seed, kinds=faults).run().violations == []


@pytest.fixture
def history():
    """One step that was applied, undone and reported as reversed."""
    act, undo = Call(1.0, ACTION, "run:1"), Call(5.0, UNDO, "run:1")
    writes = [Write(2.0, "door", "open", ACTION, "run:1", act), Write(6.0, "door", None, UNDO, "run:1", undo)]
    words = [(0.0, "started"), (3.0, "applied"), (4.0, "reversing"), (9.0, "reversed")]
    truth = Truth({"run:1": Step("run:1", "door", undoable=True)}, [act, undo], writes)
    said = [Said(time, "run:1", word) for time, word in words]
    return truth, Account(said, {"run": "rolled_back"}, failed_at={"run": 3.5}, copies={"one": {}, "other": {}})


@pytest.mark.parametrize(
    ("doctor", "charges"),
    [
        (lambda truth, account: None, set()),
        (lambda truth, account: truth.writes.pop(), {"false reversed"}),
        (lambda truth, account: account.said.pop(), {"loose end"}),
        (lambda truth, account: account.open_cases.append("run:1"), {"loose end"}),
        (lambda truth, account: account.said.append(Said(10.0, "run:1", "needs_human")), {"loose end"}),
        (lambda truth, account: account.runs.update(other="running"), {"loose end"}),
        (lambda truth, account: account.said.pop(0), {"unrecorded"}),
        (lambda truth, account: truth.told_completed.update(run=3.0), {"unrecorded"}),
        (lambda truth, account: account.copies["other"].update(steps=[]), {"copies differ"}),
        (
            lambda truth, account: truth.steps.update({"run:1": Step("run:1", "door", False)}),
            {"true side effect reversed"},
        ),
    ],
)
def test_each_check_can_fail(history, doctor, charges):
    doctor(*history)
    assert {violation.check for violation in judge(*history).violations} == charges


def test_a_late_write_is_excused_only_while_the_ledger_cannot_know(history):
    truth, account = history
    truth.writes[0] = truth.writes[0]._replace(time=12.0)
    assert "false reversed" in dict(judge(*history).violations)

    account.said.append(Said(3.5, "run:1", GAVE_UP_ON_ACTION))
    assert judge(*history) == ([], {excuses.STRAY_ACTION: 1})

    truth.calm_from = 10.0  # Nothing kept the watch from seeing it.
    assert "not retracted" in dict(judge(*history).violations)

    truth.calm_from = 100.0
    account.said.append(Said(13.0, "run:1", RESULT))
    assert "false reversed" in dict(judge(*history).violations)


class Story:
    """A history that is told one step at a time. Each read that is not placed by hand is fresh."""

    def __init__(self):
        self.truth, self.account = Truth(longest_lag=2), Account(copies={"one": {}})

    def act(self, time, step, value, *, resource="door", as_of=None, lands=None, ends="applied", **traits):
        self.truth.steps[step] = Step(step, resource, True, **traits)
        self.account.runs.setdefault(self.truth.steps[step].run, "completed")
        self.truth.reads.append(Read(time - 0.2, as_of or time - 0.2, step))
        self.say(time - 0.1, step, "started")
        self._call(time, ACTION, step, value, lands, writes=ends != "not_applied")
        self.say(time + 0.2, step, RESULT, ends)
        return self

    def undo(self, time, step, value, *, lands=None, writes=True):
        self.say(time - 0.1, step, COMMANDED, "reversing")
        self._call(time, UNDO, step, value, lands, writes)
        return self.verdict(time + 3, step, "reversed")

    def verdict(self, time, step, word):
        run = self.truth.steps[step].run
        self.account.failed_at.setdefault(run, time - 4)
        if word == "needs_human":
            self.account.open_cases.append(step)
        self.account.runs[run] = "needs_human" if word == "needs_human" else "rolled_back"
        return self.say(time, step, word)

    def edit(self, time):
        self.truth.writes.append(Write(float(time), "door", "edited", OUTSIDER))
        return self

    def calm(self):
        self.truth.calm_from = 0
        return self

    def say(self, time, step, *words):
        self.account.said += [Said(float(time), step, word) for word in words]
        return self

    def _call(self, time, by, step, value, lands, writes):
        call, resource = Call(float(time), by, step), self.truth.steps[step].resource
        self.truth.calls.append(call)
        if writes:
            self.truth.writes.append(Write(float(lands or time + 0.1), resource, value, by, step, call, bool(lands)))


def late_action():
    return Story().calm().act(1, "a:1", "A", lands=20, ends="in_doubt").undo(5, "a:1", None)


def late_undo():
    story = Story().calm().act(1, "a:1", "A").act(2, "a:2", "B").undo(5, "a:2", "A").undo(10, "a:1", None)
    story.truth.writes.append(Write(20.0, "door", "A", UNDO, "a:2", Call(4.95, UNDO, "a:2"), after_call=True))
    return story


def two_resources(**traits):
    story = Story().act(1, "a:1", "A", resource="gate", **traits).act(2, "a:2", "B", **traits)
    return story.undo(5, "a:1", None).undo(5.5, "a:2", None)


STORIES = {
    "a prior read misses our own write": (
        Story().act(1, "a:1", "A").act(2, "b:1", "B", as_of=0.5).undo(5, "b:1", None),
        "wrong state restored",
    ),
    "so the step is taken for unchanged": (
        Story().act(1, "a:1", "A").act(2, "b:1", None, as_of=0.5).verdict(9, "b:1", "unchanged"),
        "false nothing-to-undo",
    ),
    "a prior read misses an outsider's write": (
        Story().edit(1).act(2, "b:1", "B", as_of=0.5).undo(5, "b:1", None),
        excuses.EDIT_MISSED_BY_PRIOR,
    ),
    "a corrected prior state is put back over an outsider's later write": (
        Story().act(1, "a:1", "A").edit(1.9).act(2, "a:2", "A", as_of=0.5).undo(5, "a:2", "A").undo(10, "a:1", None),
        excuses.EDIT_MISSED_BY_PRIOR,
    ),
    "a blind step returned": (
        Story().act(1, "a:1", "A", blind=True).undo(5, "a:1", None, writes=False),
        "false reversed",
        "no witness",
    ),
    "a blind step is in doubt": (
        Story().act(1, "a:1", "A", ends="in_doubt", blind=True).undo(5, "a:1", None, writes=False),
        excuses.BLIND_IN_DOUBT,
    ),
    "the result that the probe needs was lost": (
        Story().act(1, "a:1", "A", lands=20, ends="in_doubt", needs_result=True).undo(5, "a:1", None, writes=False),
        "false reversed",
    ),
    "undone by the order of starting": (
        Story().act(1, "a:2", "A").act(2, "a:1", "B").undo(5, "a:1", "A").undo(10, "a:2", None),
    ),
    "undone by number": (
        Story().act(1, "a:2", "A", resource="gate").act(2, "a:1", "B").undo(5, "a:2", None).undo(10, "a:1", None),
        "out of order",
    ),
    "an older run goes first": (
        Story().act(1, "a:1", "A").act(2, "b:1", "B").undo(5, "a:1", None).verdict(7, "b:1", "needs_human"),
        "out of turn",
    ),
    "a verdict that did not wait": (Story().act(1, "a:1", "A", settle=4).undo(5, "a:1", None), "hasty verdict"),
    "side by side": (two_resources(), "out of order"),
    "side by side, and independent": (two_resources(independent=True),),
    "a refused retry ends no watch": (
        late_action().act(10, "b:1", "A", ends="not_applied"),
        "not retracted",
        excuses.STRAY_ACTION,
    ),
    "another run's change does": (late_action().act(10, "b:1", "B"), excuses.STRAY_ACTION),
    "a late undo brings back an older step's value": (late_undo(), "not retracted", excuses.STRAY_UNDO),
    "and a case on either step is enough": (late_undo().verdict(22, "a:2", "needs_human"), excuses.STRAY_UNDO),
}


@pytest.mark.parametrize("name", STORIES)
def test_what_is_charged_and_what_is_excused(name):
    story, *expected = STORIES[name]
    violations, limits = judge(story.truth, story.account)
    assert {*dict(violations), *limits} == set(expected)
