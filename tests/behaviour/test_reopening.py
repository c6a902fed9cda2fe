"""A person takes back the answer that closed a case."""

import threading

import pytest

from rollback_ledger import Catalog, InvalidInput, Ledger, Subscription
from rollback_ledger.casework import Casework
from rollback_ledger.cli.common import connect
from rollback_processors.metrics.counts import Counts
from tests.support.helpdesk import failing, outcome
from tests.support.inside import queries_of
from tests.support.queue import STUCK, open_desk
from tests.support.waiting import PATIENCE, until


def test_the_run_its_parent_and_subscribers_all_hear_of_it(url):
    with open_desk(url) as desk:
        ledger, ana = desk.ledger, desk.person("ana")
        with failing(ledger, "parent") as parent, ledger.run("child", parent=parent.handle):
            desk.app.ship_laptop("1 Main St")
        until(lambda: ledger.report("parent").status == "needs_human")
        ana.waive("child:1", "Cheap.")
        until(lambda: [run.run_id for run in ledger.runs(status="resolved")] == ["child", "parent"])
        with pytest.raises(InvalidInput, match="note is empty"):
            ana.reopen("child:1", " ")
        assert ana.reopen("child:1", "It was not cheap.").status == "open"
        until(lambda: [run.run_id for run in ledger.runs(status="needs_human")] == ["child", "parent"])
        assert [case.id for case in ledger.cases()] == ["child:1"]
        with Subscription("tickets", url) as changes:
            assert [changes.receive(PATIENCE).change for _ in range(3)] == ["opened", "closed", "opened"]


def test_a_reopened_case_can_still_earn_reversed_and_counts_as_no_new_verdict(sqlite_url):
    with open_desk(sqlite_url, **STUCK) as desk:
        case_id, ana = desk.stuck("hire"), desk.person("ana")
        ana.resolve(case_id, "Asked for its removal.")
        ana.reopen(case_id, "They did not remove it.")
        desk.app.policies.clear()
        ana.retry(case_id)
        assert outcome(desk.ledger, "hire") == ["reversed"]
        counts = Counts()
        for change in queries_of(desk.ledger).timeline("hire"):
            counts.add(change)
    verdicts = {key[3]: count for key, count in counts.totals.items() if key[0] == "verdicts" and count}
    assert verdicts == {"needs_human": 1, "reversed": 1}


@pytest.mark.parametrize("runs", [["one", "one"], ["one", "two"]])
def test_its_undo_never_brings_back_an_older_change_that_was_reversed_meanwhile(sqlite_url, runs):
    catalog, file, locked = Catalog("editor"), ["original"], {"second"}

    def put_back(step):
        if step.args["text"] in locked:
            raise PermissionError("locked")
        file[0] = step.result

    @catalog.file_state(undo=put_back, resource=lambda text: "file", attempts=1)
    def write(text: str) -> str:
        before, file[0] = file[0], text
        return before

    with Ledger(catalog, sqlite_url) as ledger, connect(sqlite_url) as client:
        for run_id in dict.fromkeys(runs):
            with ledger.run(run_id):
                for text in (
                    text for text, its_run in zip(["first", "second"], runs, strict=True) if its_run == run_id
                ):
                    write(text)
        newer, ana = f"{runs[1]}:{runs.count(runs[1])}", Casework(client, "ana")
        for run_id in reversed(runs):
            ledger.rollback(run_id)
            outcome(ledger, run_id)
        file[0] = "first"
        ana.resolve(newer, "Put it back by hand.")
        ana.retry("one:1")
        assert outcome(ledger, "one")[0] == "reversed"

        locked.clear()
        ana.reopen(newer, "Let the ledger try.")
        ana.retry(newer)
        assert (outcome(ledger, runs[1])[-1], file) == ("needs_human/conflict", ["original"])


def test_nor_does_it_overtake_an_older_undo_that_is_under_way(sqlite_url):
    catalog, undone, began, may_end = Catalog("editor"), [], threading.Event(), threading.Event()

    def put_back(step):
        if not began.is_set() and step.args["text"] == "second":
            raise PermissionError("locked")
        began.set()
        may_end.wait(PATIENCE)
        undone.append(step.args["text"])

    @catalog.file_state(undo=put_back, resource=lambda text: "file", attempts=1)
    def write(text: str) -> None: ...

    with Ledger(catalog, sqlite_url) as ledger, connect(sqlite_url) as client:
        with ledger.run("older"):
            write("first")
        with failing(ledger, "newer"):
            write("second")
        outcome(ledger, "newer")
        ana = Casework(client, "ana")
        ana.resolve("newer:1", "Put it back by hand.")
        ledger.rollback("older")
        began.wait(PATIENCE)
        ana.reopen("newer:1", "Let the ledger try.")
        ana.retry("newer:1")
        until(lambda: ledger.report("newer").steps[0].waiting)
        may_end.set()
        assert (outcome(ledger, "newer"), undone) == (["needs_human/conflict"], ["first"])
