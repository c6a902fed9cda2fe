"""Export, import and rebuild of runs with attempts, savepoints and children."""

import json

import pytest

from rollback_ledger import Ledger
from tests.maintenance.test_export_and_import import exported, load
from tests.support.notes import Notes, failed_attempt
from tests.support.tools import cli
from tests.support.waiting import PATIENCE

IN_THE_PART = ["after", "grandchild", "child"]


def work(ledger, app):
    with ledger.run("parent") as run:
        app.write("kept")
        with failed_attempt(run):
            app.write("tried")
        run.savepoint("here")
        with ledger.run("child", parent=run.handle) as child:
            app.write("child")
            with ledger.run("grandchild", parent=child.handle):
                app.write("grandchild")
        app.write("after")


@pytest.fixture
def history(tmp_path):
    """The lines of a ledger whose run went back to its savepoint."""
    app = Notes()
    with Ledger(app.catalog, url := f"sqlite:///{tmp_path}/old.db") as ledger:
        work(ledger, app)
        with ledger.run("stranger"):
            pass
        ledger.rollback("parent", to="here")
        assert (ledger.wait("parent", PATIENCE).status, app.undone) == ("completed", ["tried", *IN_THE_PART])
    return exported(url)


@pytest.fixture
def new_world(monkeypatch, tmp_path):
    monkeypatch.setenv("ROLLBACK_LEDGER_SITE", str(tmp_path / "old.db-site"))

    def with_notes(notes):
        app = Notes()
        app.notes += notes
        return app

    return with_notes


def test_a_parent_moves_with_its_descendants_and_can_be_rolled_back_further(history, direct_url, new_world):
    piped = cli("export", "--url", "sqlite:///old.db", "--run", "parent")
    assert {json.loads(line)["subject"] for line in piped.stdout.splitlines()} == {"parent", "child", "grandchild"}
    assert piped.stderr == ""
    app = new_world(["kept"])
    with Ledger(app.catalog, direct_url) as ledger, Ledger(app.catalog, "sqlite:///old.db", worker=False) as old:
        load(piped.stdout.encode(), direct_url)
        assert ledger.wait("parent", PATIENCE) == old.report("parent")
        assert load(piped.stdout.encode(), direct_url).events == 0
        ledger.rollback("parent")
        assert (ledger.wait("parent", PATIENCE).status, app.undone) == ("rolled_back", ["kept"])


def test_an_export_points_out_a_parent_that_it_leaves_behind(history):
    piped = cli("export", "--url", "sqlite:///old.db", "--run", "child", "--run", "grandchild")
    assert piped.stderr == "Run 'child' is a child of 'parent', which is left out. To move them, export the parent.\n"


def cuts(history):
    """Each beginning of the history that ends within the rewind, with the undos that it has finished."""
    events = [json.loads(line) for line in history]
    asked = next(index for index, event in enumerate(events) if event["type"] == "rollback.rewind.requested")
    for end in range(asked + 1, len(events)):
        kinds = [event["type"] for event in events[asked:end]]
        done = kinds.count("rollback.undo.reported")
        if kinds.count("rollback.command.claimed") <= done:  # A claim that is open would have to run out first.
            yield kinds[-1], b"".join(history[:end]), done


def finishes(url, data, done, new_world):
    app = new_world(["kept", *IN_THE_PART[done:]])
    load(data, url)
    with Ledger(app.catalog, url) as ledger:
        report = ledger.wait("parent", PATIENCE)
    assert (report.status, report.rewinds[-1].status) == ("completed", "rolled_back")
    assert (app.undone, app.notes) == (IN_THE_PART[done:], ["kept"])


def test_a_rewind_that_is_cut_at_any_event_finishes_and_repeats_no_undo(history, tmp_path, new_world):
    found = list(cuts(history))
    assert {done for _, _, done in found} == {0, 1, 2, 3}
    for number, (_, data, done) in enumerate(found):
        finishes(f"sqlite:///{tmp_path}/{number}.db", data, done, new_world)


def test_a_rewind_that_is_cut_before_a_relay_finishes_on_kafka(history, kafka_url, new_world):
    data, done = next((data, done) for last, data, done in cuts(history) if last == "rollback.child.recalled" and done)
    finishes(kafka_url, data, done, new_world)


def test_children_whose_history_ends_before_their_parents_are_rolled_back(history, sqlite_url, new_world):
    asked = next(index for index, line in enumerate(history) if b"rollback.rewind.requested" in line)
    ahead = [line for line in history[asked:] if json.loads(line)["subject"] == "parent"]
    finishes(sqlite_url, b"".join(history[:asked] + ahead), 1, new_world)


def test_a_rebuild_in_the_middle_of_a_childs_rollback_repeats_no_undo(direct_url):
    app = Notes()
    gate = app.hold("child")
    with Ledger(app.catalog, direct_url) as ledger:
        work(ledger, app)
        ledger.rollback("parent", to="here")
        assert gate.reached.wait(PATIENCE)
        cli("rebuild", "--url", direct_url)
        assert ledger.report("parent").status == "rolling_back"
        gate.open()
        report = ledger.wait("parent", PATIENCE)
        assert (report.status, app.undone) == ("completed", ["tried", *IN_THE_PART])
        cli("rebuild", "--url", direct_url)
        assert ledger.report("parent") == report
