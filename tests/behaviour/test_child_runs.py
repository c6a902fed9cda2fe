from contextlib import ExitStack
from contextvars import Context

import pytest

from rollback_ledger import InvalidInput, Ledger, NotRolledBack, Refusal, RunLost, UnknownRun
from rollback_ledger.casework import Casework
from rollback_ledger.testing import MemoryLedger
from rollback_producers.kafka.writer import partition_of
from rollback_schemas.errors import LimitExceeded
from rollback_schemas.events import ChildJoined, RunStarted
from rollback_schemas.limits import MAX_ANCESTORS, MAX_CHILDREN
from rollback_schemas.questions import KeysOfFinished, PreviewOf, PreviewOfRewind
from tests.support.helpdesk import failing, outcome
from tests.support.inside import log_of
from tests.support.notes import Notes, OutOfStock, failed_attempt
from tests.support.systems import Roles
from tests.support.waiting import PATIENCE, until


def elsewhere(ledger, handle, app, note, run_id=None):
    """A child that knows only the handle, as in another process."""

    def work():
        with ledger.run(run_id, parent=handle) as child:
            app.write(note)
        return child

    return Context().run(work)


def test_a_child_is_rolled_back_as_one_step_of_its_parent(url):
    app = Notes()
    other = Notes("facilities", app)
    with Ledger(app.catalog, url) as ledger, Ledger(other.catalog, url) as theirs:
        if url.startswith("kafka"):
            partitions = log_of(ledger)._follower.layout.partitions
            assert partition_of(b"hire", partitions) != partition_of(b"desk", partitions)
        with failing(ledger, "hire") as run:
            app.write("before")
            with theirs.run("desk", parent=run.handle) as child:
                other.write("child 1")
                elsewhere(ledger, child.handle, app, "grandchild", "chair")
                other.write("child 2")
            app.write("after")
        assert ledger.wait(run.id, PATIENCE).summary == (
            "Run hire was rolled back (2 reversed, 1 child run).\n"
            "Cause: Cancelled: the hire was cancelled\n"
            "1. write: reversed.\n"
            "Child of facilities: Run desk was rolled back (2 reversed, 1 child run).\n"
            "   Cause: Its parent, run hire, rolled it back.\n"
            "   1. write: reversed.\n"
            "   Child of notes: Run chair was rolled back (1 reversed).\n"
            "      Cause: Its parent, run desk, rolled it back.\n"
            "      1. write: reversed.\n"
            "   2. write: reversed.\n"
            "2. write: reversed."
        )
        assert theirs.report("desk").parent == "hire"
    assert app.undone == ["after", "child 2", "grandchild", "child 1", "before"]


def test_a_parent_is_rolled_back_only_if_its_children_are(url):
    app = Notes()
    with Ledger(app.catalog, url) as ledger:
        with failing(ledger) as run:
            app.write("before")
            with ledger.run("child", parent=run.handle):
                app.announce("sent")
        report = ledger.wait(run.id, PATIENCE)
        assert (report.status, app.notes) == ("needs_human", ["sent"])
        assert "Take it back." in report.summary
        assert [case.id for case in ledger.cases()] == ["child:1"]
        Casework(ledger._runtime.client, "someone").waive("child:1", "It does no harm.")
        assert ledger.wait(run.id, PATIENCE).status == "resolved"


def test_a_child_that_fails_by_itself_leaves_the_parent_running_and_wait_covers_it(url):
    app = Notes()
    gate = app.hold("child")
    with Ledger(app.catalog, url) as ledger:
        with ledger.run() as run:
            with failing(ledger, parent=run.handle):
                app.write("child")
            app.write("parent")
        with pytest.raises(TimeoutError, match=r"A child of run .* has not settled"):
            ledger.wait(run.id, 0.1)
        gate.open()
        report = ledger.wait(run.id, PATIENCE)
        assert (report.status, report.children[0].status, app.notes) == ("completed", "rolled_back", ["parent"])


def test_a_completed_parent_does_not_hide_a_childs_case():
    app = Notes()
    with MemoryLedger(app.catalog) as ledger:
        with ledger.run() as run, failing(ledger, parent=run.handle):
            app.announce("sent")
        assert ledger.wait(run.id).status == "needs_human"


def test_a_child_that_starts_after_its_parent_has_failed_does_not_act(url):
    app = Notes()
    with Ledger(app.catalog, url) as ledger:
        with failing(ledger) as run:
            handle = run.handle
        with pytest.raises(RunLost, match="its parent has failed"):
            elsewhere(ledger, handle, app, "late", "late")
        with pytest.raises(UnknownRun):
            ledger.report("late")
    assert app.notes == []


def test_a_running_child_is_stopped_at_once_and_undone_in_its_turn(url):
    app = Notes()
    gate = app.hold("after")
    with Ledger(app.catalog, url) as ledger:
        context, block = Context(), ExitStack()
        with failing(ledger) as run:
            child = context.run(block.enter_context, ledger.run(parent=run.handle))
            context.run(app.write, "child")
            context.run(app.announce, "sent")
            app.write("after")
        until(ledger.cases)
        with pytest.raises(RunLost, match="Its parent"):
            context.run(app.write, "more")
        with pytest.raises(RunLost):
            context.run(block.close)
        assert app.undone == []
        gate.open()
        assert outcome(ledger, child) == ["reversed", "needs_human/irreversible"]
    assert app.undone == ["after", "child"]


def test_children_lie_in_parts(url):
    app = Notes()
    with Ledger(app.catalog, url) as ledger:
        with ledger.run() as run:
            early = run.handle
            elsewhere(ledger, early, app, "kept")
            with failed_attempt(run):
                in_attempt = run.handle
                elsewhere(ledger, in_attempt, app, "by its handle")
                with ledger.run(parent=early):
                    app.write("by its place")
            run.savepoint("late")
            after_savepoint = run.handle
            child = elsewhere(ledger, early, app, "after the savepoint")
            assert [each.run_id for each in run.rollback_to("late").children] == [child.id]
            for stale in (in_attempt, after_savepoint):
                with pytest.raises(RunLost, match="gave out the handle has been rolled back"):
                    elsewhere(ledger, stale, app, "stale")
            elsewhere(ledger, run.handle, app, "anew")
        assert (ledger.wait(run.id, PATIENCE).status, app.notes) == ("completed", ["kept", "anew"])
        ledger.rollback(run.id, to="late")
        assert (ledger.wait(run.id, PATIENCE).status, app.notes) == ("completed", ["kept"])


def test_an_attempt_is_not_clean_while_a_child_of_it_is_not():
    app = Notes()
    with MemoryLedger(app.catalog) as ledger, ledger.run() as run:
        with pytest.raises(NotRolledBack, match="Take it back"), run.attempt(), ledger.run(parent=run.handle):
            app.announce("sent")
            raise OutOfStock
        early = run.handle
        with pytest.raises(NotRolledBack, match="with a handle that was taken outside it"), run.attempt():
            elsewhere(ledger, early, app, "whose?")
            raise OutOfStock
        assert "Its attempt 2 may not be fully rolled back." in ledger.report(run.id).summary


def test_a_bad_handle_gets_a_clear_error_and_starts_nothing(url):
    app = Notes()
    with Ledger(app.catalog, url) as ledger, ledger.run("other") as other, ledger.run("Zoë's run/1") as run:
        handle = run.handle
        assert handle.isascii() and run.owner not in handle
        for bad, error in [
            (run.id, InvalidInput),
            (run, InvalidInput),
            ("", InvalidInput),
            (handle.encode(), InvalidInput),
            (handle * 100, InvalidInput),
            (handle[:-1], Refusal),
            (other.handle.replace("other", handle.rpartition(".")[2]), Refusal),
            (handle.replace(".0.0.0.0.", ".0.1.0.0."), Refusal),
        ]:
            with pytest.raises(error, match="handle"):
                elsewhere(ledger, bad, app, "bad", "child")
        assert (app.notes, ledger.report(run.id).children) == ([], [])
        elsewhere(ledger, f" {handle}\r\n", app, "good", "child")
        with pytest.raises(Refusal, match="already used"):
            elsewhere(ledger, handle, app, "again", "other")
        assert [child.run_id for child in ledger.report(run.id).children] == ["child"]


def test_a_handle_outlasts_a_pause_and_the_end_of_the_run():
    app = Notes()
    with MemoryLedger(app.catalog) as ledger:
        with ledger.run() as run:
            handle = run.handle
            run.pause(60)
        elsewhere(ledger, handle, app, "paused")
        with ledger.resume(run.id):
            elsewhere(ledger, handle, app, "resumed")
        elsewhere(ledger, handle, app, "completed")
        ledger.rollback(run.id)
        assert ledger.wait(run.id).status == "rolled_back"
    assert app.undone == ["completed", "resumed", "paused"]


def test_depth_and_number_are_limited():
    app = Notes()
    with MemoryLedger(app.catalog) as ledger:
        with ExitStack() as runs:
            top = run = runs.enter_context(ledger.run())
            for _ in range(MAX_ANCESTORS):
                run = runs.enter_context(ledger.run(parent=run.handle))
            app.write("deepest")
            with pytest.raises(LimitExceeded, match="at most 8 deep"):
                elsewhere(ledger, run.handle, app, "too deep")
        ledger.rollback(top.id)
        assert (ledger.wait(top.id).status, app.notes) == ("rolled_back", [])
        with ledger.run() as run:
            for _ in range(MAX_CHILDREN):
                with ledger.run(parent=run.handle):
                    pass
            with pytest.raises(LimitExceeded, match="1,000 children"):
                elsewhere(ledger, run.handle, app, "too many")


def test_a_handle_cannot_roll_back_a_run_that_is_not_a_child():
    app = Notes()
    with MemoryLedger(app.catalog) as ledger:
        session = ledger._runtime.session
        with ledger.run("stranger"):
            app.write("theirs")
        with failing(ledger, "parent") as run:
            session.log.append(session.author.event(run.id, ChildJoined(handle=run.handle, child="stranger", app="x")))
        report = ledger.wait(run.id)
        assert (report.status, report.children[0].report, app.notes) == ("needs_human", None, ["theirs"])
        [case] = ledger.cases()
        assert (case.id, case.detail) == (
            "parent:0",
            "The child run stranger is not known to be rolled back: it has not answered.",
        )


def test_a_child_whose_agent_acts_without_joining_is_covered_all_the_same():
    app = Notes()
    with MemoryLedger(app.catalog) as ledger:
        with failing(ledger) as run:
            handle = run.handle
        assert ledger.wait(run.id).status == "rolled_back"
        child = ledger.run("careless")
        child._start = lambda: RunStarted(owner=child.owner, app="notes", parent=handle)
        with pytest.raises(RunLost), child:
            app.write("late")
        assert (ledger.wait(run.id).children[0].status, app.notes) == ("rolled_back", [])


def test_a_plain_nested_run_stays_independent_and_is_named(url):
    app = Notes()
    with Ledger(app.catalog, url) as ledger:
        with failing(ledger) as run, ledger.run("inner"):
            app.write("stands")
        report = ledger.wait(run.id, PATIENCE)
        assert (report.status, report.not_covered, app.notes) == ("rolled_back", ["inner"], ["stands"])
        assert "Not covered: run inner" in report.summary


def test_parent_and_child_take_turns_on_a_resource():
    app = Roles()
    with MemoryLedger(app.catalog) as ledger:
        with failing(ledger) as run:
            app.set_role("editor")
            with ledger.run(parent=run.handle):
                app.set_role("admin")
            app.set_role("owner")
        assert ledger.wait(run.id).status == "rolled_back"
    assert app.restored == ["admin", "editor", "viewer"]


def test_a_preview_has_the_childrens_steps_in_their_place():
    app = Notes()
    with MemoryLedger(app.catalog) as ledger:
        with ledger.run() as run:
            app.write("a")
            run.savepoint("here")
            elsewhere(ledger, run.handle, app, "b", "child")
            app.announce("c")
        ask = ledger._runtime.client.ask
        whole = [(step.child, step.number, step.plan) for step in ask(PreviewOf(run.id))]
        assert whole == [(None, 2, "case"), ("child", 1, "undo"), (None, 1, "undo")]
        assert [(step.child, step.number, step.plan) for step in ask(PreviewOfRewind(run.id, "here"))] == whole[:2]
        assert ledger.report(run.id).rewinds == []


def test_a_childs_snapshots_are_kept_while_its_parent_runs():
    app = Notes()
    with MemoryLedger(app.catalog) as ledger:
        with ledger.run() as run:
            child = elsewhere(ledger, run.handle, app, "a")
            assert ledger._runtime.client.ask(KeysOfFinished(child.id)) == {}
        assert list(ledger._runtime.client.ask(KeysOfFinished(child.id))) == [1]
