"""Rules 1, 2 and 3, as an agent meets them."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from rollback_ledger import Catalog, InvalidInput, Ledger, LedgerError, NotApplied, Refusal, RunLost, current_step
from tests.support.helpdesk import Cancelled, Helpdesk, failing, outcome
from tests.support.inside import queries_of
from tests.support.waiting import PATIENCE, until


def app_with(body, undone=None):
    catalog = Catalog("app")
    undo = (lambda step: None) if undone is None else undone.append
    return catalog, catalog.file_state(undo=undo, name="act")(body)


def test_rule_1_the_intent_is_in_the_log_before_the_action_runs(url):
    def look(path: str):
        with Ledger(Catalog("observer"), url, worker=False) as observer:
            return observer.report(current_step().run_id).steps[0]

    catalog, act = app_with(look)
    with Ledger(catalog, url) as ledger, ledger.run():
        seen = act("a.txt")
    assert (seen.status, seen.reversibility, seen.args) == ("started", "file_state", {"path": "a.txt"})


def test_rule_1_an_action_that_cannot_be_recorded_does_not_run(url):
    calls = []
    catalog, act = app_with(lambda value: calls.append(value))
    with Ledger(catalog, url) as ledger, ledger.run() as run:
        for value in (object(), "x" * (65 << 20), {1: "one", "1": "another"}):
            with pytest.raises(InvalidInput, match="act"):
                act(value)
        assert (calls, ledger.report(run.id).steps) == ([], [])


def test_a_result_that_cannot_be_recorded_is_still_returned(url):
    results = [threading.Lock(), "\x01" * 100_000]
    catalog, act = app_with(lambda index: results[index])
    with Ledger(catalog, url) as ledger:
        with ledger.run() as run:
            assert [act(0), act(1)] == results
        assert [(step.status, step.result) for step in ledger.report(run.id).steps] == [("applied", None)] * 2


@pytest.mark.parametrize("error", [OSError("disk"), KeyboardInterrupt(), StopIteration()], ids=repr)
def test_rule_2_a_step_that_raised_is_undone_and_its_exception_is_unchanged(url, error):
    def explode():
        raise error

    undone = []
    catalog, act = app_with(explode, undone)
    with Ledger(catalog, url) as ledger:
        with pytest.raises(type(error)) as caught, ledger.run() as run:
            act()
        assert (caught.value, outcome(ledger, run)) == (error, ["reversed"])
    assert [(step.in_doubt, step.result) for step in undone] == [(True, None)]


async def test_rule_2_a_cancelled_step_is_undone(url):
    started = asyncio.Event()

    async def hang():
        started.set()
        await asyncio.Event().wait()

    async def agent():
        async with ledger.run("cancelled"):
            await act()

    catalog, act = app_with(hang)
    async with Ledger(catalog, url) as ledger:
        task = asyncio.create_task(agent())
        await started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        report = await ledger.wait_async("cancelled", PATIENCE)
    assert [(step.status, step.in_doubt) for step in report.steps] == [("reversed", True)]


def test_rule_2_only_the_action_itself_can_say_not_applied(url):
    catalog = Catalog("app")

    @catalog.true_side_effect(next_steps=["Look."])
    def inner():
        raise NotApplied("out of stock")

    @catalog.true_side_effect(next_steps=["Look."])
    def outer():
        inner()

    with Ledger(catalog, url) as ledger:
        with pytest.raises(NotApplied), ledger.run() as run:
            outer()
        assert outcome(ledger, run) == ["needs_human/irreversible", "not_applied"]


def test_rule_3_the_lease_is_renewed_during_a_long_action(url):
    def outlast_the_lease():
        events = queries_of(ledger).timeline
        until(lambda: sum(change.event.type == "rollback.run.renewed" for change in events("long")) > 4)

    catalog, act = app_with(outlast_the_lease)
    with Ledger(catalog, url, lease=3) as ledger:
        with ledger.run("long") as run:
            act()
        assert ledger.report(run.id).status == "completed"


@pytest.mark.parametrize("cause", ["request", "timeout"])
def test_rule_3_an_agent_that_lost_its_run_starts_no_step_and_is_not_told_it_completed(url, cause):
    app = Helpdesk()
    with Ledger(app.catalog, url) as ledger:
        with (
            pytest.raises(RunLost, match="did not complete"),
            ledger.run(timeout=0.1 if cause == "timeout" else None) as run,
        ):
            if cause == "request":
                ledger.rollback(run.id)
            ledger.wait(run.id, PATIENCE)
            with pytest.raises(RunLost, match="ship_laptop was not run"):
                app.ship_laptop("1 Main St")
        assert (ledger.report(run.id).status, app.parcels, ledger.cases()) == ("rolled_back", [], [])


def test_rule_3_a_used_id_is_refused_and_its_run_is_unharmed(url):
    app = Helpdesk()
    with Ledger(app.catalog, url) as ledger, Ledger(app.catalog, url, worker=False) as other:
        with ledger.run("job"):
            with pytest.raises(Refusal, match="already used"), other.run("job"):
                app.write_audit("intruder")
            app.write_audit("owner")
        assert (outcome(ledger, "job"), app.lines) == (["applied"], ["owner"])


def test_rule_4_a_rollback_waits_for_a_step_in_flight_on_another_thread(url):
    started, release, order = threading.Event(), threading.Event(), []

    def slow():
        started.set()
        release.wait(PATIENCE)
        order.append("effect")

    catalog, act = app_with(slow, order)
    with Ledger(catalog, url) as ledger, ThreadPoolExecutor() as pool:
        with failing(ledger) as run:
            pool.submit(run.bind(act))
            started.wait(PATIENCE)
        with pytest.raises(TimeoutError, match="still rolling_back"):
            ledger.wait(run.id, 0.1)
        release.set()
        assert outcome(ledger, run) == ["reversed"]
    assert (order[0], order[1].in_doubt) == ("effect", False)


def test_an_action_outside_a_run_is_an_error(url):
    app = Helpdesk()
    with Ledger(app.catalog, url) as ledger, ThreadPoolExecutor() as pool:
        with ledger.run() as run, pytest.raises(LedgerError, match=r"outside a run.*run\.bind"):
            pool.submit(app.write_audit, "unbound").result()
        with pytest.raises(RunLost, match="has ended"):
            run.bind(app.write_audit)("late")
        with ledger.run(), pytest.raises(InvalidInput, match="not in the catalog helpdesk"):
            app_with(lambda: app.lines.append("foreign"))[1]()
    assert app.lines == []


def test_a_deferred_side_effect_is_performed_after_the_block(url):
    app = Helpdesk()
    with Ledger(app.catalog, url) as ledger:
        with ledger.run() as run:
            run.defer(app.ship_laptop, "1 Main St")
            app.write_audit("line")
            assert (app.parcels, ledger.report(run.id).steps[0].status) == ([], "deferred")
        assert (outcome(ledger, run), app.parcels) == (["applied", "applied"], ["1 Main St"])


def test_a_deferred_side_effect_of_a_failed_run_needs_nobody(url):
    app = Helpdesk()
    with Ledger(app.catalog, url) as ledger:
        with failing(ledger) as run:
            run.defer(app.ship_laptop, "1 Main St")
            with pytest.raises(InvalidInput, match="true side effect"):
                run.defer(app.write_audit, "line")
        assert (outcome(ledger, run), app.parcels, ledger.cases()) == (["not_applied"], [], [])


async def test_a_deferred_side_effect_that_raises_fails_the_run_and_stops_the_rest(url):
    app = Helpdesk()

    @app.catalog.true_side_effect(next_steps=["Call them."])
    async def send_mail():
        raise Cancelled

    async with Ledger(app.catalog, url) as ledger:
        with pytest.raises(Cancelled):
            async with ledger.run() as run:
                run.defer(app.ship_laptop, "first")
                run.defer(send_mail)
                run.defer(app.ship_laptop, "never")
        report = await ledger.wait_async(run.id, PATIENCE)
    assert ([step.status for step in report.steps], app.parcels) == (["needs_human"] * 2 + ["not_applied"], ["first"])


def test_a_true_side_effect_runs_only_if_approved(url):
    app = Helpdesk()
    with Ledger(app.catalog, url, approve=lambda step: step.args["address"] == "office") as ledger:
        with ledger.run() as run:
            app.write_audit("needs no approval")
            app.ship_laptop("office")
            with pytest.raises(NotApplied, match="not approved"):
                app.ship_laptop("beach")
        assert (outcome(ledger, run), app.parcels) == (["applied", "applied", "not_applied"], ["office"])


def test_a_paused_run_is_resumed_once_with_its_deferred_steps(url):
    first, second = Helpdesk(), Helpdesk()
    with Ledger(first.catalog, url) as ledger:
        with ledger.run("job") as run:
            run.defer(first.ship_laptop, address="1 Main St")
            run.pause(until=3600)
        assert ledger.report("job").status == "paused"
    with Ledger(second.catalog, url) as ledger:
        with ledger.resume("job"):
            with pytest.raises(Refusal, match="not paused"), ledger.resume("job"):
                pass
            second.write_audit("approved")
        assert (outcome(ledger, "job"), first.parcels, second.parcels) == (["applied"] * 2, [], ["1 Main St"])


def test_an_expired_pause_rolls_back(url):
    app = Helpdesk()
    with Ledger(app.catalog, url) as ledger:
        with ledger.run() as run:
            app.write_audit("line")
            run.pause(until=0.1)
        assert outcome(ledger, run) == ["reversed"]
        with pytest.raises(Refusal, match="pause expired"), ledger.resume(run.id):
            pass
