"""Rules 5 to 9, with real workers and handlers."""

import asyncio
import logging
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain, repeat

import pytest

from rollback_ledger import Catalog, Conflict, Ledger, ResourceBusy, RetryAfter, Seen, current_step
from rollback_producers import entering
from tests.support.helpdesk import Helpdesk, failing, outcome
from tests.support.inside import state_of
from tests.support.waiting import PATIENCE, until


def roll_back(url, app, *devices):
    with Ledger(app.catalog, url) as ledger:
        with failing(ledger) as run:
            for device in devices or ["LT-1"]:
                app.assign_policy(device)
        return outcome(ledger, run)


def script(*first, then):
    """A probe that gives these answers in turn. The first is the read before the action."""
    answers = chain(first, repeat(then))

    def probe(step):
        answer = next(answers)
        if isinstance(answer, Exception):
            raise answer
        return answer

    return probe


class Setting:
    """One value, changed by an action that is undone by snapshot and restore."""

    def __init__(self, declare, **options):
        self.value, self.restores = {"old"}, 0
        self.catalog = Catalog("app")

        def snapshot(step) -> set[str]:
            return self.value

        def restore(step):
            self.value, self.restores = step.before, self.restores + 1

        @getattr(self.catalog, declare)(snapshot=snapshot, restore=restore, resource=lambda: "setting", **options)
        def change(to: set[str]) -> None:
            self.value = to

        self.change = change


@pytest.fixture(
    params=[{}, {"expect": lambda step: step.args["to"], "settle": 0.05}, {"settle": 0}],
    ids=["file", "external", "external with no expect"],
)
def setting(request):
    return Setting("stateful_external" if request.param else "file_state", **request.param)


def test_rule_5_a_reverse_that_does_nothing_is_never_reversed(url):
    app = Helpdesk(reverse=lambda step: {"status": 200}, confirm_within=1)
    assert roll_back(url, app) == ["needs_human/unconfirmed"]


def test_rule_5_a_dropped_reverse_is_made_again_with_the_same_idempotency_key(url):
    keys = []

    def drop_the_first(step):
        keys.append(step.idempotency_key)
        if len(keys) > 1:
            app.policies.clear()

    app = Helpdesk(reverse=drop_the_first)
    assert roll_back(url, app) == ["reversed"]
    assert (len(keys), len(set(keys))) == (2, 1)


def test_rule_5_a_change_that_no_read_ever_shows_is_reversed_but_not_called_so(url):
    app = Helpdesk(probe=script(then=Seen.REVERSED))
    assert (roll_back(url, app), app.policies) == (["needs_human/unconfirmed"], set())


@pytest.mark.parametrize("answer", [ConnectionError("down"), True, None, "reversed"], ids=repr)
def test_rule_5_anything_but_a_seen_is_unknown(url, answer):
    app = Helpdesk(probe=script(Seen.REVERSED, Seen.APPLIED, then=answer), confirm_within=0.5)
    assert roll_back(url, app) == ["needs_human/unconfirmed"]


def test_rule_5_a_probe_that_hangs_is_unknown(url):
    release, answers = threading.Event(), iter([Seen.REVERSED, Seen.APPLIED])

    def hang(step):
        return next(answers, None) or (release.wait(PATIENCE) and Seen.REVERSED)

    app = Helpdesk(probe=hang, timeout=0.5, confirm_within=3)
    assert roll_back(url, app) == ["needs_human/unconfirmed"]
    release.set()


def test_rule_6_what_was_already_so_stays(url):
    app = Helpdesk()
    app.policies.add("LT-1")
    assert (roll_back(url, app, "LT-1", "LT-2"), app.policies) == (["unchanged", "reversed"], {"LT-1"})


def test_rule_6_an_unreadable_prior_state_makes_the_rollback_a_case(url):
    app = Helpdesk(probe=script(ConnectionError("down"), then=Seen.APPLIED))
    assert (roll_back(url, app), app.undone) == (["needs_human/unconfirmed"], [])


def test_rule_6_an_action_that_creates_skips_the_first_probe(url):
    app = Helpdesk(probe=script(Seen.APPLIED, then=Seen.REVERSED), creates=True)
    assert roll_back(url, app) == ["reversed"]


def test_rule_6_a_change_by_someone_else_is_left_alone(url):
    app = Helpdesk(probe=script(Seen.REVERSED, then=Seen.CHANGED))
    assert (roll_back(url, app), app.undone) == (["needs_human/conflict"], [])


def test_rule_6_snapshots_are_restored_newest_first(url, setting):
    with Ledger(setting.catalog, url) as ledger:
        with failing(ledger) as run:
            for value in ({"a", "b"}, {"a", "b"}, {"c"}):
                setting.change(value)
        assert (outcome(ledger, run), setting.value) == (["reversed", "unchanged", "reversed"], {"old"})


def test_rule_6_a_snapshot_is_not_restored_over_someone_elses_write(url, setting):
    with Ledger(setting.catalog, url) as ledger:
        with failing(ledger) as run:
            setting.change({"first"})
            setting.change({"second"})
            setting.value = {"theirs"}
        assert (outcome(ledger, run), setting.restores) == (["needs_human/blocked", "needs_human/conflict"], 0)


def test_rule_6_an_undo_can_report_a_conflict(url):
    def refuse(step):
        raise Conflict("the line is there twice")

    catalog = Catalog("app")
    act = catalog.file_state(undo=refuse, name="act")(lambda: None)
    with Ledger(catalog, url) as ledger:
        with failing(ledger) as run:
            act()
        assert outcome(ledger, run) == ["needs_human/conflict"]
        assert ledger.cases()[0].detail == "the line is there twice"


def test_rule_6_an_immediate_retry_waits_for_the_old_rollback(url):
    app = Helpdesk(settle=0.5, watch_for=3600, poll_every=0.1)
    with Ledger(app.catalog, url) as ledger:
        with failing(ledger) as first:
            app.assign_policy("LT-1")
        with ledger.run():
            app.assign_policy("LT-1")
            assert ledger.report(first.id).status == "rolled_back"
        until(lambda: state_of(ledger, first.id).steps[1].watch is None)
        assert (app.policies, outcome(ledger, first)) == ({"LT-1"}, ["reversed"])


def test_rule_6_the_wait_for_an_old_rollback_is_bounded(url, monkeypatch):
    monkeypatch.setattr(entering, "_SHORTEST_WAIT", 0.1)
    app = Helpdesk()
    with Ledger(app.catalog, url, worker=False) as ledger:
        with failing(ledger, "first"):
            app.assign_policy("LT-1")
        app.policies.clear()
        with pytest.raises(ResourceBusy, match="first:1"), ledger.run():
            app.assign_policy("LT-1")
    assert app.policies == set()


def test_rule_6_a_rollback_that_finds_a_newer_standing_step_is_a_conflict(url):
    app = Helpdesk()
    with Ledger(app.catalog, url) as ledger:
        for run_id in ("older", "newer"):
            with ledger.run(run_id):
                app.assign_policy("LT-1")
        ledger.rollback("older")
        assert (outcome(ledger, "older"), app.policies) == (["needs_human/conflict"], {"LT-1"})


def test_rule_7_an_undo_is_retried_with_the_actions_own_idempotency_key(url):
    keys, errors = [], [RetryAfter(0.1), OSError("busy")]

    def flaky(step):
        keys.append(step.idempotency_key)
        if errors:
            raise errors.pop()

    catalog = Catalog("app")
    act = catalog.file_state(undo=flaky, name="act")(lambda: current_step().idempotency_key)
    with Ledger(catalog, url) as ledger:
        with failing(ledger) as run:
            key = act()
        assert (outcome(ledger, run), keys) == (["reversed"], [key] * 3)


async def hang_async(step):
    await asyncio.Event().wait()


@pytest.mark.parametrize(
    "undo", [hang_async, lambda step: hang_async(step), lambda step: sys.exit(1)], ids=["hangs", "wrapped", "exits"]
)
def test_rule_7_an_undo_that_never_returns_ends_in_a_case(url, undo):
    catalog = Catalog("app")
    act = catalog.file_state(undo=undo, name="act", timeout=0.2, attempts=2)(lambda: None)
    with Ledger(catalog, url) as ledger:
        with failing(ledger) as run:
            act()
        assert outcome(ledger, run) == ["needs_human/undo_failed"]


def test_an_async_handler_that_exits_does_not_stop_the_others(url):
    exits = [1]

    async def undo(step):
        if exits:
            sys.exit(exits.pop())

    catalog = Catalog("app")
    act = catalog.file_state(undo=undo, name="act")(lambda: None)
    with Ledger(catalog, url) as ledger:
        with failing(ledger) as run:
            act()
        assert (outcome(ledger, run), exits) == (["reversed"], [])


def test_closing_a_ledger_cancels_its_async_undo_and_frees_the_step_for_the_next(url):
    calls = []

    async def undo(step):
        calls.append(step)
        if len(calls) == 1:
            await hang_async(step)

    catalog = Catalog("app")
    act = catalog.file_state(undo=undo, name="act", timeout=PATIENCE)(lambda: None)
    with Ledger(catalog, url, lease=2, drain=0) as ledger:
        with failing(ledger, "job"):
            act()
        until(lambda: calls)
    with Ledger(catalog, url) as ledger:
        assert (outcome(ledger, "job"), len(calls)) == (["reversed"], 2)


async def test_rule_8_an_async_undo_whose_loop_is_blocked_is_a_case_and_is_not_called_late(url):
    undone = []

    async def undo(step):
        undone.append(step)

    catalog = Catalog("app")
    act = catalog.file_state(undo=undo, name="act", timeout=0.2, attempts=1)(lambda: None)
    async with Ledger(catalog, url) as ledger:
        with failing(ledger) as run:
            act()
        assert outcome(ledger, run) == ["needs_human/undo_failed"]  # This wait blocks the loop.
    assert undone == []


async def test_rule_9_an_async_undo_waits_for_its_action_without_blocking_the_loop(url):
    order, started, release = [], asyncio.Event(), asyncio.Event()

    async def slow():
        started.set()
        await release.wait()
        order.append("action")

    async def undo(step):
        order.append("undo")

    def is_claimed():
        command = state_of(ledger, "job").steps[1].command
        return command is not None and command.worker is not None

    catalog = Catalog("app")
    act = catalog.file_state(undo=undo, timeout=2)(slow)
    async with Ledger(catalog, url, lease=2) as ledger:
        with suppress(LookupError):
            async with ledger.run("job"):
                acting = asyncio.create_task(act())
                await started.wait()
                raise LookupError
        await asyncio.to_thread(until, is_claimed)
        release.set()
        await acting
        report = await ledger.wait_async("job", PATIENCE)
    assert (report.status, order[0], order[-1]) == ("rolled_back", "action", "undo")


def test_hung_handlers_do_not_stall_other_runs(url):
    app, release, hanging = Helpdesk(), threading.Event(), []
    stuck = app.catalog.file_state(undo=lambda step: hanging.append(step) or release.wait(), name="stuck")(lambda: None)
    with Ledger(app.catalog, url) as ledger:
        for _ in range(40):
            with failing(ledger):
                stuck()
        until(lambda: len(hanging) == 40)
        with failing(ledger) as run:
            app.write_audit("line")
        assert outcome(ledger, run) == ["reversed"]
        release.set()


def note_app(undone, declare="file_state", **options):
    catalog = Catalog("app")
    handlers = {"undo": undone.append} if declare == "file_state" else {"reverse": undone.append, "probe": print}
    return catalog, getattr(catalog, declare)(name="note", confirm_within=1, **handlers, **options)(lambda: None)


@pytest.mark.parametrize("obstacle", ["another site", "action removed", "action retagged", "another app"])
def test_rule_8_a_step_with_no_fitting_worker_is_a_case_until_one_appears(url, obstacle, monkeypatch, tmp_path):
    undone = []
    catalog, note = note_app(undone)
    with Ledger(catalog, url, worker=False) as ledger, failing(ledger, "job"):
        note()
    misfit = {
        "another site": catalog,
        "action removed": Catalog("app"),
        "action retagged": note_app(undone, "stateful_external", settle=0)[0],
        "another app": Catalog("other"),
    }[obstacle]
    if obstacle == "another app":
        misfit.file_state(undo=undone.append, name="note")(lambda: None)
    with monkeypatch.context() as patch:
        if obstacle == "another site":
            patch.setenv("ROLLBACK_LEDGER_SITE", str(tmp_path / "elsewhere"))
        with Ledger(misfit, url) as ledger:
            assert (outcome(ledger, "job"), undone) == (["needs_human/no_handler"], [])
    with Ledger(catalog, url) as ledger:
        assert (outcome(ledger, "job"), ledger.cases()) == (["reversed"], [])


def test_rule_9_an_effect_that_returns_becomes_a_case(url):
    app = Helpdesk(watch_for=PATIENCE, poll_every=0.05)
    with Ledger(app.catalog, url) as ledger:
        with failing(ledger) as run:
            app.assign_policy("LT-1")
        assert outcome(ledger, run) == ["reversed"]
        app.policies.add("LT-1")
        assert until(ledger.cases)[0].reason == "drifted"
        assert [fact.kind for fact in ledger.report(run.id).steps[0].evidence][-2:] == ["retraction", "verdict"]


def test_rule_9_a_file_undo_never_overlaps_its_action(url):
    catalog, started, release, order = Catalog("app"), threading.Event(), threading.Event(), []

    @catalog.file_state(undo=lambda step: order.append("undo"), timeout=0.3, attempts=1)
    def slow():
        started.set()
        release.wait(PATIENCE)
        order.append("effect")

    with Ledger(catalog, url, lease=3) as ledger, ThreadPoolExecutor() as pool:
        with failing(ledger) as run:
            call = pool.submit(run.bind(slow))
            started.wait(PATIENCE)
        assert outcome(ledger, run) == ["needs_human/undo_failed"]
        release.set()
        call.result()
        assert (outcome(ledger, run), order) == (["reversed"], ["effect", "undo"])


APP = Helpdesk(settle=3600, confirm_within=7200)
ACTIONS = APP.catalog


def test_on_exit_it_says_what_is_left_and_how_to_resume(url, caplog):
    APP.policies.clear()  # The test of another transport may have closed before its undo.
    with caplog.at_level(logging.WARNING), Ledger(ACTIONS, url, drain=0.1) as ledger, failing(ledger, "slow"):
        APP.assign_policy("LT-1")
    assert "Still rolling back (1): 'slow'. Nothing is lost." in caplog.text
    assert f"To finish, run: rollback-ledger worker {__name__}:ACTIONS --url" in caplog.text


def test_rule_6_the_same_file_resource_at_two_sites_is_two_resources(url, monkeypatch, tmp_path):
    here, there = Setting("file_state"), Setting("file_state")
    with Ledger(here.catalog, url) as ledger:
        with ledger.run("older"):
            here.change({"new"})
        monkeypatch.setenv("ROLLBACK_LEDGER_SITE", str(tmp_path / "elsewhere"))
        with Ledger(there.catalog, url, worker=False) as other, other.run():
            there.change({"new"})
        ledger.rollback("older")
        assert outcome(ledger, "older") == ["reversed"]
