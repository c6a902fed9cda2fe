import asyncio
import inspect
import subprocess
import sys
from datetime import timedelta

import pytest

from rollback_ledger import Catalog, Ledger, LedgerError, NotApproved, Seen, UnknownRun
from rollback_ledger.testing import MemoryLedger, VirtualClock
from tests.support.helpdesk import Helpdesk, failing

DAY = 86_400


def statuses(report):
    return [step.reason or step.status for step in report.steps]


def test_a_one_day_confirmation_takes_a_virtual_day():
    app, clock = Helpdesk(settle=timedelta(days=1), confirm_within=timedelta(days=3)), VirtualClock(start=1e9)
    with MemoryLedger(app.catalog, clock=clock) as ledger:
        with failing(ledger) as run:
            app.provision()
        with pytest.raises(TimeoutError, match="still rolling_back after 3600 s on the virtual clock"):
            ledger.wait(run.id, timeout=3600)
        assert clock.now() == 1e9 + 3600
        assert statuses(ledger.wait(run.id)) == ["reversed", "reversed", "irreversible"]
        assert clock.now() == 1e9 + DAY
        assert [case.action for case in ledger.cases()] == ["ship_laptop"]
    assert app.undone == ["assign_policy", "write_audit"]


def test_it_has_every_method_of_a_ledger_with_the_same_parameters():
    for name, method in inspect.getmembers(Ledger, inspect.isfunction):
        if not name.startswith("_"):
            assert inspect.signature(getattr(MemoryLedger, name)) == inspect.signature(method)


def test_nothing_is_undone_until_the_test_waits_or_leaves(tmp_path):
    app = Helpdesk()
    with MemoryLedger(app.catalog) as ledger:
        with failing(ledger):
            app.provision()
        assert app.undone == []
    assert app.undone == ["assign_policy", "write_audit"]
    assert list(tmp_path.iterdir()) == []
    with pytest.raises(LedgerError, match="not open"):
        ledger.advance(1)


def test_an_open_run_outlasts_any_wait_but_not_its_timeout():
    app = Helpdesk()
    with MemoryLedger(app.catalog) as ledger:
        with ledger.run() as patient:
            ledger.advance(timedelta(days=30))
            with pytest.raises(TimeoutError, match="still running"):
                ledger.wait(patient.id)
        assert ledger.report(patient.id).status == "completed"
        with failing(ledger, timeout=60) as hasty:
            ledger.advance(61)
        assert ledger.wait(hasty.id).failure == "The run's timeout passed."
        with pytest.raises(UnknownRun):
            ledger.wait("nobody")


def test_an_effect_that_returns_while_it_is_watched_becomes_a_case():
    app = Helpdesk(watch_for=DAY)
    with MemoryLedger(app.catalog) as ledger:
        with failing(ledger) as run:
            app.assign_policy("LT-1")
        assert ledger.wait(run.id).status == "rolled_back"
        app.policies.add("LT-1")
        ledger.advance(DAY)
        assert statuses(ledger.report(run.id)) == ["drifted"]


def test_a_retry_waits_for_the_old_rollback():
    app = Helpdesk(settle=600, confirm_within=3600)
    with MemoryLedger(app.catalog) as ledger:
        with failing(ledger) as first:
            app.assign_policy("LT-1")
        with ledger.run():
            app.assign_policy("LT-1")
        assert ledger.report(first.id).status == "rolled_back"
    assert app.policies == {"LT-1"}


def test_a_handler_that_sleeps_past_its_timeout_is_timed_out():
    clock = VirtualClock()
    app = Helpdesk(reverse=lambda step: clock.sleep(31), attempts=1)
    with MemoryLedger(app.catalog, clock=clock) as ledger:
        with failing(ledger) as run:
            app.assign_policy("LT-1")
        (step,) = ledger.wait(run.id).steps
    assert (step.reason, "did not end within 30 s" in step.detail) == ("undo_failed", True)


def test_pausing_resuming_and_approval_work_as_in_a_ledger():
    app = Helpdesk()
    with MemoryLedger(app.catalog, approve=lambda step: False) as ledger:
        with ledger.run("job") as run:
            app.write_audit("asked")
            run.pause(DAY)
        ledger.advance(DAY - 1)
        with pytest.raises(NotApproved), ledger.resume("job"):
            app.ship_laptop("1 Main St")
        assert statuses(ledger.wait("job")) == ["reversed", "not_applied"]


async def test_async_handlers_run_on_the_tests_loop():
    catalog, members, loops = Catalog("directory"), set(), set()

    async def remove(step):
        loops.add(asyncio.get_running_loop())
        members.discard(step.args["user"])

    async def read(step):
        return Seen.APPLIED if step.args["user"] in members else Seen.REVERSED

    @catalog.stateful_external(reverse=remove, probe=read, settle=DAY, confirm_within=2 * DAY)
    async def add(user: str) -> None:
        members.add(user)

    async with MemoryLedger(catalog) as ledger:
        for attempt in ("first", "retry"):
            async with ledger.run(attempt):
                await add("ada")
            ledger.rollback(attempt)
        assert (await ledger.wait_async("retry")).status == "rolled_back"
        async with ledger.run("last"):
            await add("ada")
        ledger.rollback("last")
        await ledger.advance_async(2 * DAY)
        assert ledger.report("last").status == "rolled_back"
    assert (members, loops) == (set(), {asyncio.get_running_loop()})


def test_pytest_finds_the_fixtures_and_loads_no_more_than_it_needs(tmp_path, monkeypatch):
    (tmp_path / "test_mine.py").write_text(
        """
import sys

def test_the_plugin_is_light():
    assert "rollback_ledger.testing.plugin" in sys.modules
    assert "rollback_processors" not in sys.modules

def test_the_fixtures(memory_ledger, virtual_clock):
    from rollback_ledger import Catalog
    began = virtual_clock.now()
    memory_ledger(Catalog("mine")).advance(60)
    assert virtual_clock.now() == began + 60
"""
    )
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # Ours is named by its entry point below.
    done = subprocess.run([sys.executable, "-m", "pytest", "-p", "rollback_ledger"], capture_output=True, text=True)
    assert "2 passed" in done.stdout, done.stdout + done.stderr
