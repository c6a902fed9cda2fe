"""Work that a call puts off happens within its step, or not at all, or leaves a case."""

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager

import pytest

from rollback_ledger import EXTERNAL, Catalog, InvalidInput, Ledger
from rollback_ledger.tools import Invocation, ToolCatalog, ToolRefused
from rollback_schemas.events import CaseRetried
from tests.support.helpdesk import failing, outcome
from tests.support.waiting import until


def generator(work):
    yield "starting"
    work()


async def async_generator(work):
    yield "starting"
    work()


async def coroutine(work):
    work()


def expression(work):
    return (work() for _ in range(1))


def mapping(work):
    return map(lambda _: work(), range(1))  # noqa: C417


def on_a_thread(work):
    with ThreadPoolExecutor() as pool:
        return pool.submit(work)


def behind_an_await(lazy):
    async def call(work):
        return lazy(work)

    return call


REFUSED = [generator, async_generator, coroutine, contextmanager(generator), asynccontextmanager(async_generator)]


@pytest.mark.parametrize("lazy", REFUSED)
async def test_an_action_that_puts_its_work_off_is_refused(lazy, sqlite_url):
    catalog, done = ToolCatalog("app"), []
    act = catalog.file_state(undo=print, name="act")(lambda: lazy(lambda: done.append(1)))

    @catalog.file_state(undo=print)
    async def act_async():
        return lazy(lambda: done.append(1))

    async with Ledger(catalog, sqlite_url) as ledger, Invocation(ledger) as invocation:
        with pytest.raises(InvalidInput, match=r"act returned a .*, which was not run"):
            act()
        with pytest.raises(InvalidInput, match=r"act_async returned a .*, which was not run"):
            await act_async()
        with pytest.raises(ToolRefused, match=r"tool returned a .*, which was not run"):
            await invocation.call_async("tool", {}, lambda: behind_an_await(lazy)(lambda: done.append(1)))
    assert done == []


def test_a_read_only_tool_may_be_a_generator(sqlite_url):
    catalog = ToolCatalog("app")
    catalog.tag("follow", "read_only")
    with Ledger(catalog, sqlite_url) as ledger, Invocation(ledger) as invocation:
        assert list(invocation.call("follow", {}, lambda: generator(print))) == ["starting"]


@pytest.mark.parametrize("lazy", [expression, mapping])
def test_an_expression_is_evaluated_within_the_step(lazy, url):
    catalog, lines = Catalog("app"), ["old"]
    declare = catalog.file_state(snapshot=lambda step: list(lines), restore=lambda step: lines.pop(), name="act")
    act = declare(lambda: lazy(lambda: lines.append("new") or "written"))
    with Ledger(catalog, url) as ledger:
        with failing(ledger) as run:
            assert list(act()) == ["written"]
        assert (outcome(ledger, run), lines) == (["reversed"], ["old"])


@pytest.mark.parametrize("wrap", [lambda lazy: lazy, behind_an_await], ids=["sync", "async"])
@pytest.mark.parametrize("lazy", [generator, async_generator, coroutine, expression, mapping, on_a_thread])
def test_an_undo_that_puts_its_work_off_is_run_to_its_end(lazy, wrap, sqlite_url):
    catalog, lines = Catalog("app"), []
    act = catalog.file_state(undo=lambda step: wrap(lazy)(lines.clear), name="act")(lambda: lines.append("new"))
    with Ledger(catalog, sqlite_url) as ledger:
        with failing(ledger) as run:
            act()
        assert (outcome(ledger, run), lines) == (["reversed"], [])


def test_an_undo_that_is_a_context_manager_fails(sqlite_url):
    catalog = Catalog("app")
    act = catalog.file_state(undo=lambda step: contextmanager(generator)(print), name="act", attempts=1)(lambda: None)
    with Ledger(catalog, sqlite_url) as ledger:
        with failing(ledger) as run:
            act()
        assert outcome(ledger, run) == ["needs_human/undo_failed"]


@pytest.mark.parametrize("handlers", [{"undo": print}, {"snapshot": lambda step: "old", "restore": print}], ids=list)
def test_an_action_that_leaves_a_future_running_is_neither_reversed_nor_unchanged(handlers, url):
    catalog = Catalog("app")
    act = catalog.file_state(name="act", **handlers)(lambda: Future())
    with Ledger(catalog, url) as ledger:
        with failing(ledger) as run:
            act()
        assert outcome(ledger, run) == ["needs_human/unconfirmed"]
        assert "may still be going on" in ledger.cases()[0].detail


def broken(step):
    raise OSError("the share is offline")


@pytest.mark.parametrize(
    ("tag", "terms", "reason"),
    [
        ("file_state", {"undo": broken, "attempts": 1}, "undo_failed"),
        ("stateful_external", {"reverse": print, "probe": EXTERNAL, "confirm_within": 0.2, "settle": 0}, "unconfirmed"),
    ],
    ids=["the undo fails", "nobody confirms"],
)
def test_a_case_with_another_cause_still_warns_of_work_that_goes_on(tag, terms, reason, sqlite_url):
    catalog = Catalog("app")
    act = getattr(catalog, tag)(name="act", timeout=1, **terms)(lambda: Future())
    with Ledger(catalog, sqlite_url) as ledger:
        with failing(ledger) as run:
            act()
        assert outcome(ledger, run) == [f"needs_human/{reason}"]
        assert ledger.cases()[0].detail.count("may still be going on") == 1


def test_a_person_says_that_the_work_has_ended_by_asking_for_a_retry(sqlite_url):
    catalog = Catalog("app")
    act = catalog.file_state(name="act", undo=print)(lambda: Future())
    with Ledger(catalog, sqlite_url) as ledger:
        with failing(ledger) as run:
            act()
        assert outcome(ledger, run) == ["needs_human/unconfirmed"]
        ledger._runtime.client.request(run.id, CaseRetried(step=1, by="on-call"), "It was not retried")
        until(lambda: ledger.report(run.id).status == "rolled_back")
