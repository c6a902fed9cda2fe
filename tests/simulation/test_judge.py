"""A judge that cannot fail proves nothing. These break a rule, or doctor a history, and expect a charge."""

import pytest

from rollback_processors import engine
from rollback_processors.core.resource import holding, priors, turns, watches
from rollback_processors.core.run import decide, evidence, fold_answers, fold_family, fold_runs, order, timing
from rollback_processors.core.run.family import Child
from rollback_processors.core.run.parts import Parts
from rollback_processors.core.run.state import RunState, replace
from rollback_processors.storage.clock import SteadyClock
from rollback_processors.workers.job import Job
from rollback_producers import parts
from rollback_producers.recording import Recording
from rollback_schemas.resources import Admission
from rollback_schemas.vocabulary import Obstacle, RunStatus, StepStatus
from tests.simulation import excuses
from tests.simulation.history import (
    ACTION,
    COMMANDED,
    GAVE_UP_ON_ACTION,
    JOINED,
    NO_OPEN_CASE,
    NOT_UNDONE,
    OUTSIDER,
    RECALLED,
    REFUSED,
    RESULT,
    REWOUND,
    UNDO,
    UNDONE,
    Account,
    Call,
    Part,
    Place,
    Read,
    Said,
    Step,
    Truth,
    Write,
)
from tests.simulation.judge import judge
from tests.simulation.plans import Branches, GoBack, HoldBack, Savepoint
from tests.simulation.scripts import Scripted, call, failing
from tests.simulation.simulation import DividedSimulation, Simulation


def take_a_raised_step_as_not_applied(patch):
    async def raised(self, error, waits):
        await self._writer.finish(self._finish(StepStatus.NOT_APPLIED), self, waits)

    patch.setattr(Recording, "raised", raised)


def undo_the_oldest_step_first(patch):
    def oldest_step(run, lane):
        awaiting = run.sets.awaiting_verdict
        return [run.steps[awaiting[min(awaiting)]]]

    patch.setattr(order, "_newest_steps", oldest_step)


def undo_by_number_and_not_by_turn(patch):
    patch.setattr(order, "_newest_steps", lambda run, lane: [run.steps[max(run.sets.awaiting_verdict.values())]])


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
    patch.setattr(holding, "admit", lambda *facts, **more: Admission.ACT)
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


def rewind_other_attempts_too(patch):
    patch.setattr(Parts, "covers", lambda self, rewind, thing: thing.place > rewind.since.place)


def leave_out_inner_attempts(patch):
    patch.setattr(Parts, "is_within", lambda self, attempt, scope: scope in (None, attempt))


def go_on_before_the_part_is_undone(patch):
    once_settled = parts.once_settled

    async def hopefully(*arguments):
        return (await once_settled(*arguments)).model_copy(update={"status": RunStatus.ROLLED_BACK})

    patch.setattr(parts, "once_settled", hopefully)


def undo_a_part_oldest_first(patch):
    patch.setattr(order, "_newest_steps", lambda run, lane: [run.steps[min(order._awaiting(run, lane).values())]])


def take_the_rest_of_the_run_for_the_part(patch):
    patch.setattr(RunState, "undoes_together", lambda self, step, number: True)


def rely_on_steps_outside_the_part(patch):
    patch.setattr(decide, "verdict_from_part", lambda run, step: None)


def keep_held_back_calls(patch):
    covers = Parts.covers

    def all_else(self, rewind, thing):
        return getattr(thing, "status", None) != "deferred" and covers(self, rewind, thing)

    patch.setattr(Parts, "covers", all_else)


def start_afresh_when_the_run_fails(patch):
    fail = fold_runs.fail

    def afresh(run, failure, at):
        run = fail(run, failure, at)
        for step in [step for step in run.steps.values() if step.status is StepStatus.REVERSED]:
            run = run.with_step(replace(step, status=StepStatus.APPLIED, watch=None, command=None))
        return run

    patch.setattr(fold_runs, "fail", afresh)


def call_it_completed_whatever_is_open(patch):
    status = RunState.status.fget
    patch.setattr(RunState, "status", property(lambda run: run.phase if run.phase == "completed" else status(run)))


def forget_completed_children(patch):
    stands = Child.stands.fget
    patch.setattr(Child, "stands", property(lambda child: child.status != "completed" and stands(child)))


def give_every_child_its_turn_at_once(patch):
    patch.setattr(order, "children_in_turn", lambda run: set(run.family.standing))


def undo_older_steps_beside_a_child(patch):
    newest_steps = order._newest_steps
    patch.setattr(order, "_newest_steps", lambda run, lane: newest_steps(replace(run, family=type(run.family)()), lane))


def let_any_child_in(patch):
    patch.setattr(fold_family, "objection_to_child", lambda run, handle: None)
    patch.setattr("rollback_processors.answers.objection_to_child", lambda run, handle: None)


def relay_no_recall(patch):
    relayed = engine.relayed
    patch.setattr(engine, "relayed", lambda change: [e for e in relayed(change) if "recalled" not in e.type])


TWO_GRANTS_AT_ONCE = [Branches([[failing(call("grant"), call("append_line"))], [call("append_line"), call("grant")]])]
A_WRITE_ON_A_WRITE = [call("configure", value="A"), failing(call("tune", value="B"))]
AN_ATTEMPT_IN_ANOTHER = [failing(failing(call("grant"))._replace(fails=False))]
A_CALL_TO_DROP = [Savepoint("here"), HoldBack(), GoBack("here", 900, goes_on=True)]


@pytest.mark.parametrize(
    ("breakage", "work", "faults", "charge"),
    [
        (rewind_other_attempts_too, ["branches"], [], "rewound outside its part"),
        (leave_out_inner_attempts, AN_ATTEMPT_IN_ANOTHER, [], "left out of its part"),
        (go_on_before_the_part_is_undone, ["attempts", "savepoints"], [], "told undone"),
        (undo_a_part_oldest_first, ["savepoints"], [], "out of order"),
        (take_the_rest_of_the_run_for_the_part, TWO_GRANTS_AT_ONCE, [], "someone else's change undone"),
        (rely_on_steps_outside_the_part, A_WRITE_ON_A_WRITE, ["stale read"], "damaged by a rewind"),
        (keep_held_back_calls, A_CALL_TO_DROP, [], "held-back call"),
        (start_afresh_when_the_run_fails, ["attempts"], [], "undone again"),
        (call_it_completed_whatever_is_open, ["attempts"], [], "hidden case"),
        (forget_completed_children, ["children"], [], "parent rolled back first"),
        (give_every_child_its_turn_at_once, ["children"], [], "child out of order"),
        (undo_older_steps_beside_a_child, ["children"], [], "child out of order"),
        (let_any_child_in, ["children"], [], "late child"),
        (relay_no_recall, ["children"], [], "wrong recall"),
    ],
)
def test_a_broken_rule_for_parts_or_children_is_caught(breakage, work, faults, charge, monkeypatch):
    """The work is shapes for random plans, or one plan where those would take long to meet the rule."""
    simulation = DividedSimulation if isinstance(work[0], str) else Scripted
    with monkeypatch.context() as patch:
        breakage(patch)
        # The SQLite style alone, which is the quicker.
        results = (simulation(seed, work, kinds=faults).run() for seed in range(0, 400, 2))
        caught = next((result for result in results if charge in dict(result.violations)), None)
    assert caught is not None, "The judge did not notice."
    assert simulation(caught.seed, work, kinds=faults).run().violations == []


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
        is_rewound = any(said.step == step and said.word == REWOUND for said in self.account.said)
        if not is_rewound:
            self.account.failed_at.setdefault(run, time - 4)
        if word == "needs_human":
            self.account.open_cases.append(step)
        self.account.runs[run] = word if word == "needs_human" else "completed" if is_rewound else "rolled_back"
        return self.say(time, step, word)

    def rewind(self, time, *steps, told=UNDONE):
        """The ledger takes these steps for the attempt that holds step 2 of run `a`, which then completes."""
        for step in self.truth.steps.values():
            self.truth.places[step.id] = Place(step.run, (1,) if step.id == "a:2" else (), 0, 3)
        self.truth.parts.append(Part("a", float(time), (1,), told=told, told_at=time + 10.0))
        for step in steps:
            self.say(time, step, REWOUND)
        return self

    def child(self, time, child, parent, recalled=False):
        self.truth.children[child] = Place(parent, (), time, time)
        self.account.runs.setdefault(parent, "completed")
        return self.say(time, child, JOINED, *[RECALLED] * recalled)

    def report(self, time, run, told):
        self.truth.reports.append(Part(run, float(time), told=told, told_at=time + 1.0))
        return self

    def ends(self, **statuses):
        self.account.runs.update(statuses)
        return self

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


def late_undo_over_a_late_action():
    story = Story().calm().act(1, "a:2", "A", lands=20, ends="in_doubt").rewind(3, "a:2").undo(5, "a:2", None)
    story.act(15, "b:1", "B").act(22, "a:3", "C").undo(25, "a:3", "A", lands=26)
    story.truth.places["a:3"] = Place("a", (), 22, 22)
    return story


def after_a_snapshot_as_of(as_of):
    """Step `a:1` misses an outsider's edit before it acts, and its snapshot afterwards may show just that."""
    story = Story().edit(0.6).act(1, "a:1", "A", as_of=0.5)
    story.truth.reads.append(Read(1.15, as_of, "a:1"))
    return story.act(2, "b:1", "B", lands=30, ends="in_doubt").undo(5, "b:1", "edited").edit(40)


def two_resources(**traits):
    story = Story().act(1, "a:1", "A", resource="gate", **traits).act(2, "a:2", "B", **traits)
    return story.undo(5, "a:1", None).undo(5.5, "a:2", None)


def two_steps():
    return Story().act(1, "a:1", "A").act(2, "a:2", "B")


def child_with_a_case(**options):
    return Story().child(0, "b", "a", **options).act(1, "b:1", "A").verdict(9, "b:1", "needs_human")


STORIES = {
    "a part is undone": (two_steps().rewind(4, "a:2").undo(5, "a:2", "A"),),
    "its undo goes back too far": (
        two_steps().rewind(4, "a:2").undo(5, "a:2", None),
        "damaged by a rewind",
        "wrong state restored",
    ),
    "its undo is dropped": (
        two_steps().rewind(4, "a:2").undo(5, "a:2", "A", writes=False),
        "false reversed",
        "told undone",
    ),
    "its agent is told too soon": (two_steps().rewind(4, "a:2").undo(15, "a:2", "A"), "told undone"),
    "its agent is told that it is not over": (two_steps().rewind(4, "a:2", told=NOT_UNDONE).undo(15, "a:2", "A"),),
    "it is refused, and undone all the same": (
        two_steps().rewind(4, "a:2", told=REFUSED).undo(5, "a:2", "A"),
        "rewound outside its part",
    ),
    "a parent shows its child's case": (child_with_a_case().ends(a="needs_human").report(20, "a", NOT_UNDONE),),
    "its status hides that": (child_with_a_case(), "loose end"),
    "its report does": (child_with_a_case().ends(a="needs_human").report(20, "a", NO_OPEN_CASE), "told of no case"),
    "a child is recalled for nothing": (child_with_a_case(recalled=True).ends(a="needs_human"), "wrong recall"),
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
    "a late undo puts back a late write that a watch could not see": (
        late_undo_over_a_late_action(),
        excuses.STRAY_ACTION,
    ),
    "an undo puts back what is on record for another run's step": (
        after_a_snapshot_as_of(0.7),
        excuses.EDIT_IN_SNAPSHOT,
    ),
    "though that step's own snapshot was right": (after_a_snapshot_as_of(1.1), "someone else's change undone"),
    "and a case on either step is enough": (late_undo().verdict(22, "a:2", "needs_human"), excuses.STRAY_UNDO),
}


@pytest.mark.parametrize("name", STORIES)
def test_what_is_charged_and_what_is_excused(name):
    story, *expected = STORIES[name]
    violations, limits = judge(story.truth, story.account)
    assert {*dict(violations), *limits} == set(expected)
