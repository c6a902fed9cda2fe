"""Bulk rollbacks through the API and the console."""

import html
import re

import pytest
from playwright.sync_api import expect

from rollback_ledger import Ledger, Refusal, UnknownRun
from rollback_ledger.bulk.requesting import request_bulk
from rollback_ledger.cli.common import connect
from rollback_producers.errors import AccessDenied
from rollback_schemas.bulk import BulkOf, Bulks
from tests.support.http import PEOPLE, form_key, ok, secret_of, sign_in, tokens_for
from tests.support.releases import GOOD, Quotas
from tests.support.waiting import until

BAD = {"label": "version=7"}


def confirm(client, preview, **fields):
    return client.post("/bulk-rollbacks", json={"run_ids": preview["run_ids"], "filter": preview["filter"], **fields})


def test_the_api_rolls_back_just_the_runs_that_it_previewed(either_server):
    server, app = either_server, Quotas()
    with Ledger(app.catalog, server.url) as ledger:
        app.run(ledger, "good", GOOD, red=1)
        app.run(ledger, "bad", red=2)
        preview = ok(server.viewer.get("/bulk-rollbacks/preview", params={**BAD, "since": "2h"}))
        assert (preview["run_ids"], preview["steps"]["undo"]) == (["bad"], 1)
        assert "UTC" in preview["reading"]
        app.run(ledger, "later", blue=1)

        assert confirm(server.viewer, preview).status_code == 403
        bulk = ok(confirm(server.dana, preview, reason="a bad release"), 202)
        until(lambda: ok(server.viewer.get(f"/bulk-rollbacks/{bulk['id']}"))["status"] == "rolled_back")
    (listed,) = ok(server.viewer.get("/bulk-rollbacks"))
    assert (listed["by"], listed["reason"], listed["filter"]) == ("dana", "a bad release", preview["filter"])
    assert app.values == {"red": 1, "blue": 1}
    assert [run["run_id"] for run in ok(server.viewer.get("/runs", params={"search": bulk["id"]}))["items"]] == ["bad"]


def test_the_api_refuses_no_filter_a_misspelt_one_and_unknown_runs(server):
    app = Quotas()
    with Ledger(app.catalog, server.url) as ledger:
        app.run(ledger, "bad", red=2)
        for query in ({}, {"label": ""}, {"search": " "}, {"labels": "version=7", "since": "2h"}):
            assert server.dana.get("/bulk-rollbacks/preview", params=query).status_code == 422
        assert server.dana.post("/bulk-rollbacks", json={"run_ids": []}).status_code == 422
        assert server.dana.post("/bulk-rollbacks", json={"run_ids": ["bad", "typo"]}).status_code == 404
        assert (ok(server.dana.get("/bulk-rollbacks")), ledger.report("bad").status) == ([], "completed")


def test_a_token_for_one_app_neither_rolls_back_nor_sees_anothers_runs(sqlite_url, serve, monkeypatch):
    server = serve(sqlite_url, tokens=tokens_for(PEOPLE | {"omar": "operator@ours"}))
    ours, theirs = Quotas("ours"), Quotas("theirs")
    with Ledger(ours.catalog, sqlite_url) as ledger, Ledger(theirs.catalog, sqlite_url) as other:
        ours.run(ledger, "our-run", red=1)
        theirs.run(other, "their-run", red=2)
        answer = server.omar.get("/bulk-rollbacks/preview", params=BAD)
        assert (ok(answer)["run_ids"], ok(answer)["steps"]["conflict"]) == (["our-run"], 1)
        assert "their-run" not in answer.text
        assert server.omar.post("/bulk-rollbacks", json={"run_ids": ["our-run", "their-run"]}).status_code == 404

        monkeypatch.setenv("ROLLBACK_LEDGER_TOKEN", secret_of("omar"))
        with connect(server.address) as client:
            with pytest.raises(Refusal, match="there is no run 'their-run' of ours"):
                request_bulk(client, ["our-run", "their-run"], by="omar", reason="", filter="")
            with pytest.raises(AccessDenied, match="its token's name"):
                request_bulk(client, ["our-run"], by="dana", reason="", filter="")
            assert other.report("their-run").status == ledger.report("our-run").status == "completed"

            both = ok(server.dana.post("/bulk-rollbacks", json={"run_ids": ["our-run", "their-run"]}), 202)
            with pytest.raises(UnknownRun):
                client.ask(BulkOf(both["id"]))
            own = request_bulk(client, ["our-run"], by="omar", reason="", filter="")
            assert [bulk.id for bulk in client.ask(Bulks())] == [own.id]


def test_the_consoles_form_carries_the_set_that_was_shown_and_needs_a_reason(server):
    app, browser = Quotas(), server.browser
    sign_in(browser, "dana")
    with Ledger(app.catalog, server.url) as ledger:
        app.run(ledger, "<b>bad</b>", red=2)
        page = browser.get("/bulk/preview", params=BAD)
        assert "Roll back 1 run<" in page.text
        assert "<b>bad" not in page.text
        selection = html.unescape(re.search(r'name="selection" value="([^"]+)"', page.text)[1])
        form = {"form_key": form_key(page), "selection": selection}
        app.run(ledger, "later", blue=1)

        assert browser.post("/bulk", data=form | {"note": "  "}).status_code == 422
        assert browser.post("/bulk", data=form | {"note": "why", "selection": selection[:-9]}).status_code == 422
        assert ok(server.dana.get("/bulk-rollbacks")) == []
        progress = browser.post("/bulk", data=form | {"note": "a bad release"}).headers["location"]
        until(lambda: "1 of 1 run settled" in browser.get(progress).text)
    assert app.values == {"red": 0, "blue": 1}
    assert "a bad release" in browser.get("/bulk").text
    assert "needs a filter" in browser.get("/bulk/preview").text


def test_an_incident_from_the_list_of_runs_to_an_empty_queue_in_a_browser(either_server, visit):
    server, app = either_server, Quotas()
    with Ledger(app.catalog, server.url) as ledger:
        for number in range(1, 4):
            with ledger.run(f"bad-{number}", labels={"version": "7"}):
                app.set_quota("red", number)
                app.set_quota(f"own-{number}", 1)
                app.announce("red")
        app.run(ledger, "fix", GOOD, **{"own-1": 2})

        page = visit(server, "/run?id=bad-1")
        page.get_by_text("Roll this run back…").click()
        expect(page.locator("#rollback .preview")).to_contain_text("It will not be undone. Step fix:1 has since used")
        expect(page.locator("#rollback .preview")).not_to_contain_text("Reverse it")

        page.goto("/runs?label=version%3D7&since=2h")
        page.get_by_role("link", name="Roll these back…").click()
        expect(page.locator("#outlook dd")).to_have_text(["5", "3", "1", "0"])
        app.run(ledger, "after-the-preview", blue=1)
        page.get_by_label("Reason").fill("  ")
        page.get_by_role("button", name="Roll back 3 runs").click()
        expect(page.get_by_text("Give a reason.")).to_be_visible()
        page.get_by_label("Reason").fill("Version 7 is bad")
        page.get_by_role("button", name="Roll back 3 runs").dblclick()
        expect(page.get_by_text("3 of 3 runs settled")).to_be_visible()
        assert len(ok(server.dana.get("/bulk-rollbacks"))) == 1
        assert {team: quota for team, quota in app.values.items() if quota} == {"own-1": 2, "blue": 1}

        page.goto(page.get_by_role("link", name="Its open cases").get_attribute("href"))
        page.get_by_role("link", name="Select all").click()
        page.get_by_label("Note").fill("The teams know.")
        page.get_by_role("button", name="Waive 4").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("Waived 4 of 4 cases.")
        assert [bulk["status"] for bulk in ok(server.dana.get("/bulk-rollbacks"))] == ["resolved"]
