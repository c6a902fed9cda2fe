import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from rollback_ledger import Ledger, LedgerUnavailable, NotRolledBack, Refusal, RunLost
from rollback_ledger.casework import Casework
from rollback_ledger.testing import MemoryLedger
from rollback_producers.pending import Pending
from rollback_schemas.errors import LimitExceeded
from rollback_schemas.events import RewindStarted
from rollback_schemas.limits import MAX_ATTEMPT_DEPTH
from tests.support.helpdesk import Cancelled, Helpdesk, failing, outcome
from tests.support.notes import Notes, OutOfStock, failed_attempt
from tests.support.waiting import PATIENCE, until


def test_a_failed_attempt_is_undone_before_its_error_is_raised_again(url):
    app, error = Helpdesk(), OutOfStock("no laptops")
    with Ledger(app.catalog, url) as ledger:
        with ledger.run("hire") as run:
            app.write_audit("account")
            with pytest.raises(OutOfStock) as raised, run.attempt():
                app.write_audit("vendor a")
                app.assign_policy("a")
                raise error
            assert raised.value is error
            assert (app.lines, app.policies, app.undone) == (["account"], set(), ["assign_policy", "write_audit"])
            with run.attempt():
                app.assign_policy("a")
        assert ledger.wait(run.id, PATIENCE).summary == (
            "Run hire completed (2 applied, 2 reversed).\n"
            "Its attempt 1 was rolled back. OutOfStock: no laptops\n"
            "1. write_audit: applied.\n"
            "2. write_audit: reversed.\n"
            "3. assign_policy: reversed.\n"
            "4. assign_policy: applied."
        )
        ledger.rollback(run.id)
        assert outcome(ledger, run) == ["reversed"] * 4
    assert (app.lines, app.policies, len(app.undone)) == ([], set(), 4)


def test_a_part_that_is_not_undone_raises_and_its_case_is_never_hidden(url):
    app, error = Helpdesk(), OutOfStock("no laptops")
    with Ledger(app.catalog, url) as ledger:
        with ledger.run("hire") as run:
            with pytest.raises(NotRolledBack) as raised, run.attempt():
                app.write_audit("vendor a")
                app.ship_laptop("1 Main St")
                raise error
            assert raised.value.error is raised.value.__cause__ is error
            assert [step.status for step in raised.value.report.steps] == ["reversed", "needs_human"]
            assert str(raised.value).startswith("In run hire, the attempt 1 was not fully rolled back and needs a")
            assert [(case.id, case.failure) for case in ledger.cases()] == [("hire:2", "OutOfStock: no laptops")]
            app.write_audit("vendor b")
        report = ledger.wait(run.id, PATIENCE)
        assert (report.status, report.failure) == ("needs_human", None)
        assert "completed, but a part of it was not fully rolled back" in report.summary
        Casework(ledger._runtime.client, "someone").resolve("hire:2", "Intercepted.")
        assert ledger.report(run.id).status == "completed"
        assert app.lines == ["vendor b"]


def test_a_run_with_open_cases_in_a_part_can_still_be_rolled_back_whole(url):
    app = Helpdesk()
    with Ledger(app.catalog, url) as ledger:
        with ledger.run() as run:
            app.write_audit("account")
            with pytest.raises(NotRolledBack), run.attempt():
                app.ship_laptop("1 Main St")
                raise OutOfStock
        ledger.rollback(run.id)
        assert outcome(ledger, run) == ["reversed", "needs_human/irreversible"]


def test_attempts_nest():
    app = Notes()
    with MemoryLedger(app.catalog) as ledger, ledger.run() as run:
        with failed_attempt(run):
            app.write("outer")
            with run.attempt():
                app.write("kept by the inner")
            with failed_attempt(run):
                app.write("inner")
            assert app.undone == ["inner"]
        assert app.undone == ["inner", "kept by the inner", "outer"]


@pytest.mark.parametrize("caught_inside", [False, True])
def test_an_outer_attempt_answers_for_what_an_inner_one_left(caught_inside):
    app, error = Helpdesk(), OutOfStock()
    with MemoryLedger(app.catalog) as ledger, ledger.run() as run:
        with pytest.raises(NotRolledBack) as raised, run.attempt():
            app.write_audit("outer")
            try:
                with run.attempt():
                    app.ship_laptop("1 Main St")
                    raise error
            except NotRolledBack:
                if not caught_inside:
                    raise
            raise error
        assert raised.value.error is error
        assert [step.status for step in raised.value.report.steps] == ["reversed", "needs_human"]


async def test_attempts_in_concurrent_tasks_own_only_their_own_steps(url):
    app, both = Notes(), asyncio.Barrier(3)

    async def work(name, *, fails):
        async with run.attempt():
            await app.write_async(f"{name} 1")
            await both.wait()
            await app.write_async(f"{name} 2")
            await both.wait()
            if fails:
                raise OutOfStock

    async def plain():
        await both.wait()
        await app.write_async("plain")
        await both.wait()

    async with Ledger(app.catalog, url) as ledger, ledger.run() as run:
        ends = await asyncio.gather(work("a", fails=True), work("b", fails=False), plain(), return_exceptions=True)
    assert isinstance(ends[0], OutOfStock)
    assert (sorted(app.notes), app.undone) == (["b 1", "b 2", "plain"], ["a 2", "a 1"])


def test_one_attempt_does_not_wait_for_the_undos_of_another(sqlite_url):
    app, written = Notes(), threading.Event()
    gate = app.hold("slow")

    def slow():
        with failed_attempt(run):
            written.wait(PATIENCE)
            app.write("slow")

    with Ledger(app.catalog, sqlite_url) as ledger, ledger.run() as run, ThreadPoolExecutor() as pool:
        other = pool.submit(run.bind(slow))
        until(lambda: ledger.report(run.id).attempts)
        with failed_attempt(run):
            app.write("quick")
            written.set()
            assert gate.reached.wait(PATIENCE)
        assert app.undone == ["quick"]
        gate.open()
        other.result()
    assert app.notes == []


async def test_a_task_that_outlives_its_failed_attempt_is_waited_for_and_can_add_nothing(sqlite_url):
    app, acting, may_return = Notes(), asyncio.Event(), asyncio.Event()

    async def during(note):
        acting.set()
        await may_return.wait()

    async def straggler():
        await app.write_async("in flight")
        await app.write_async("too late")

    app.during = during
    async with Ledger(app.catalog, sqlite_url) as ledger, ledger.run() as run:
        with pytest.raises(OutOfStock):
            async with run.attempt():
                task = asyncio.create_task(straggler())
                await acting.wait()
                asyncio.get_running_loop().call_soon(may_return.set)
                raise OutOfStock
        assert (app.notes, app.undone) == ([], ["in flight"])
        with pytest.raises(RunLost, match=r"attempt 1 of run .* has failed"):
            await task


async def test_an_attempt_that_is_cancelled_is_undone(sqlite_url):
    app = Notes()
    async with Ledger(app.catalog, sqlite_url) as ledger, ledger.run() as run:
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(None) as limit, run.attempt():
                await app.write_async("a")
                limit.reschedule(0)
                await asyncio.Event().wait()
        assert app.undone == ["a"]


async def test_a_cancelled_attempt_of_a_lost_run_does_not_pass_for_an_undone_one(sqlite_url):
    app = Notes()
    async with Ledger(app.catalog, sqlite_url) as ledger:
        with pytest.raises(RunLost):
            async with ledger.run() as run, asyncio.timeout(None) as limit, run.attempt():
                app.announce("cannot be undone")
                ledger.rollback(run.id)
                limit.reschedule(0)
                await asyncio.Event().wait()


async def test_a_plain_with_in_async_code_does_not_starve_async_handlers(sqlite_url):
    app = Notes()
    async with Ledger(app.catalog, sqlite_url) as ledger, ledger.run() as run:
        with failed_attempt(run):
            await app.write_async("a")
        assert app.undone == ["a"]


def test_a_function_that_is_bound_in_an_attempt_belongs_to_it():
    app = Notes()
    with MemoryLedger(app.catalog) as ledger, ledger.run() as run, ThreadPoolExecutor() as pool:
        write = run.bind(app.write)
        with failed_attempt(run):
            pool.submit(run.bind(app.write), "on a thread").result()
            write("called here")
        assert app.notes == []


def test_an_attempt_is_not_clean_while_steps_that_may_be_its_own_stand():
    app = Notes()
    with MemoryLedger(app.catalog) as ledger, ledger.run() as run, ThreadPoolExecutor() as pool:
        write = run.bind(app.write)
        with pytest.raises(NotRolledBack, match=r"(?s)may not be fully.*step 1, of a function"), run.attempt():
            pool.submit(write, "bound outside").result()
            raise OutOfStock
        assert app.notes == ["bound outside"]


def test_held_back_calls_in_an_undone_attempt_are_dropped(url):
    app = Helpdesk()
    with Ledger(app.catalog, url) as ledger:
        with ledger.run() as run:
            run.defer(app.ship_laptop, "before")
            with failed_attempt(run):
                run.defer(app.ship_laptop, "inside")
            with run.attempt():
                run.defer(app.ship_laptop, "after")
        assert outcome(ledger, run) == ["applied", "not_applied", "applied"]
    assert app.parcels == ["before", "after"]


def test_a_timeout_raises_and_the_rewind_goes_on(url):
    app = Notes()
    gate = app.hold("slow")
    with Ledger(app.catalog, url) as ledger:
        with ledger.run() as run, pytest.raises(NotRolledBack) as raised, run.attempt(timeout=0.05):
            app.write("slow")
            raise OutOfStock
        assert raised.value.report.status == ledger.report(run.id).status == "rolling_back"
        gate.open()
        assert ledger.wait(run.id, PATIENCE).status == "completed"
    assert app.notes == []


def test_an_interrupt_leaves_at_once_and_fails_the_run():
    app = Notes()
    with MemoryLedger(app.catalog) as ledger:
        with pytest.raises(KeyboardInterrupt), ledger.run() as run:
            app.write("a")
            with run.attempt():
                app.write("b")
                raise KeyboardInterrupt
        assert app.undone == []
        assert ledger.wait(run.id).status == "rolled_back"


def test_an_agent_that_has_lost_its_run_is_not_told_to_try_another_plan():
    app = Notes()
    with MemoryLedger(app.catalog) as ledger, failing(ledger) as run:
        with pytest.raises(RunLost, match="asked for a rollback") as raised, run.attempt():
            app.write("a")
            ledger.rollback(run.id)
            raise OutOfStock
        assert isinstance(raised.value.__cause__, OutOfStock)


def test_a_rewind_that_cannot_be_recorded_fails_the_whole_run(monkeypatch):
    app = Notes()
    with MemoryLedger(app.catalog) as ledger:
        log, down = ledger._runtime.log, Pending()
        down.set_exception(LedgerUnavailable("The disk is full."))
        append = log.append
        monkeypatch.setattr(log, "append", lambda event: down if type(event.data) is RewindStarted else append(event))
        with pytest.raises(RunLost, match="disk is full"), ledger.run() as run:
            app.write("a")
            with pytest.raises(NotRolledBack, match="the whole run has failed"), run.attempt():
                app.write("b")
                raise OutOfStock
        assert outcome(ledger, run) == ["reversed", "reversed"]


def test_an_attempt_that_could_not_own_its_steps_is_refused():
    app = Notes()
    with MemoryLedger(app.catalog) as ledger, ledger.run() as run:
        with ledger.run(parent=run.handle), pytest.raises(Refusal, match="steps here are those of run"), run.attempt():
            raise Cancelled
        with (attempt := run.attempt()):
            pass
        with pytest.raises(Refusal, match="entered before"), attempt:
            raise Cancelled


def test_attempts_nest_only_so_deep():
    def nest(depth):
        with run.attempt():
            return nest(depth - 1) if depth > 1 else "reached"

    with MemoryLedger(Notes().catalog) as ledger, ledger.run() as run:
        assert nest(MAX_ATTEMPT_DEPTH) == "reached"
        with pytest.raises(LimitExceeded, match="at most 32 deep"):
            nest(MAX_ATTEMPT_DEPTH + 1)


async def test_a_function_that_another_task_binds_meanwhile_is_not_the_attempts(sqlite_url):
    app, turn = Notes(), asyncio.Barrier(2)

    async def other():
        await turn.wait()
        await asyncio.get_running_loop().run_in_executor(None, run.bind(app.write), "other")
        await turn.wait()

    async with Ledger(app.catalog, sqlite_url) as ledger, ledger.run() as run:
        task = asyncio.create_task(other())
        with pytest.raises(OutOfStock):
            async with run.attempt():
                await turn.wait()
                await turn.wait()
                raise OutOfStock
        await task
    assert app.notes == ["other"]


def test_a_savepoint_within_an_attempt_also_tells_of_steps_that_may_be_its_own():
    app = Notes()
    with MemoryLedger(app.catalog) as ledger, ledger.run() as run, ThreadPoolExecutor() as pool:
        write = run.bind(app.write)
        with run.attempt():
            pool.submit(write, "before").result()
            run.savepoint("here")
            run.rollback_to("here")
            pool.submit(write, "after").result()
            with pytest.raises(NotRolledBack, match="step 2, of a function"):
                run.rollback_to("here")


def test_an_independent_run_inside_a_failed_attempt_is_warned_of(caplog):
    app = Notes()
    with MemoryLedger(app.catalog) as ledger, ledger.run() as run, failed_attempt(run), ledger.run("inner"):
        app.write("stands")
    assert "Not covered: run inner" in caplog.text


def test_left_uncaught_it_fails_the_run_with_the_original_cause():
    app = Helpdesk()
    with MemoryLedger(app.catalog) as ledger:
        with pytest.raises(NotRolledBack), ledger.run() as run, run.attempt():
            app.ship_laptop("1 Main St")
            raise OutOfStock("no laptops")
        assert (
            ledger.wait(run.id).failure == "NotRolledBack: the attempt 1 was not fully undone. OutOfStock: no laptops"
        )
