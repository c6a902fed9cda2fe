"""The overview, the audit, the API page and the demo's report, in a real Chromium."""

from collections import Counter

import pytest
from playwright.sync_api import expect

from rollback_ledger import Ledger
from rollback_ledger.demo.results import MAIN_ARMS
from rollback_ledger.server import overview
from rollback_ledger.server.api.openapi import openapi_of
from rollback_ledger.server.app import create_app
from rollback_schemas.vocabulary import StepStatus
from tests.maintenance.test_unreadable_rows import spoil
from tests.support.damage import DAMAGE
from tests.support.helpdesk import Helpdesk, failing, outcome
from tests.support.http import HttpRun, ok, shipped_box
from tests.support.tools import cli
from tests.support.waiting import until

SIDEWAYS = """[document.documentElement, ...document.querySelectorAll("body *")]
    .filter(each => each.getBoundingClientRect().right > innerWidth
        || (each.clientWidth && each.scrollWidth > each.clientWidth + 1))
    .map(each => each.outerHTML.slice(0, 80))"""


def rows_of(page, name):
    """Each row's counts by heading. Times are left out."""
    table = page.get_by_role("region", name=name)
    headings = table.locator("thead .figure:not(.time)").all_text_contents()
    return [
        dict(zip(headings, map(int, row.locator("td:not(.time)").all_text_contents()), strict=True))
        for row in table.locator("tbody tr, tfoot tr").all()
    ]


def steps_of_every_kind(server, app, ledger):
    with failing(ledger, "undone"):
        app.provision("back")
    with failing(ledger, "no-op"):
        app.policies.add("had it")
        app.assign_policy("had it")
    with ledger.run("rewound") as run:
        app.write_audit("stays")
        run.savepoint("before")
        app.write_audit("goes")
        run.rollback_to("before")
    for run_id in ("undone", "no-op", "rewound"):
        outcome(ledger, run_id)
    app.policies.add("back")
    ok(server.dana.post("/steps/undone:2/check"), 202)
    until(lambda: ok(server.dana.get("/runs/undone"))["steps"][1]["status"] == "needs_human")
    ok(server.dana.post(f"{shipped_box(server, 'returned')}/resolve", json={"note": "Returned."}))
    ok(server.dana.post(f"{shipped_box(server, 'kept')}/waive", json={"reason": "It may stay."}))
    unfinished = HttpRun(server.agent, "unfinished")
    intent = {"reversibility": "true_side_effect"}
    for number, result in enumerate(("in_doubt", "not_applied", "started"), 1):
        ok(unfinished.publish("step.started", step=number, action=result, **intent))
        if result != "started":
            ok(unfinished.publish("step.finished", step=number, outcome=result))
    ok(unfinished.publish("step.deferred", step=4, action="deferred", **intent))
    HttpRun(server.agent, "waiting", app="no-worker").step("add", "stateful_external", method="probe").fail()
    until(lambda: ok(server.dana.get("/runs/waiting"))["steps"][0]["status"] == "reversing")


def test_every_row_column_and_tile_of_the_overview_adds_up(either_server, visit, monkeypatch):
    monkeypatch.setattr(overview, "_ACTIONS_SHOWN", 4)
    server, app = either_server, Helpdesk(settle=0)
    with Ledger(app.catalog, server.url) as ledger:
        steps_of_every_kind(server, app, ledger)
    runs = ok(server.dana.get("/runs"))["items"]
    steps = [step for run in runs for step in ok(server.dana.get(f"/runs/{run['run_id']}"))["steps"]]
    statuses = Counter(step["status"] for step in steps)
    assert set(statuses) == set(StepStatus)

    page = visit(server, "/overview")
    expect(page.get_by_role("region", name="By action")).to_contain_text("more with fewer cases")
    for name in ("By class", "By action", "Reversed verdicts"):
        *rows, whole = rows_of(page, name)
        for total, *parts in (row.values() for row in [*rows, whole]):
            assert total == sum(parts)
        assert whole == {heading: sum(row[heading] for row in rows) for heading in whole}
    assert whole == {"All verdicts": 3, "Standing": 2, "Retracted": 1}
    headings = {status: status.replace("_", " ").capitalize() for status in statuses} | {"needs_human": "Need a person"}
    expected = {"All steps": len(steps)} | {headings[status]: count for status, count in statuses.items()}
    assert rows_of(page, "By class")[-1] == rows_of(page, "By action")[-1] == expected
    assert sum(map(int, page.locator(".tiles strong").all_text_contents())) == len(runs)
    expect(page.get_by_role("heading", name="Runs")).to_contain_text(f"{len(runs)} in all")


def test_a_case_about_a_runs_record_is_counted_once(server, visit):
    shipped_box(server, "box")
    spoil("box", "run.failed", DAMAGE["junk"])
    until(lambda: server.dana.get("/cases/box:0").is_success)
    page = visit(server, "/overview")
    expect(page.get_by_role("region", name="By action")).to_contain_text("(the run's record)")
    total, *parts = (whole := rows_of(page, "By class")[-1]).values()
    assert total == sum(parts) == 2
    assert whole["Need a person"] == len(ok(server.dana.get("/cases"))["items"])


def test_the_audit_page_flags_a_probe_that_always_fails(server, visit):
    app = Helpdesk(settle=0, probe=lambda step: 1 / 0)
    with Ledger(app.catalog, server.url) as ledger:
        for run_id in "abc":
            with failing(ledger, run_id):
                app.assign_policy(run_id)
            assert outcome(ledger, run_id) == ["needs_human/unconfirmed"]
    expect(visit(server, "/audit").get_by_role("article")).to_contain_text("3 of 3 steps could not be read")


def test_the_api_page_has_an_index_and_each_routes_errors(server, visit):
    page = visit(server, viewport={"width": 375, "height": 700})
    page.goto("/reference")
    paths = ok(server.anonymous.get("/openapi.json"))["paths"]
    index = page.get_by_role("navigation", name="Index")
    expect(index.get_by_role("listitem")).to_have_count(sum(map(len, paths.values())))
    for path, operations in paths.items():
        for method, operation in operations.items():
            route = page.get_by_role("article", name=f"{method.upper()} {path}", exact=True)
            shown = route.locator(".errors b").all_text_contents()
            assert shown == [status for status in operation["responses"] if status >= "400"]
    leads_nowhere = "links => links.map(a => a.hash).filter(hash => !document.getElementById(hash.slice(1)))"
    assert page.locator("a[href^='#']").evaluate_all(leads_nowhere) == []
    index.get_by_role("link", name="POST /cases/{case_id}/waive").click()
    expect(page.get_by_role("article", name="POST /api/v1/cases/{case_id}/waive")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") == 375


@pytest.mark.parametrize(
    ("method", "path", "own"),
    [
        ("get", "/audit", set()),
        ("get", "/runs", {422}),
        ("get", "/runs/{run_id}", {404, 422}),
        ("get", "/runs/{run_id}/preview", {404, 409, 422}),
        ("get", "/resource", {404, 422}),
        ("get", "/resource-use", {422}),
        ("post", "/steps/{step_id}/check", {404, 409, 422}),
        ("post", "/cases/{case_id}/waive", {400, 404, 409, 413, 422}),
        ("post", "/cases/{act}", {400, 413, 422}),
        ("post", "/bulk-rollbacks", {400, 404, 409, 413, 422}),
        ("post", "/events", {409, 413, 415, 422}),
        ("post", "/confirmations", {400, 409, 413, 422}),
    ],
)
def test_a_route_lists_only_the_errors_that_it_can_give(document, method, path, own):
    listed = {int(status) for status in document["paths"][f"/api/v1{path}"][method]["responses"] if status >= "400"}
    assert listed == own | {401, 403, 421, 429, 503}


@pytest.fixture(scope="module")
def document():
    return openapi_of(create_app(None))


def test_the_demos_report_needs_no_sideways_scrolling(chromium, tmp_path):
    cli("demo", "--runs", 3, "--seed", 1, "--html", "demo.html")
    page = chromium.new_page()
    page.goto((tmp_path / "demo.html").as_uri())
    for width in (1400, 1280, 768, 375, 320):
        page.set_viewport_size({"width": width, "height": 700})
        assert page.evaluate(SIDEWAYS) == []
    cell = page.locator("#runs td").first
    assert cell.evaluate("cell => getComputedStyle(cell, '::before').content") == f'"{MAIN_ARMS[0].value}"'
    with_a_false_success = page.locator("#runs tbody tr:has(.false)").count()
    page.get_by_label("Only runs with a false success").check()
    expect(page.locator("#runs tbody tr:visible")).to_have_count(with_a_false_success)
    page.close()
