"""Rollbacks that go side by side, ride out an outage, or wait while the wall clock is corrected."""

import logging
import threading
import time
from collections import Counter

import pytest

from rollback_ledger import Catalog, Ledger, RetryAfter
from rollback_ledger.testing import MemoryLedger
from tests.support.helpdesk import Helpdesk, failing, outcome
from tests.support.inside import queries_of
from tests.support.systems import Roles, seen
from tests.support.waiting import PATIENCE, until


def test_neighbouring_independent_steps_are_undone_side_by_side(url):
    together = threading.Barrier(3, timeout=PATIENCE)

    def unassign(step):
        together.wait()
        app.undone.append(step.action)
        app.policies.discard(step.args["device"])

    app = Helpdesk(reverse=unassign, independent=True, timeout=PATIENCE)
    with Ledger(app.catalog, url) as ledger:
        with failing(ledger) as run:
            app.write_audit("first")
            for device in ("LT-1", "LT-2", "LT-3"):
                app.assign_policy(device)
            app.write_audit("last")
        assert outcome(ledger, run) == ["reversed"] * 5
    assert app.undone == ["write_audit", *["assign_policy"] * 3, "write_audit"]


def test_independent_steps_on_one_resource_still_go_newest_first(url):
    app = Roles(independent=True)
    with Ledger(app.catalog, url) as ledger:
        with failing(ledger) as run:
            for role in ("editor", "admin", "owner"):
                app.set_role(role)
        assert (outcome(ledger, run), app.restored) == (["reversed"] * 3, ["admin", "editor", "viewer"])


class Vendor:
    """Refuses reverse calls while it is `down`, and reads too if it is wholly so."""

    def __init__(self, error, wholly=False, **options):
        self.catalog, self.granted, self.down, self.refused = Catalog("app"), set(), False, []

        def refuse_if_down(step):
            if self.down:
                self.refused.append(step.id)
                raise error

        def revoke(step):
            refuse_if_down(step)
            self.granted.discard(step.args["user"])

        def probe(step):
            if wholly:
                refuse_if_down(step)
            return seen(step.args["user"] in self.granted)

        @self.catalog.stateful_external(reverse=revoke, probe=probe, **options)
        def grant(user: str) -> None:
            self.granted.add(user)

        self.grant = grant

    def fail_under(self, ledger, runs):
        ids = [f"run-{number}" for number in range(runs)]
        for run_id in ids:
            with ledger.run(run_id):
                self.grant(run_id)
        self.down = True
        for run_id in ids:
            ledger.rollback(run_id)
        return ids


def test_undos_that_fail_in_numbers_are_held_until_one_works(url, caplog):
    vendor = Vendor(ConnectionError("503"), settle=0)
    with caplog.at_level(logging.WARNING), Ledger(vendor.catalog, url) as ledger:
        ids = vendor.fail_under(ledger, 12)
        queries = queries_of(ledger)
        until(lambda: sum(held.steps for held in queries.outages()) >= 10)
        assert "503" in until(lambda: ledger.report(ids[-1]).steps[0].waiting)
        vendor.down = False
        assert [outcome(ledger, run_id) for run_id in ids] == [["reversed"]] * 12
        assert (vendor.granted, queries.outages()) == (set(), [])
    assert "are failing" in caplog.text and "no longer held" in caplog.text


@pytest.mark.parametrize("wholly", [False, True], ids=["writes", "reads too"])
@pytest.mark.parametrize("error", [RetryAfter(2), ConnectionError("503")], ids=["429", "503"])
def test_an_outage_of_minutes_costs_no_case_and_few_calls(error, wholly):
    vendor = Vendor(error, wholly)
    with MemoryLedger(vendor.catalog) as ledger:
        ids = vendor.fail_under(ledger, 40)
        ledger.advance(300)
        vendor.down = False
        assert Counter(ledger.wait(run_id).status for run_id in ids) == {"rolled_back": 40}
    assert len(vendor.refused) <= 80


def test_confirm_within_bounds_an_outage():
    vendor = Vendor(ConnectionError("503"), confirm_within=100)
    with MemoryLedger(vendor.catalog) as ledger:
        vendor.fail_under(ledger, 10)
        ledger.advance(99)
        assert ledger.cases() == []
        ledger.advance(10)
        assert [("503" in case.detail) for case in ledger.cases()] == [True] * 10


def test_retry_after_uses_no_attempt(url):
    refusals = [RetryAfter(0)] * 3

    def throttled(step):
        if refusals:
            raise refusals.pop()
        app.policies.clear()

    app = Helpdesk(reverse=throttled, attempts=1, settle=0)
    with Ledger(app.catalog, url) as ledger:
        with failing(ledger) as run:
            app.assign_policy("LT-1")
        assert outcome(ledger, run) == ["reversed"]


@pytest.mark.parametrize("seconds", [3600, -3600], ids=["forward", "back"])
def test_a_step_of_the_wall_clock_neither_shortens_a_confirmation_nor_stalls_it(sqlite_url, seconds, monkeypatch):
    wall, called_at = time.time, []

    def unassign(step):
        called_at.append(time.monotonic())
        app.policies.clear()
        threading.Timer(0.2, monkeypatch.setattr, (time, "time", lambda: wall() + seconds)).start()

    app = Helpdesk(reverse=unassign, settle=1)
    with Ledger(app.catalog, sqlite_url) as ledger:
        with failing(ledger) as run:
            app.assign_policy("LT-1")
        assert outcome(ledger, run) == ["reversed"]
        assert time.monotonic() - called_at[-1] >= 1


def test_a_pause_still_ends_at_its_time_of_day_when_the_wall_clock_steps(sqlite_url, monkeypatch):
    app, wall = Helpdesk(), time.time
    with Ledger(app.catalog, sqlite_url) as ledger:
        with ledger.run("job") as run:
            app.write_audit("line")
            run.pause(3000)
        monkeypatch.setattr(time, "time", lambda: wall() + 3600)
        assert outcome(ledger, "job") == ["reversed"]
