"""The console without its script."""

import html
import re

from rollback_ledger import Ledger
from tests.support.helpdesk import Helpdesk, failing, outcome
from tests.support.http import HttpRun, form_key, ok, shipped_box, sign_in
from tests.support.waiting import until


def words(response, status=200):
    assert response.status_code == status, response.text
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", response.text)).split())


def test_empty_pages_say_what_to_do(server):
    sign_in(server.browser, "dana")
    for page in ("/", "/runs", "/overview", "/audit"):
        assert "rollback-ledger demo --serve" in words(server.browser.get(page))
    HttpRun(server.agent, "r")
    until(lambda: "Nothing needs a person" in words(server.browser.get("/")))
    assert "No runs here" in words(server.browser.get("/runs?search=zzz&app=&status="))
    assert "no steps" in words(server.browser.get("/run?id=r"))
    assert "There is no run 'zzz'" in words(server.browser.get("/run?id=zzz"), 404)
    assert "status: " in words(server.browser.get("/?status=opne"), 422)
    assert "POST /api/v1/events" in words(server.browser.get("/reference"))


def test_forms_work_and_a_refused_note_is_not_lost(server):
    case = shipped_box(server, "a/b?")
    sign_in(server.browser, "dana")
    form = {"form_key": form_key(server.browser.get("/")), "case": "a/b?:1"}
    page = server.browser.post("/case", data={**form, "act": "comment", "note": "one\r\ntwo"}, follow_redirects=True)
    assert "dana commented: one two" in words(page)
    assert ok(server.viewer.get(case))["comments"][0]["note"] == "one\ntwo"

    ok(server.omar.post(f"{case}/claim"))
    refused = words(server.browser.post("/case", data={**form, "act": "waive", "note": "A long story."}), 409)
    assert "omar has claimed the case. Your note was not saved: A long story." in refused
    for act in ("force-release", "waive"):
        assert server.browser.post("/case", data={**form, "act": act, "note": "Cheap."}).status_code == 303
    assert ok(server.viewer.get(case))["outcome"] == "waived"


def test_the_overview_and_audit_count_what_happened(server):
    app = Helpdesk(settle=0)
    with Ledger(app.catalog, server.url) as ledger:
        for run_id in ("a", "b"):
            with failing(ledger, run_id):
                app.provision(run_id)
            outcome(ledger, run_id)
        with ledger.run():
            app.provision()
    ok(server.dana.post("/cases/a:3/resolve", json={"note": "Returned."}))
    HttpRun(server.agent, "wild").step("invented_tool", untagged=True)
    sign_in(server.browser, "viewer")

    overview = until(lambda: "By class" in (text := words(server.browser.get("/overview"))) and text)
    assert "1 needs human 0 rolling back 0 rolled back 1 resolved 1 running 0 paused 1 completed" in overview
    assert "Stateful external 2 reversed" in overview
    assert "true side effect 4 1 0 1 0 2" in overview
    assert "assign_policy helpdesk · stateful external 3 0 2 0 0 1" in overview
    until(lambda: "invented_tool untagged 1 of 1" in words(server.browser.get("/audit")))
    assert ok(server.viewer.get("/audit"))["findings"][0]["example_runs"] == ["wild"]


def test_a_long_run_is_shown_a_page_at_a_time(server):
    app = Helpdesk()
    with Ledger(app.catalog, server.url) as ledger, ledger.run("long"):
        for number in range(1, 161):
            app.write_audit(f"entry {number}.")
    sign_in(server.browser, "dana")
    first, last = (words(server.browser.get(f"/run?id=long&steps={page}&events={page}")) for page in (1, 99))
    assert ("entry 50." in first, "entry 51." in first, "Run completed" in first) == (True, False, False)
    assert ("entry 160." in last, "Page 4 of 4" in last, "Run completed" in last) == (True, True, True)
