"""Reported beside observed: red exactly when a read contradicts what was said."""

import pytest

from rollback_ledger import Ledger, Seen
from rollback_processors.mismatches import may_mismatch
from tests.support.helpdesk import Helpdesk, failing, outcome
from tests.support.http import HttpRun, ok
from tests.support.systems import Roles
from tests.support.waiting import until


def compared(server, run_id="r"):
    """The first step's row, once no read is awaited."""
    return until(lambda: (row := first_row(server, run_id))["checking"] is False and row)


def first_row(server, run_id="r"):
    """Lists compare only the steps that `may_mismatch`, so every mismatch here is held against that."""
    before = server.log.queries.state(run_id)
    row = ok(server.viewer.get(f"/runs/{run_id}/comparison"))[0]
    run = server.log.queries.state(run_id)
    if row["agreement"] in ("match", "mismatch") and before.head == run.head:
        assert may_mismatch(run, run.steps[1]) == (row["agreement"] == "mismatch")
    return row


def check(server, run_id="r"):
    ok(server.dana.post(f"/steps/{run_id}:1/check"), 202)
    return brief(compared(server, run_id))


def brief(row):
    return row["reported"], row["observed"] and row["observed"]["outcome"], row["agreement"]


def test_a_verdict_matches_until_the_effect_returns(either_server):
    server, app = either_server, Helpdesk(settle=0)
    with Ledger(app.catalog, server.url) as ledger:
        with failing(ledger, "r"):
            app.assign_policy("LT-1")
            app.write_audit("line")
            app.ship_laptop("1 Main St")
        outcome(ledger, "r")
        assert [brief(row) for row in ok(server.viewer.get("/runs/r/comparison"))] == [
            ("reversed", "reversed", "match"),
            ("reversed", None, "no_probe"),
            ("needs_human", None, "no_probe"),
        ]
        assert "no probe" in ok(server.dana.post("/steps/r:3/check"), 409)["detail"]
        assert check(server) == ("reversed", "reversed", "match")
        app.policies.add("LT-1")
        assert check(server)[1:] == ("applied", "mismatch")
        until(lambda: brief(compared(server)) == ("needs_human", "applied", "mismatch"))


def test_a_later_run_on_the_same_resource_is_no_mismatch(server):
    app = Helpdesk(settle=0)
    with Ledger(app.catalog, server.url) as ledger:
        with failing(ledger, "r"):
            app.assign_policy("LT-1")
        outcome(ledger, "r")
        with ledger.run("again"):
            app.assign_policy("LT-1")
        assert check(server) == ("reversed", "applied", "inconclusive")
        assert brief(compared(server, "again")) == ("applied", None, "not_read")
        assert check(server, "again") == ("applied", "applied", "match")
        app.policies.clear()
        assert check(server, "again") == ("applied", "reversed", "mismatch")


def test_a_persons_answer_is_judged_only_by_reads_that_follow_it(server):
    app = Helpdesk(reverse=lambda step: None, settle=0, confirm_within=1, attempts=1)
    with Ledger(app.catalog, server.url) as ledger:
        with failing(ledger, "r"):
            app.assign_policy("LT-1")
        assert outcome(ledger, "r") == ["needs_human/unconfirmed"]
        assert check(server) == ("needs_human", "applied", "mismatch")
        assert "reverse call reported success" in compared(server)["explanation"]

    ok(server.dana.post("/cases/r:1/resolve", json={"note": "Removed by hand."}))
    waiting = ok(server.viewer.get("/runs/r/comparison"))[0]
    assert (*brief(waiting), waiting["checking"]) == ("compensated", "applied", "inconclusive", True)

    with Ledger(app.catalog, server.url) as ledger:
        assert check(server) == ("compensated", "applied", "mismatch")
        app.policies.clear()
        assert check(server) == ("compensated", "reversed", "match")
        with ledger.run("again"):
            app.assign_policy("LT-1")
        assert check(server) == ("compensated", "applied", "inconclusive")


def test_a_read_ordered_before_an_answer_says_nothing_about_it(server):
    HttpRun(server.agent, "r").step("add", "stateful_external", method="external", prior="unknown").fail()
    ok(server.dana.post("/steps/r:1/check"), 202)
    [early] = ok(server.poller.get("/probes"))["items"]
    ok(server.dana.post("/cases/r:1/resolve", json={"note": "Removed by hand."}))
    ok(server.poller.post("/confirmations", json={"run_id": "r", "step": 1, "command": early["id"], "seen": "applied"}))
    assert brief(ok(server.viewer.get("/runs/r/comparison"))[0]) == ("compensated", "applied", "inconclusive")


@pytest.mark.parametrize(("seen", "settle"), [("unknown", 0), (Seen.CHANGED, 0), (Seen.REVERSED, 3600)])
def test_a_read_that_proves_nothing_is_not_red(server, seen, settle):
    HttpRun(server.agent, "r").step("add", "stateful_external", method="external", terms={"settle": settle})
    ok(server.dana.post("/steps/r:1/check"), 202)
    [command] = ok(server.poller.get("/probes"))["items"]
    ok(server.poller.post("/confirmations", json={"run_id": "r", "step": 1, "command": command["id"], "seen": seen}))
    assert brief(compared(server)) == ("applied", seen, "inconclusive")


def test_a_read_from_before_a_rewind_says_nothing_of_the_step_that_stays(server):
    app = Roles()
    with Ledger(app.catalog, server.url) as ledger:
        with ledger.run("r") as run:
            app.set_role("editor")
            run.savepoint("here")
            app.set_role("viewer")
        assert check(server) == ("applied", "reversed", "inconclusive")
        ok(server.dana.post("/runs/r/rollback", json={"to": "here"}), 202)
        assert outcome(ledger, "r") == ["applied", "reversed"]
        assert brief(compared(server)) == ("applied", "reversed", "inconclusive")
        assert check(server) == ("applied", "applied", "match")


@pytest.mark.parametrize("is_a_child", [False, True])
def test_a_read_from_before_another_runs_undo_is_no_mismatch(either_server, is_a_child):
    server, app = either_server, Roles()
    with Ledger(app.catalog, server.url) as ledger:
        with ledger.run("r") as run:
            app.set_role("editor")
            with ledger.run("later", parent=run.handle if is_a_child else None):
                app.set_role("viewer")
        assert check(server) == ("applied", "reversed", "inconclusive")
        ok(server.dana.post("/runs/later/rollback"), 202)
        assert outcome(ledger, "later") == ["reversed"]
        assert brief(compared(server)) == ("applied", "reversed", "inconclusive")
        assert check(server) == ("applied", "applied", "match")
        app.role.write("viewer")
        assert check(server) == ("applied", "reversed", "mismatch")


def test_a_pollers_read_between_the_undos_of_two_later_runs_is_no_mismatch(server):
    def poller_sees(seen):
        ok(server.dana.post("/steps/r:1/check"), 202)
        [command] = ok(server.poller.get("/probes"))["items"]
        answer = {"run_id": "r", "step": 1, "command": command["id"], "seen": seen}
        ok(server.poller.post("/confirmations", json=answer))

    app, terms = Roles(), {"settle": 0}
    HttpRun(server.agent, "r").step("add", "stateful_external", method="external", resource="user", turn=1, terms=terms)
    with Ledger(app.catalog, server.url) as ledger:
        for role in ("editor", "admin"):
            with ledger.run(role):
                app.set_role(role)
        for role in ("admin", "editor"):
            poller_sees("reversed")
            ok(server.dana.post(f"/runs/{role}/rollback"), 202)
            assert outcome(ledger, role) == ["reversed"]
            assert brief(compared(server)) == ("applied", "reversed", "inconclusive")
    poller_sees("reversed")
    assert brief(compared(server)) == ("applied", "reversed", "mismatch")


def test_a_check_that_nobody_answers_shows_no_match_and_neither_hides_nor_makes_a_mismatch(server):
    app = Helpdesk(settle=0, confirm_within=2)
    with Ledger(app.catalog, server.url) as ledger:
        for run_id in ("match", "reused"):
            with failing(ledger, run_id):
                app.assign_policy(run_id)
            outcome(ledger, run_id)
        for run_id, device in (("again", "reused"), ("mismatch", "lost")):
            with ledger.run(run_id):
                app.assign_policy(device)
        app.policies.discard("lost")
        runs = ("match", "mismatch", "reused")
        assert [check(server, run_id)[2] for run_id in runs] == ["match", "mismatch", "inconclusive"]

    asked = [ok(server.dana.post(f"/steps/{run_id}:1/check"), 202) for run_id in runs]
    expired = [compared(server, run_id) for run_id in runs]
    for rows in (asked, expired):
        assert [row["agreement"] for row in rows] == ["inconclusive", "mismatch", "inconclusive"]
        assert all("Nobody" in row["explanation"] for row in rows)
    assert all(row["unanswered"] for row in expired)
