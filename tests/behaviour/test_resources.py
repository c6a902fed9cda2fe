"""Who holds a resource, whose turn it is to be undone, and when a watch ends (rules 6 and 9)."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from rollback_ledger import Catalog, Ledger, NotApplied, ResourceBusy
from rollback_ledger.casework import Casework
from rollback_ledger.connectors.files import FileActions
from rollback_producers import entering
from tests.support.helpdesk import Helpdesk, failing, outcome
from tests.support.inside import state_of
from tests.support.systems import Roles, check, seen
from tests.support.waiting import PATIENCE, until


def step_state(ledger, run_id, number):
    return state_of(ledger, run_id).steps[number]


def test_threads_of_one_run_that_write_one_file_are_undone_in_the_order_of_their_writes(url):
    catalog, path = Catalog("app"), Path("shared.txt")
    files = FileActions(catalog)
    path.write_text("A")
    with Ledger(catalog, url) as ledger, ThreadPoolExecutor(6) as pool:
        with failing(ledger) as run:
            list(pool.map(run.bind(lambda text: files.write(path, text)), "BABCAB"))
        assert set(outcome(ledger, run)) <= {"reversed", "unchanged"}
        turns = [step.intent.turn for step in state_of(ledger, run.id).steps.values()]
    assert (path.read_text(), sorted(turns)) == ("A", [1, 2, 3, 4, 5, 6])


def test_ledgers_that_share_nothing_but_the_log_never_overlap_on_a_resource(url):
    app, inside, overlaps, order = Roles("0"), threading.Lock(), [], []

    def during(role):
        if not inside.acquire(blocking=False):
            overlaps.append(role)
            return
        order.append(role)
        ledgers[0].cases()  # A while, in which the others would get in if they could.
        inside.release()

    def work(number):
        for role in (f"{number}-{turn}" for turn in range(4)):
            with ledgers[number].run(role):
                app.set_role(role)

    app.during = during
    with ExitStack() as stack, ThreadPoolExecutor(3) as pool:
        ledgers = [stack.enter_context(Ledger(app.catalog, url)) for _ in range(3)]
        list(pool.map(work, range(3)))
        assert overlaps == []
        assert [step_state(ledgers[0], role, 1).intent.before for role in order] == ["0", *order[:-1]]
        for role in reversed(order):
            ledgers[0].rollback(role)
        assert [outcome(ledgers[0], role) for role in order] == [["reversed"]] * 12
    assert app.restored == [*reversed(order[:-1]), "0"]


def test_a_step_whose_prior_read_was_overtaken_reads_again(url):
    app, overtaken = Roles(), []

    def slow_snapshot(step):
        role = app.role.read()
        if not overtaken:
            overtaken.append(role)
            with other.run():
                app.set_role("admin")
        return role

    slow = Roles(snapshot=slow_snapshot)
    slow.role = app.role
    with Ledger(slow.catalog, url) as ledger, Ledger(app.catalog, url, worker=False) as other:
        with failing(ledger) as run:
            slow.set_role("owner")
        assert (outcome(ledger, run), overtaken, app.role.value) == (["reversed"], ["viewer"], "admin")


@pytest.mark.parametrize("on_a_thread", [False, True])
def test_a_step_nested_in_the_holder_may_enter(url, on_a_thread):
    app = Roles()

    def during(role):
        if role == "admin":
            nested = run.bind(lambda: app.set_role("guest"))
            pool.submit(nested).result() if on_a_thread else nested()

    app.during = during
    with Ledger(app.catalog, url) as ledger, ThreadPoolExecutor(1) as pool, ledger.run() as run:
        app.set_role("admin")
    assert [role for _, role in app.role.writes] == ["viewer", "guest", "admin"]


def test_a_run_nested_in_the_holder_is_rolled_back_while_the_holder_waits(url):
    app, inner = Roles(), []

    def during(role):
        if role == "admin":
            with failing(ledger, "inner"):
                app.set_role("guest")
            inner.extend(outcome(ledger, "inner"))

    app.during = during
    with Ledger(app.catalog, url) as ledger, ledger.run():
        app.set_role("admin")
    assert (inner, app.restored) == (["reversed"], ["viewer"])


def test_the_wait_for_a_holder_is_bounded(url, monkeypatch):
    monkeypatch.setattr(entering, "_SHORTEST_WAIT", 0.1)
    app, impatient, holding, release = Roles(), Roles(timeout=2), threading.Event(), threading.Event()
    app.during = lambda role: holding.set() or release.wait(PATIENCE)
    with Ledger(app.catalog, url) as ledger, ThreadPoolExecutor(1) as pool, ledger.run("holder") as run:
        call = pool.submit(run.bind(app.set_role), "admin")
        holding.wait(PATIENCE)
        busy = pytest.raises(ResourceBusy, match="holder:1 has had the same resource")
        with Ledger(impatient.catalog, url) as other, busy, other.run():
            impatient.set_role("owner")
        release.set()
        call.result()
    assert impatient.role.value == "viewer"


def test_an_undo_that_waits_for_its_turn_uses_neither_its_time_nor_an_attempt(url):
    release = threading.Event()
    newer = Roles(restore=lambda step: release.wait(PATIENCE) and newer.role.write(step.before))
    older = Roles(confirm_within=0.001, attempts=1)
    older.role = newer.role
    with Ledger(newer.catalog, url) as ledger, Ledger(older.catalog, url, worker=False) as other:
        with other.run("older"):
            older.set_role("admin")
        with failing(ledger, "newer"):
            newer.set_role("owner")
        ledger.rollback("older")
        assert "newer:1 is newer" in until(lambda: ledger.report("older").steps[0].waiting)
        release.set()
        assert (outcome(ledger, "older"), newer.role.value) == (["reversed"], "viewer")


async def test_an_undo_that_is_running_keeps_its_turn_when_the_action_turns_out_refused(url):
    catalog, role, undoing, finish_undo = Catalog("app"), ["viewer"], asyncio.Event(), asyncio.Event()

    async def snapshot(step):
        return role[0]

    async def restore(step):
        if step.args["to"] == "owner":
            undoing.set()
            await finish_undo.wait()
        role[0] = step.before

    handlers = {"snapshot": snapshot, "restore": restore, "expect": lambda step: step.args["to"]}

    @catalog.stateful_external(**handlers, resource=lambda: "user", settle=0, timeout=4)
    async def set_role(to: str) -> None:
        if to == "owner":
            started.set()
            await undoing.wait()
            raise NotApplied("429")
        role[0] = to

    started = asyncio.Event()
    async with Ledger(catalog, url, lease=4) as ledger:
        with suppress(LookupError):
            async with ledger.run("job"):
                await set_role("admin")
                refused = asyncio.create_task(set_role("owner"))
                await started.wait()
                raise LookupError
        with pytest.raises(NotApplied):
            await refused
        assert [step.status for step in ledger.report("job").steps] == ["applied", "reversing"]
        finish_undo.set()
        report = await ledger.wait_async("job", PATIENCE)
    assert ([step.status for step in report.steps], role) == (["reversed", "not_applied"], ["viewer"])


@pytest.mark.parametrize("retry", ["refused", "rolled back"])
def test_a_retry_that_leaves_no_change_does_not_end_a_watch(url, retry):
    catalog, granted, errors = (
        Catalog("app"),
        set(),
        [NotApplied("429") if retry == "refused" else None, TimeoutError()],
    )

    @catalog.stateful_external(
        reverse=lambda step: granted.clear(), probe=lambda step: seen(granted), settle=0, poll_every=0.05
    )
    def grant() -> None:
        if error := errors.pop():
            raise error
        granted.add("u1")

    with Ledger(catalog, url) as ledger:
        for run_id in ("first", "retry"):
            with suppress(TimeoutError, NotApplied), failing(ledger, run_id):
                grant()
            assert ledger.wait(run_id, PATIENCE).status == "rolled_back"
        granted.add("u1")  # The first call lands.
        assert [(case.id, case.reason) for case in until(ledger.cases)] == [("first:1", "drifted")]


@pytest.mark.parametrize(
    ("roles", "returns", "asked", "drifted"),
    [
        (["admin", "owner"], "owner", 2, ["job:2"]),
        (["admin", "owner"], "admin", 2, ["job:1"]),
        (["admin", "editor", "owner"], "editor", 3, ["job:2"]),
        (["admin", "owner"], "someone else's", 2, []),
        (["admin", "viewer"], "viewer", 2, []),
    ],
    ids=["the newer", "the older", "the middle one", "an outsider's", "the state from before"],
)
def test_after_a_rollback_only_the_oldest_steps_prior_state_is_as_it_should_be(url, roles, returns, asked, drifted):
    app = Roles()
    with Ledger(app.catalog, url) as ledger:
        with failing(ledger, "job"):
            for role in roles:
                app.set_role(role)
        assert outcome(ledger, "job") == ["reversed"] * len(roles)
        app.role.write(returns)
        check(ledger, f"job:{asked}")
        assert [case.id for case in ledger.cases()] == drifted


def test_a_steps_return_is_noticed_though_another_action_on_the_same_state_was_undone_since(url):
    app = Roles()
    handlers = {"snapshot": lambda step: app.role.read(), "restore": lambda step: app.role.write(step.before)}
    promote = app.catalog.stateful_external(name="promote", resource=lambda: "user", settle=0, **handlers)(
        lambda: app.role.write("owner")
    )
    with Ledger(app.catalog, url) as ledger:
        with failing(ledger, "job"):
            app.set_role("admin")
            promote()
        assert outcome(ledger, "job") == ["reversed"] * 2
        app.role.write("owner")
        check(ledger, "job:2")
        assert outcome(ledger, "job") == ["reversed", "needs_human/drifted"]


def test_a_doubtful_steps_late_write_is_noticed_though_another_action_was_undone_since(url):
    app = Roles()

    @app.catalog.stateful_external(
        snapshot=lambda step: app.role.read(),
        restore=lambda step: app.role.write(step.before),
        resource=lambda: "user",
        settle=0,
    )
    def promote():
        raise TimeoutError

    with Ledger(app.catalog, url) as ledger:
        with failing(ledger, "job"), suppress(TimeoutError):
            app.set_role("admin")
            promote()
        assert outcome(ledger, "job") == ["reversed"] * 2
        app.role.write("owner")
        until(ledger.cases)
        assert outcome(ledger, "job") == ["reversed", "needs_human/drifted"]


def test_one_members_return_is_noticed_though_another_was_removed_from_the_same_group_since(url):
    app = Helpdesk(resource=lambda: "policy", settle=0)
    with Ledger(app.catalog, url) as ledger:
        with failing(ledger, "job"):
            app.assign_policy("LT-1")
            app.assign_policy("LT-2")
        assert outcome(ledger, "job") == ["reversed"] * 2
        app.policies.add("LT-2")
        check(ledger, "job:2")
        assert outcome(ledger, "job") == ["reversed", "needs_human/drifted"]


def test_a_retry_does_not_bring_back_the_change_of_an_older_step_that_was_reversed_since(url):
    app = Roles()
    with Ledger(app.catalog, url) as ledger:
        with failing(ledger, "job"):
            app.set_role("admin")
            app.set_role("owner")
        outcome(ledger, "job")
        app.role.write("owner")
        check(ledger, "job:2")
        Casework(ledger._runtime.client, "someone").retry("job:2")
        assert (outcome(ledger, "job"), app.role.value) == (["reversed", "needs_human/conflict"], "owner")


def test_an_undo_is_shown_another_runs_newer_step_behind_any_number_of_its_own(sqlite_url):
    app = Roles("0")
    with Ledger(app.catalog, sqlite_url) as ledger:
        with ledger.run("long"):
            app.set_role("first")
            with ledger.run("other"):
                app.set_role("theirs")
            for number in range(40):
                app.set_role(str(number))
        resource, queries = step_state(ledger, "long", 1).intent.resource, ledger._runtime.log.queries
        shown = [{use.run_id for use in queries.uses(resource, "long", undoing_turn=turn)} for turn in (1, 2, 3)]
    assert shown == [{"long", "other"}, {"long", "other"}, {"long"}]
