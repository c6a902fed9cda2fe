"""A run's page without its script."""

import re

from rollback_ledger import Ledger
from tests.server.test_pages import words
from tests.support.helpdesk import Helpdesk, failing, outcome
from tests.support.http import PEOPLE, HttpRun, cloud_event, form_key, ok, sign_in, tokens_for
from tests.support.notes import Notes
from tests.support.waiting import until


def cases_on(page):
    return re.findall(r'aria-label="Case ([^"]+)"', page.text)


def test_many_open_cases_are_paged_most_urgent_first(server):
    run = HttpRun(server.agent, "r")
    for number in range(1, 26):
        run.step(terms={"respond_within": 3600 - 60 * number})
    run.fail()
    ok(server.dana.post("/cases/r:25/waive", json={"reason": "Cheap."}))
    sign_in(server.browser, "viewer")
    pages = [server.browser.get("/run", params={"id": "r", "cases": number}) for number in (1, 2, 3)]
    assert "24 open cases" in words(pages[0])
    assert [case for page in pages for case in cases_on(page)] == [f"r:{number}" for number in range(24, 0, -1)]


def test_another_apps_child_is_said_to_need_a_person_and_its_case_is_not_shown(sqlite_url, serve):
    server, app, other = serve(sqlite_url, tokens=tokens_for(PEOPLE | {"ours": "viewer@notes"})), Notes(), Notes("b")
    with Ledger(app.catalog, server.url) as ledger, Ledger(other.catalog, server.url) as theirs:
        with failing(ledger, "r") as run, theirs.run("child", parent=run.handle):
            other.announce("their secret")
        outcome(ledger, "r")
    sign_in(server.browser, "ours")
    page = server.browser.get("/run?id=r")
    assert "Your token cannot see the cases of this child: child" in words(page)
    assert "their secret" not in page.text and cases_on(page) == []
    sign_in(server.browser, "viewer")
    assert cases_on(server.browser.get("/run?id=r")) == ["child:1"]


def test_a_mismatch_on_a_later_page_of_steps_is_named_at_the_top(server):
    app = Helpdesk(settle=0)
    with Ledger(app.catalog, server.url) as ledger:
        with ledger.run("r"):
            for number in range(50):
                app.write_audit(f"line {number}")
            app.assign_policy("LT-1")
        app.policies.clear()
        ok(server.dana.post("/steps/r:51/check"), 202)
        sign_in(server.browser, "viewer")
        until(lambda: "A read contradicts the record 51. assign_policy" in words(server.browser.get("/run?id=r")))


def test_only_the_consoles_forms_need_a_reason(server):
    HttpRun(server.agent, "r").step()
    sign_in(server.browser, "dana")
    form = {"form_key": form_key(server.browser.get("/")), "run": "r"}
    for note in ({}, {"note": " \r\n"}):
        refused = server.browser.post("/rollback", data=form | note, headers={"Accept": "*/*"})
        assert "Give a reason" in ok(refused, 422)["detail"]
    too_long = words(server.browser.post("/rollback", data=form | {"note": "long " * 900}), 422)
    assert too_long.count("long") >= 900
    assert ok(server.viewer.get("/runs/r"))["status"] == "running"
    assert ok(server.dana.post("/runs/r/rollback"), 202)["status"] != "running"


def test_the_trace_id_is_shown_if_the_run_has_one(server):
    trace = "4bf92f3577b34da6a3ce929d0e0e4736"
    started = cloud_event("run.started", "traced", app="helpdesk", owner="o")
    ok(server.agent.post("/events", json=started | {"traceparent": f"00-{trace}-00f067aa0ba902b7-01"}))
    HttpRun(server.agent, "plain")
    sign_in(server.browser, "viewer")
    assert f"Trace {trace} " in words(server.browser.get("/run?id=traced"))
    assert "Trace" not in words(server.browser.get("/run?id=plain"))
