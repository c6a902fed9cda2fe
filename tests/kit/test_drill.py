import asyncio
import time
from itertools import count

import pytest

from rollback_ledger import EXTERNAL, Catalog, InvalidInput, RetryAfter, Seen
from rollback_ledger.testing import DrillFailed, drill, drill_async
from tests.support.helpdesk import Helpdesk


def fails(app, match):
    with pytest.raises(DrillFailed, match=match):
        drill(app.assign_policy, "LT-1")


def test_a_sound_action_passes_and_leaves_nothing_behind():
    app = Helpdesk()
    assert str(drill(app.assign_policy, device="LT-1")) == (
        "Drill of assign_policy\n"
        "ok: Before the action, a read showed no effect.\n"
        "ok: After the action, a read showed its effect.\n"
        "ok: Until the undo, reads spanning 0.1 s still showed the effect.\n"
        "ok: Without the action's result, a read still showed the effect.\n"
        "ok: After the undo, reads spanning 0.1 s showed the effect gone.\n"
        "ok: The undo returned twice.\n"
        "ok: After the second undo, reads spanning 0.1 s showed the effect gone.\n"
        "ok: After the action was applied again, a read showed its effect.\n"
        "ok: After the last undo, reads spanning 0.1 s showed the effect gone."
    )
    assert (app.policies, app.undone) == (set(), ["assign_policy"] * 3)


def test_a_probe_that_always_says_reversed_is_caught_and_the_effect_cleaned_up():
    app = Helpdesk(probe=lambda step: Seen.REVERSED)
    fails(app, "the probe said reversed, not applied")
    assert app.policies == set()


def test_a_probe_that_always_says_applied_is_caught_before_the_action_runs():
    app = Helpdesk(probe=lambda step: Seen.APPLIED)
    fails(app, "already said applied")
    assert (app.policies, app.undone) == (set(), [])


def test_a_probe_that_always_says_applied_is_caught_without_a_first_read():
    fails(Helpdesk(probe=lambda step: Seen.APPLIED, creates=True), "after the undo, the probe said applied")


@pytest.mark.parametrize("creates", [False, True])
def test_a_probe_that_returns_a_bool_is_caught(creates):
    fails(Helpdesk(probe=lambda step: True, creates=creates), "returned a bool, not a Seen")


def test_an_undo_that_does_nothing_is_caught():
    fails(Helpdesk(reverse=lambda step: None), "after the undo, the probe said applied")


def test_an_undo_that_raises_the_second_time_is_caught():
    app = Helpdesk(reverse=lambda step: app.policies.remove("LT-1"))
    fails(app, "the second call raised: KeyError")


def test_an_undo_that_toggles_is_caught():
    app = Helpdesk(reverse=lambda step: app.policies.symmetric_difference_update({"LT-1"}))
    fails(app, "after the second undo, the probe said applied")


def test_a_throttled_undo_is_tried_again():
    throttles = [RetryAfter(0.01)]

    def reverse(step):
        if throttles:
            raise throttles.pop()
        app.policies.clear()

    app = Helpdesk(reverse=reverse)
    assert drill(app.assign_policy, "LT-1").caveats == []


@pytest.mark.parametrize("idempotent", [True, False])
def test_snapshots_are_compared(idempotent):
    catalog, account = Catalog("billing"), {"seats": 10}

    def restore(step):
        account["seats"] = step.before if idempotent else account["seats"] - 1

    @catalog.stateful_external(
        snapshot=lambda step: account["seats"], restore=restore, expect=lambda step: step.before + 1, settle=0
    )
    def add_seat() -> None:
        account["seats"] += 1

    if idempotent:
        assert len(drill(add_seat).passed) == 9
    else:
        with pytest.raises(DrillFailed, match="after the second undo, the probe said changed"):
            drill(add_seat)


def test_it_says_what_it_could_not_check():
    app = Helpdesk()
    assert drill(app.write_audit, "a line").caveats == [
        "A plain undo has nothing to read with, so its effect was not checked."
    ]


async def test_an_async_action_whose_probe_needs_the_result_gets_a_caveat():
    catalog, tickets, loop = Catalog("tickets"), set(), asyncio.get_running_loop()

    async def delete(step):
        assert asyncio.get_running_loop() is loop
        tickets.discard(step.result["id"])

    async def read(step):
        return Seen.APPLIED if step.result["id"] in tickets else Seen.REVERSED

    @catalog.stateful_external(reverse=delete, probe=read, creates=True, settle=0)
    async def open_ticket() -> dict[str, int]:
        tickets.add(7)
        return {"id": 7}

    (caveat,) = (await drill_async(open_ticket)).caveats
    assert "a step in doubt will need a person" in caveat
    assert tickets == set()


def test_what_cannot_be_drilled_is_not_run():
    app = Helpdesk(probe=EXTERNAL)
    for action, problem in [
        (app.ship_laptop, "no undo"),
        (app.assign_policy, "outside poller"),
        (print, "not an action"),
    ]:
        with pytest.raises(InvalidInput, match=problem):
            drill(action, "x")
    assert (app.parcels, app.policies) == ([], set())


def ticket_action(**handlers):
    catalog, tickets = Catalog("tickets"), set()
    handlers = {name: lambda step, read=read: read(step, tickets) for name, read in handlers.items()}
    undo = "reverse" if "probe" in handlers else "restore"

    @catalog.stateful_external(**handlers, **{undo: lambda step: tickets.clear()}, settle=0)
    def open_ticket() -> int:
        tickets.add(7)
        return 7

    return open_ticket, tickets


def seen(is_there):
    return Seen.APPLIED if is_there else Seen.REVERSED


@pytest.mark.parametrize(
    ("handlers", "fault"),
    [
        ({"probe": lambda step, tickets: seen(step.result in tickets)}, "without asking `step.in_doubt`"),
        ({"snapshot": lambda step, tickets: step.result in tickets}, "without asking `step.in_doubt`"),
        ({"probe": lambda step, tickets: seen(not step.in_doubt and step.result in tickets)}, "finds nothing"),
    ],
)
def test_a_read_that_says_reversed_for_want_of_the_result_is_caught(handlers, fault):
    action, tickets = ticket_action(**handlers)
    with pytest.raises(DrillFailed, match=f"Without the action's result, the probe said reversed.*{fault}"):
        drill(action)
    assert tickets == set()


def test_a_probe_that_has_another_way_to_look_passes():
    action, _ = ticket_action(probe=lambda step, tickets: seen(tickets if step.in_doubt else step.result in tickets))
    assert drill(action).caveats == []


@pytest.mark.parametrize("settle", [0, 0.1])
def test_a_probe_that_flips_by_itself_is_caught(settle):
    answers = [Seen.APPLIED, Seen.APPLIED, Seen.REVERSED]
    app = Helpdesk(probe=lambda step: answers.pop() if answers else Seen.REVERSED, settle=settle)
    fails(app, "the probe said reversed, though nothing had been undone")
    assert app.policies == set()


def test_a_probe_that_reads_the_undos_own_record_is_caught():
    cancelled = set()
    app = Helpdesk(reverse=lambda step: cancelled.add("LT-1"), probe=lambda step: seen(app.policies - cancelled))
    fails(app, "applied again, the probe said reversed.*a record of the undo")


@pytest.mark.parametrize("on_repeat", ["raises", "answers as before", "creates"])
def test_an_action_that_cannot_be_repeated_gets_a_caveat(on_repeat):
    catalog, orders = Catalog("shop"), {}

    @catalog.stateful_external(
        reverse=lambda step: orders.update({step.args["order"]: "cancelled"}),
        probe=lambda step: seen(orders.get(step.args["order"]) == "open"),
        creates=on_repeat == "creates",
        settle=0,
    )
    def place(order: str):
        if order in orders and on_repeat == "raises":
            raise ValueError("that id is taken")
        orders.setdefault(order, "open")
        return {"id": order} if on_repeat == "answers as before" else None

    (caveat,) = drill(place, "A-1").caveats
    assert "was not ruled out" in caveat and orders == {"A-1": "cancelled"}


def rename_action(lag, **options):
    """Over a system that stamps each write, and shows it `lag` seconds later."""
    catalog, stamps, writes = Catalog("devices"), count(1), [(0, {"name": "old", "meta": {"etag": 0}})]

    def write(name):
        writes.append((time.monotonic() + lag, {"name": name, "meta": {"etag": next(stamps)}}))

    @catalog.stateful_external(
        snapshot=lambda step: next(record for shown_at, record in reversed(writes) if shown_at <= time.monotonic()),
        restore=lambda step: write(step.before["name"]),
        **options,
    )
    def rename(name: str) -> None:
        write(name)

    return rename, writes


@pytest.mark.parametrize(("lag", "settle"), [(0, 0), (0, 0.1), (0.15, 0.2)])
def test_a_snapshot_needs_no_expect_though_the_system_lags_and_stamps_its_writes(lag, settle):
    rename, writes = rename_action(lag, settle=settle, ignore=["*.etag"])
    assert drill(rename, "new").caveats == []
    assert [record["name"] for _, record in writes] == ["old", "new", "old", "old", "new", "old"]


def test_a_field_that_belongs_in_ignore_is_named():
    with pytest.raises(DrillFailed, match=r"after the undo, the probe said changed.*differs in: meta\.etag\."):
        drill(rename_action(0, settle=0)[0], "new")


@pytest.mark.parametrize(("lag", "name"), [(3600, "new"), (0, "old")])
def test_a_snapshot_that_never_shows_a_change_is_caught(lag, name):
    with pytest.raises(DrillFailed, match="the probe said reversed, not applied"):
        drill(rename_action(lag, settle=0.1, ignore=["meta"])[0], name)
