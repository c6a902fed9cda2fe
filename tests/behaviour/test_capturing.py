"""What the core does for connectors whose actions find out what they changed."""

import subprocess
from pathlib import Path

import pytest

from rollback_ledger import Catalog, Ledger, Refusal, Reversibility, current_step
from rollback_ledger.connectors.capturing import declare_capturing
from rollback_ledger.testing import MemoryLedger, sweep
from rollback_producers.errors import Covered
from rollback_producers.run import CURRENT_RUN, Run
from tests.support.helpdesk import outcome
from tests.support.notes import Notes
from tests.support.story import EXTERNAL, Story
from tests.support.tools import require
from tests.support.waiting import PATIENCE

CLASSES = [Reversibility.FILE_STATE, Reversibility.STATEFUL_EXTERNAL]


class Pile:
    """Only the top item can be taken off."""

    def __init__(self, reversibility=Reversibility.FILE_STATE):
        self.catalog, self.items = Catalog("pile"), []
        timing = {"settle": 0} if reversibility is Reversibility.STATEFUL_EXTERNAL else {}
        self.action = declare_capturing(
            self.catalog,
            self.put,
            reversibility,
            changed_something=bool,
            stands=lambda step: step.id in self.items,
            undo=self.take,
            **timing,
        )

    def put(self, really):
        self.items += [current_step().id] * really
        return really

    def take(self, step):
        if self.items[-1] != step.id:
            raise Covered(f"Step {self.items[-1]} lies on it.", self.items[-1])
        self.items.pop()

    def add(self, ledger, run_id, really=True):
        with ledger.run(run_id) as run:
            run.perform(self.action, (), {"really": really})


@pytest.mark.parametrize("reversibility", CLASSES)
def test_a_step_that_captured_nothing_is_unchanged(reversibility, sqlite_url):
    pile = Pile(reversibility)
    with Ledger(pile.catalog, sqlite_url) as ledger:
        pile.add(ledger, "idle", really=False)
        ledger.rollback("idle")
        assert [step.status for step in ledger.wait("idle", PATIENCE).steps] == ["unchanged"]


@pytest.mark.parametrize("reversibility", CLASSES)
def test_a_newer_step_that_stands_is_a_conflict_in_the_connectors_words(reversibility, sqlite_url):
    pile = Pile(reversibility)
    with Ledger(pile.catalog, sqlite_url) as ledger:
        pile.add(ledger, "old")
        pile.add(ledger, "new")
        ledger.rollback("old")
        (step,) = ledger.wait("old", PATIENCE).steps
    assert (step.reason, step.detail, step.values) == ("conflict", "Step new:1 lies on it.", None)
    assert pile.items == ["old:1", "new:1"]


@pytest.mark.parametrize("reversibility", CLASSES)
def test_runs_that_are_rolled_back_together_wait_for_the_newer_ones(reversibility):
    pile, runs = Pile(reversibility), [f"run-{number}" for number in range(12)]
    with MemoryLedger(pile.catalog) as ledger:
        for run_id in runs:
            pile.add(ledger, run_id)
        for run_id in runs:
            ledger.rollback(run_id)
        assert {ledger.wait(run_id).status for run_id in runs} == {"rolled_back"}
    assert pile.items == []


def test_they_wait_on_every_log(url):
    pile, runs = Pile(), [f"run-{number}" for number in range(8)]
    with Ledger(pile.catalog, url, worker=False, drain=0) as ledger:
        for run_id in runs:
            pile.add(ledger, run_id)
        for run_id in runs:
            ledger.rollback(run_id)
    with Ledger(pile.catalog, url) as ledger:
        assert {ledger.wait(run_id, PATIENCE).status for run_id in runs} == {"rolled_back"}
    assert pile.items == []


def test_the_sweep_fails_a_step_that_is_a_block():
    pile = Pile()

    def flow(run):
        with run.open_step(pile.action, {"really": True}) as opened:
            opened.result = pile.put(True)

    reports = sweep(pile.catalog, flow, view=lambda: list(pile.items))
    assert {name: report.status for name, report in reports.items()} == dict.fromkeys(
        ["at the end", "before 1 put", "during 1 put", "after 1 put"], "rolled_back"
    )


def test_silence_does_not_fail_an_open_ended_run():
    story = Story(open_ended=True)
    story.step(EXTERNAL)
    assert story.after(20 * 365 * 86_400) == []
    assert story.state.status == "running"


def test_another_process_takes_an_open_ended_run_over_and_closes_its_open_step(url):
    pile = Pile()
    with Ledger(pile.catalog, url) as first, Ledger(pile.catalog, url) as second:
        run = Run(first._runtime.session, "talk", open_ended=True).__enter__()
        run.savepoint("start")
        left_open = run.open_step(pile.action, {"really": True}, encloses=False)
        pile.items.append(left_open.__enter__().step.id)
        with Run(second._runtime.session, "talk", resumes=True, open_ended=True) as taken_over:
            assert [step.status for step in second.report("talk").steps] == ["in_doubt"]
            with pytest.raises(Refusal, match="another agent owns the run"):
                run.savepoint("late")
            left_open.__exit__(None, None, None)
            assert taken_over.rollback_to("start").status == "rolled_back"
        CURRENT_RUN.set(None)
        assert outcome(second, taken_over) == ["reversed"]


def test_an_ordinary_run_cannot_be_taken_over(sqlite_url):
    with Ledger(Notes().catalog, sqlite_url) as ledger, ledger.run("busy"):
        thief = Run(ledger._runtime.session, "busy", resumes=True, open_ended=True)
        with pytest.raises(Refusal, match="running, not paused"), thief:
            pass


def test_git_does_not_take_the_default_ledger():
    git = require("git", "install git")
    subprocess.run([git, "init", "-q"], check=True)
    with Ledger(Notes().catalog):
        Path("work.txt").touch()
    assert subprocess.check_output([git, "status", "--porcelain"], text=True) == "?? work.txt\n"
