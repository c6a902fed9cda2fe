import asyncio
from contextlib import suppress

import pytest

from rollback_ledger import Catalog, InvalidInput, Seen
from rollback_ledger.connectors.files import FileActions
from rollback_ledger.testing import SweepFailed, VirtualClock, sweep, sweep_async
from tests.support.helpdesk import Helpdesk


def swept(app, flow=None, **options):
    def view():
        return {"lines": app.lines, "policies": app.policies, "parcels": app.parcels}

    def reset():
        for part in view().values():
            part.clear()

    return sweep(app.catalog, flow or (lambda run: app.provision()), **{"view": view, "reset": reset, **options})


def statuses(reports):
    return {point: [step.status + "?" * step.in_doubt for step in report.steps] for point, report in reports.items()}


def test_a_sound_flow_is_failed_around_every_step():
    assert statuses(swept(Helpdesk())) == {
        "at the end": ["reversed", "reversed", "needs_human"],
        "before 1 write_audit": ["reversed?"],
        "during 1 write_audit": ["reversed?"],
        "after 1 write_audit": ["reversed"],
        "before 2 assign_policy": ["reversed", "reversed?"],
        "during 2 assign_policy": ["reversed", "reversed?"],
        "after 2 assign_policy": ["reversed", "reversed"],
        "before 3 ship_laptop": ["reversed", "reversed", "needs_human?"],
        "during 3 ship_laptop": ["reversed", "reversed", "needs_human?"],
        "after 3 ship_laptop": ["reversed", "reversed", "needs_human"],
    }


def test_a_false_reversed_is_caught_even_beside_an_open_case():
    cancelled = set()

    def read_back_the_cancellation(step):
        return Seen.APPLIED if app.policies and step.idempotency_key not in cancelled else Seen.REVERSED

    app = Helpdesk(reverse=lambda step: cancelled.add(step.idempotency_key), probe=read_back_the_cancellation)
    with pytest.raises(SweepFailed) as failure:
        swept(app)
    assert str(failure.value).startswith(
        "In 6 of 10 runs, the world is not as the report says.\n\nFailed at the end:\n"
        "view()['policies']['LT-1'] was absent and is 'present', but assign_policy is reversed.\n"
    )


def test_a_blind_probe_is_caught_where_no_witness_can_be_asked_for():
    with pytest.raises(SweepFailed, match=r"In 1 of 10 runs.*\n\nFailed during 2 assign_policy"):
        swept(Helpdesk(reverse=lambda step: None, probe=lambda step: Seen.REVERSED))


def test_an_honest_case_is_not_a_failure():
    reports = swept(Helpdesk(reverse=lambda step: None))
    assert reports["after 2 assign_policy"].steps[1].reason == "unconfirmed"


def test_an_undo_that_removes_too_much_is_caught():
    app = Helpdesk(reverse=lambda step: app.policies.clear())
    with pytest.raises(SweepFailed, match=r"\['LT-9'\] was 'present' and is absent, but no case accounts for it"):
        swept(app, reset=lambda: app.policies.add("LT-9"))


def test_a_change_made_outside_any_action_is_caught():
    app = Helpdesk()

    def flow(run):
        app.write_audit("hello")
        app.policies.add("by hand")

    with pytest.raises(SweepFailed, match="no case accounts for it"):
        swept(app, flow)


def test_an_effect_that_comes_back_later_is_caught():
    clock, back_at = VirtualClock(), []

    def reverse(step):
        app.policies.clear()
        back_at.append(clock.now() + 3600)

    app = Helpdesk(reverse=reverse)
    with pytest.raises(SweepFailed, match="A day later"):
        swept(
            app,
            lambda run: app.assign_policy("LT-1"),
            view=lambda: bool(app.policies) or any(clock.now() >= moment for moment in back_at),
            reset=back_at.clear,
            clock=clock,
        )


def test_a_flow_that_catches_errors_and_defers_is_still_failed():
    app = Helpdesk()

    def flow(run):
        run.defer(app.ship_laptop, "1 Main St")
        with suppress(Exception):
            app.write_audit("hello")

    found = statuses(swept(app, flow))
    assert found["during 1 ship_laptop"] == ["needs_human?", "reversed"]
    assert found["during 2 write_audit"] == ["not_applied", "reversed?"]


def test_a_view_that_sees_nothing_is_refused_and_a_flows_own_error_comes_through():
    app = Helpdesk()
    with pytest.raises(InvalidInput, match="would check nothing"):
        swept(app, view=dict)
    with pytest.raises(ZeroDivisionError):
        swept(app, lambda run: 1 / 0)


async def test_an_async_flow_with_concurrent_steps():
    catalog, members = Catalog("directory"), set()

    async def remove(step):
        members.discard(step.args["user"])

    @catalog.file_state(undo=remove)
    async def add(user: str) -> None:
        members.add(user)

    async def flow(run):
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(add("a"))
            tasks.create_task(add("b"))

    reports = await sweep_async(catalog, flow, view=lambda: members)
    assert ({report.status for report in reports.values()}, len(reports), members) == ({"rolled_back"}, 7, set())


def test_the_file_actions_pass_a_sweep_of_a_real_folder(tmp_path):
    catalog = Catalog("editor")
    files = FileActions(catalog)
    (tmp_path / "notes.txt").write_text("mine")

    def flow(run):
        files.write("notes.txt", "theirs")
        files.append_line("audit.log", "moved the notes")
        files.move("notes.txt", "old.txt")

    reports = sweep(catalog, flow, view=lambda: {path.name: path.read_text() for path in tmp_path.iterdir()})
    assert {report.status for report in reports.values()} == {"rolled_back"}
