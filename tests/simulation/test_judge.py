"""A judge that cannot fail proves nothing. These break a rule, or doctor a history, and expect a charge."""

from importlib import import_module

import pytest

from rollback_processors.core import fold_commands
from rollback_processors.core.state import replace
from rollback_processors.workers.job import Job
from rollback_producers.recording import Recording
from rollback_schemas.vocabulary import StepStatus
from tests.simulation.history import ACTION, GAVE_UP_ON_ACTION, RESULT, UNDO, Account, Call, Said, Step, Truth, Write
from tests.simulation.judge import LATE_WRITE, judge
from tests.simulation.simulation import Simulation

decide = import_module("rollback_processors.core.decide")  # The package exports a function of the same name.


def take_a_raised_step_as_not_applied(patch):
    async def raised(self, error, waits):
        await self._record(self._finish(StepStatus.NOT_APPLIED), waits)

    patch.setattr(Recording, "raised", raised)


def undo_the_oldest_step_first(patch):
    newest_step = decide._newest_step

    def oldest_step(run, moment):
        oldest = frozenset(sorted(run.sets.awaiting_verdict)[:1])
        return newest_step(replace(run, sets=replace(run.sets, awaiting_verdict=oldest)), moment)

    patch.setattr(decide, "_newest_step", oldest_step)


def undo_under_an_open_case(patch):
    patch.setattr(decide, "_blocked_verdict", lambda run, step: None)


def believe_a_single_read(patch):
    after_read = fold_commands._after_read
    patch.setattr(
        fold_commands, "_after_read", lambda progress, read, order, _, at: after_read(progress, read, order, 0, at)
    )


def reverse_whatever_the_read_shows(patch):
    patch.setattr(Job, "_reason_to_skip", lambda self: None)


def ignore_other_runs(patch):
    patch.setattr(Job, "_other_runs_step", lambda self: None)
    patch.setattr(Recording, "_others", lambda self, steps: [])


def reverse_what_was_already_so(patch):
    patch.setattr(decide, "verdict_from_prior_state", lambda step: None)


@pytest.mark.parametrize(
    ("rule", "breakage", "faults", "charge"),
    [
        (2, take_a_raised_step_as_not_applied, ["failed action"], "false nothing-to-undo"),
        (4, undo_the_oldest_step_first, [], "out of order"),
        (4, undo_under_an_open_case, ["failed reversal", "edit by another"], "out of order"),
        (5, believe_a_single_read, ["stale read", "dropped reversal"], "false reversed"),
        (6, reverse_whatever_the_read_shows, ["edit by another"], "someone else's change undone"),
        (6, ignore_other_runs, [], "someone else's change undone"),
        (6, reverse_what_was_already_so, [], "someone else's change undone"),
    ],
)
def test_a_broken_rule_is_caught(rule, breakage, faults, charge, monkeypatch):
    with monkeypatch.context() as patch:
        breakage(patch)
        results = (Simulation(seed, kinds=faults).run() for seed in range(0, 400, 2))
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
    assert judge(*history) == ([], {LATE_WRITE: 1})

    truth.calm_from = 10.0  # Nothing kept the watch from seeing it.
    assert "false reversed" in dict(judge(*history).violations)

    truth.calm_from = 100.0
    account.said.append(Said(13.0, "run:1", RESULT))
    assert "false reversed" in dict(judge(*history).violations)
