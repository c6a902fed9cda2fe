import asyncio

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
        "ok: After the undo, reads spanning 0.1 s showed the effect gone.\n"
        "ok: The undo returned twice.\n"
        "ok: After the second undo, reads spanning 0.1 s showed the effect gone."
    )
    assert (app.policies, app.undone) == (set(), ["assign_policy"] * 2)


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
        assert len(drill(add_seat).passed) == 5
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
