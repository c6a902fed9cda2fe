"""Acts on many cases through the API, and through the console's forms without its script."""

import html
import json
import re

from rollback_ledger import Ledger
from tests.support.helpdesk import Helpdesk, failing, outcome
from tests.support.http import PEOPLE, HttpRun, form_key, ok, secret_of, shipped_box, sign_in, tokens_for
from tests.support.queue import STUCK
from tests.support.waiting import until


def results(response):
    return [each["result"] for each in ok(response)["results"]]


def test_what_was_listed_is_acted_on_and_can_be_reopened(either_server):
    server = either_server
    _, taken, again = (shipped_box(server, run_id) for run_id in "abc")
    listed = [{"id": case["id"], "opened_at": case["opened_at"]} for case in ok(server.dana.get("/cases"))["items"]]
    assert ok(server.omar.post(f"{taken}/claim", json={"note": "Mine."}))["comments"][0]["note"] == "Mine."
    ok(server.omar.post(f"{again}/waive", json={"reason": "Cheap."}))
    assert ok(server.omar.post(f"{again}/reopen", json={"note": "It is not."}))["status"] == "open"
    assert "the case is open" in ok(server.omar.post(f"{again}/reopen", json={"note": "Twice."}), 409)["detail"]

    answer = server.dana.post("/cases/waive", json={"cases": [*listed, "d:1"], "note": "Test parcels."})
    assert (ok(answer)["done"], results(answer)) == (1, ["done", "claimed_by_another", "opened_since", "unknown"])
    assert server.viewer.post("/cases/claim", json={"cases": ["c:1"]}).status_code == 403
    assert "empty" in ok(server.dana.post("/cases/resolve", json={"cases": ["c:1"]}), 422)["detail"]
    assert "5000" in ok(server.dana.post("/cases/claim", json={"cases": ["c:1"] * 5001}), 422)["detail"]


def test_another_apps_case_is_as_unknown_as_one_that_does_not_exist(sqlite_url, serve):
    server = serve(sqlite_url, tokens=tokens_for({**PEOPLE, "lena": "operator@billing"}))
    theirs = shipped_box(server, "theirs")
    HttpRun(server.agent, "ours", app="billing").step().fail()
    answer = ok(server.client(secret_of("lena")).post("/cases/claim", json={"cases": ["theirs:1", "none:1", "ours:1"]}))
    hidden, missing, own = ({**each, "id": ""} for each in answer["results"])
    assert (hidden, own["result"]) == (missing, "done")
    sign_in(server.browser, "lena")
    for page in ("/cases", "/cases?only_ticked=1&case=0+theirs:1", "/?follow=theirs:1"):
        assert "theirs:1" not in server.browser.get(page).text
    form = {"form_key": form_key(server.browser.get("/")), "act": "claim", "cases": json.dumps({"theirs:1": "0"})}
    assert "1 unknown" in server.browser.post("/cases", data=form).text
    assert ok(server.viewer.get(theirs))["status"] == "open"


def test_forms_warn_of_a_change_that_is_still_there_and_the_api_shows_it(server):
    app = Helpdesk(**STUCK)
    with Ledger(app.catalog, server.url) as ledger:
        for run_id in ("left", "fixed", "other"):
            with failing(ledger, run_id, labels={"team": "b" if run_id == "other" else "a"}):
                app.assign_policy(run_id)
            outcome(ledger, run_id)
        sign_in(server.browser, "dana")
        page = server.browser.get("/cases?label=team%3Da&since=1h")
        assert "For 2 cases, the latest read shows" in page.text
        assert "Read since" in page.text
        app.policies.discard("fixed")
        selection = html.unescape(re.search("name=\"cases\" value='([^']+)'", page.text)[1])
        form = {"form_key": form_key(page), "cases": selection, "act": "resolve", "note": "Removed."}
        done = server.browser.post("/cases", data=form).text
        assert "Resolved 2 of 2 cases." in done
        assert "the change is still there" in done
        until(lambda: not ok(server.viewer.get("/cases/fixed:1"))["still_applied"])
    assert ok(server.viewer.get("/cases/left:1"))["still_applied"]


def test_without_the_script_a_note_that_is_not_saved_is_shown_again(server):
    shipped_box(server, "a")
    sign_in(server.browser, "dana")
    form = {"form_key": form_key(server.browser.get("/")), "case": "a:1", "run": "a", "act": "claim"}
    for path in ("/case", "/rollback"):
        refused = server.browser.post(path, data={**form, "note": "x" * 4001})
        assert (refused.status_code, "x" * 4001 in refused.text) == (422, True)
    del server.browser.cookies["rollback_ledger_session"]
    refused = server.browser.post("/case", data={**form, "note": "A long story."})
    assert (refused.status_code, "A long story." in refused.text) == (401, True)
