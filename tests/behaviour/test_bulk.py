"""Rolling back many runs at once (rule 14)."""

import pytest

from rollback_ledger import Catalog, InvalidInput, Ledger
from rollback_ledger.casework import Casework
from rollback_schemas.bulk import SUBJECT_PREFIX, BulkOf, Bulks, Outlook
from rollback_schemas.events import BulkListed, BulkRequested
from rollback_schemas.events.bulk import RUNS_PER_LIST
from tests.support.helpdesk import failing, outcome
from tests.support.releases import BAD, GOOD, Quotas, preview, request, settled
from tests.support.systems import check
from tests.support.waiting import until


@pytest.fixture
def app():
    return Quotas()


def test_runs_that_share_resources_order_themselves_though_the_oldest_is_reached_first(url, app):
    with Ledger(app.catalog, url) as ledger:
        app.run(ledger, "good", GOOD, red=1, blue=2)
        app.run(ledger, "oldest", red=10, blue=11)
        for number in range(RUNS_PER_LIST):
            app.run(ledger, f"idle-{number}")
        app.run(ledger, "newer", blue=20, red=21)
        app.run(ledger, "newest", red=30)
        previewed = preview(ledger)
        assert previewed.steps == Outlook(undo=5)
        bulk = settled(ledger, request(ledger, reversed(previewed.run_ids)))
        assert (bulk.status, bulk.rolled_back, bulk.by, bulk.reason) == ("rolled_back", 103, "dana", "bad release")
        assert ledger.report("oldest").failure == f"dana asked for the bulk rollback {bulk.id}: bad release"
        assert ledger.report("good").status == "completed"
    assert app.values == {"red": 1, "blue": 2}


def test_runs_whose_steps_crossed_are_both_undone(sqlite_url, app):
    with Ledger(app.catalog, sqlite_url) as ledger:
        with ledger.run("one", labels=BAD) as one:
            app.set_quota("red", 1)
            one.pause(60)
        app.run(ledger, "other", red=2, blue=3)
        with ledger.resume("one"):
            app.set_quota("blue", 4)
        assert settled(ledger, request(ledger, preview(ledger).run_ids)).rolled_back == 2
    assert app.values == {"red": 0, "blue": 0}


def test_the_preview_counts_what_then_happens(url, app):
    with Ledger(app.catalog, url) as ledger:
        app.run(ledger, "deepest", red=1, green=1)
        app.run(ledger, "beneath", red=2)
        app.run(ledger, "fix", GOOD, red=3)
        with ledger.run("loud", labels=BAD):
            app.set_quota("blue", 0)
            app.announce("blue")
        with failing(ledger, "done", labels=BAD):
            app.set_quota("black", 1)
        ledger.wait("done")
        previewed = preview(ledger)
        assert (previewed.run_ids, previewed.left_out) == (["loud", "beneath", "deepest"], 1)
        assert [each.step for each in previewed.conflicts] == ["beneath:1", "deepest:1"]
        assert previewed.steps == Outlook(undo=1, person=2, conflict=2)

        app.run(ledger, "after-the-preview", white=1)
        bulk = settled(ledger, request(ledger, previewed.run_ids))
        assert (bulk.status, bulk.needs_human, bulk.rolled_back) == ("needs_human", 3, 0)
        assert outcome(ledger, "deepest") == ["needs_human/conflict", "reversed"]
        assert outcome(ledger, "beneath") == ["needs_human/conflict"]
        assert outcome(ledger, "loud") == ["needs_human/unconfirmed", "needs_human/irreversible"]
        assert app.values == {"red": 3, "green": 0, "blue": 0, "black": 0, "white": 1}

        for case in ledger.cases():
            Casework(ledger._runtime.client, "dana").waive(case.id, "It can stay.")
        assert settled(ledger, bulk).status == "resolved"


def test_an_older_run_waits_for_a_child_that_is_undone_in_its_turn(url, app):
    with Ledger(app.catalog, url) as ledger:
        app.run(ledger, "older", red=1)
        with ledger.run("parent", labels=BAD) as parent:
            with ledger.run("child", parent=parent.handle):
                app.set_quota("red", 2)
            for quota in range(1, 6):
                app.set_quota("blue", quota)
        previewed = preview(ledger)
        assert (previewed.run_ids, previewed.children, previewed.steps) == (["parent", "older"], 1, Outlook(undo=7))
        bulk = settled(ledger, request(ledger, previewed.run_ids))
        assert bulk.status == "rolled_back"
        app.run(ledger, "unrelated")
        assert [run.run_id for run in ledger.runs(search=bulk.id)] == ["child", "parent", "older"]
    assert app.values == {"red": 0, "blue": 0}


def test_children_that_acted_out_of_their_order_conflict_and_do_not_wait_for_each_other(sqlite_url, app):
    with Ledger(app.catalog, sqlite_url) as ledger:
        with ledger.run("parent", labels=BAD) as parent:
            with ledger.run("first", parent=parent.handle) as first:
                first.pause(60)
            with ledger.run("second", parent=parent.handle):
                app.set_quota("red", 1)
            with ledger.resume("first"):
                app.set_quota("red", 2)
        previewed = preview(ledger)
        assert [each.step for each in previewed.conflicts] == ["second:1"]
        assert settled(ledger, request(ledger, previewed.run_ids)).status == "needs_human"
        assert (outcome(ledger, "first"), outcome(ledger, "second")) == (["reversed"], ["needs_human/conflict"])


def test_a_paused_run_is_stopped(sqlite_url, app):
    with Ledger(app.catalog, sqlite_url) as ledger:
        with ledger.run("paused", labels=BAD) as run:
            app.set_quota("red", 1)
            run.pause(600)
        previewed = preview(ledger)
        assert previewed.running == 1
        assert settled(ledger, request(ledger, previewed.run_ids)).status == "rolled_back"


def test_a_request_that_no_processor_has_seen_is_carried_out_by_the_next(sqlite_url, app):
    with Ledger(app.catalog, sqlite_url, worker=False) as ledger:
        app.run(ledger, "job", red=1)
        bulk = request(ledger, ["job"])
        assert (bulk.status, bulk.waiting) == ("rolling_back", 1)
        ledger._runtime.log.rebuild()
    with Ledger(app.catalog, sqlite_url) as ledger:
        assert settled(ledger, bulk).rolled_back == 1
    assert app.values == {"red": 0}


def test_a_new_processor_goes_on_where_a_killed_one_stopped_on_kafka(kafka, kafka_url, app):
    runs = 5 * RUNS_PER_LIST
    with Ledger(app.catalog, kafka_url) as ledger:
        for number in range(runs):
            app.run(ledger, f"job-{number}", **({} if number % 50 else {"red": number + 1}))
        bulk = request(ledger, [f"job-{number}" for number in range(runs)])
        until(lambda: ledger.report("job-0").failure)
        kafka.stop_processors()
        kafka.start_processor()
        assert settled(ledger, bulk).rolled_back == runs
    assert app.values == {"red": 0}


def test_a_worker_that_comes_after_the_deadline_still_undoes_them_in_order(sqlite_url):
    impatient = Quotas(confirm_within=0.2)
    with Ledger(impatient.catalog, sqlite_url, worker=False) as ledger:
        for number in range(1, 9):
            with ledger.run(f"job-{number}", labels=BAD):
                impatient.set_quota("red", number)
                impatient.set_quota("red", -number)
        with Ledger(Catalog("another-app"), sqlite_url):
            bulk = settled(ledger, request(ledger, preview(ledger).run_ids))
        assert {case.reason for case in ledger.cases()} == {"no_handler", "blocked"}
    with Ledger(impatient.catalog, sqlite_url) as ledger:
        until(lambda: not ledger.cases() and settled(ledger, bulk).rolled_back == 8)
    assert impatient.values == {"red": 0}


def test_a_list_that_was_cut_short_rolls_nothing_back(sqlite_url, app):
    with Ledger(app.catalog, sqlite_url) as ledger:
        app.run(ledger, "job", red=1)
        client = ledger._runtime.client
        for data in (BulkListed(by="dana", runs=("job",)), BulkRequested(by="dana", runs=2)):
            receipt = client.log.append(client.author.event(SUBJECT_PREFIX + "cut", data)).result()
        assert receipt.refusal == "1 runs were listed, and not 2"
        assert (client.ask(Bulks()), ledger.report("job").status) == ([], "completed")


def test_it_stops_saying_rolled_back_when_a_verdict_is_withdrawn(sqlite_url, app):
    with Ledger(app.catalog, sqlite_url) as ledger:
        app.run(ledger, "job", red=1)
        bulk = settled(ledger, request(ledger, ["job"]))
        app.values["red"] = 1
        check(ledger, "job:1")
        assert (bulk.status, ledger._runtime.client.ask(BulkOf(bulk.id)).status) == ("rolled_back", "needs_human")


def test_it_refuses_no_filter_and_too_many_runs(url, app, monkeypatch):
    monkeypatch.setattr("rollback_processors.bulk.preview.MAX_RUNS_IN_BULK", 1)
    with Ledger(app.catalog, url) as ledger:
        app.run(ledger, "older")
        app.run(ledger, "newer")
        with pytest.raises(InvalidInput, match="needs a filter"):
            preview(ledger, labels={})
        with pytest.raises(InvalidInput, match="Take it in slices, newest first"):
            preview(ledger)
