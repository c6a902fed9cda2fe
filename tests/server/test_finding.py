"""Finding runs and cases through the API and the console."""

import re
import time
from contextlib import closing
from html import unescape

import pytest
from playwright.sync_api import expect

from rollback_ledger import Catalog, Ledger
from rollback_ledger.server import listings
from rollback_processors.storage.search_file import SearchFile
from rollback_producers.errors import AccessDenied
from tests.support.helpdesk import Helpdesk, failing, outcome
from tests.support.http import PEOPLE, cloud_event, ok, secret_of, sign_in, tokens_for
from tests.support.waiting import until


def record(url, count=3, app="helpdesk"):
    desk = Helpdesk(app)
    with Ledger(desk.catalog, url) as ledger:
        for number in range(count):
            with failing(ledger, f"{app}-{number}", labels={"version": "7", "team": "it" if number else "hr"}):
                desk.ship_laptop(f"{number} Main St")
            outcome(ledger, f"{app}-{number}")


def ids(page):
    return [item["run_id"] for item in page["items"]]


def test_the_api_has_the_filters_for_runs_and_for_cases(server):
    record(server.url)
    filters = {
        "label": ["version=7", "team=it"],
        "search": "MAIN st",
        "since": "2026-01-01 14:00",
        "zone": "Asia/Tokyo",
    }
    runs, cases = (ok(server.viewer.get(path, params=filters)) for path in ("/runs", "/cases"))
    assert ids(runs) == ids(cases)[::-1] == ["helpdesk-2", "helpdesk-1"]
    assert runs["items"][0]["labels"] == {"version": "7", "team": "it"}
    assert "as 2026-01-01 14:00:00 UTC+09:00" in runs["reading"] == cases["reading"]
    assert "as 2026-01-01 14:00:00 UTC." in ok(server.viewer.get("/runs?since=2026-01-01+14:00"))["reading"]
    assert "14:00:00 UTC." in ok(server.viewer.get("/runs?since=2026-01-01T15:00:00+01:00"))["reading"]
    for bad in ("label=version", "label=", "since=", "since=01/02/2026", "search=%20", "since=1h&cursor=WyJhIl0.x"):
        assert ok(server.viewer.get(f"/runs?{bad}"), 422)["detail"].split(":")[0] in bad


def test_a_relative_time_does_not_slide_between_pages(server, monkeypatch):
    record(server.url)
    first = ok(server.viewer.get("/runs?since=1h&limit=2"))

    class Later:
        def time():
            return time.time() + 7_200

    monkeypatch.setattr(listings, "time", Later)
    second = ok(server.viewer.get("/runs", params={"since": "1h", "cursor": first["next"]}))
    assert (ids(second), second["reading"]) == (["helpdesk-0"], first["reading"])
    assert ids(ok(server.viewer.get("/runs?since=1h"))) == []


def test_runs_of_one_instant_are_paged_through_once(either_server):
    for name in "cadbe":
        event = cloud_event("run.started", name, owner="o", app="desk", lease=10**8, labels={"version": "7"})
        ok(either_server.agent.post("/events", json=event | {"time": "2026-12-25T14:00:00Z"}))
    listed, query = [], {"label": "version=7", "limit": 2}
    while query.get("cursor", True):
        page = ok(either_server.viewer.get("/runs", params=query))
        listed, query["cursor"] = listed + ids(page), page["next"]
    assert listed == ids(ok(either_server.viewer.get("/runs")))
    assert sorted(listed) == list("abcde")


def test_a_token_of_one_app_finds_nothing_of_another(sqlite_url, serve):
    server = serve(sqlite_url, tokens=tokens_for({**PEOPLE, "pat": "viewer@billing", "bot": "agent@billing"}))
    record(sqlite_url, 1)
    record(sqlite_url, 1, "billing")
    pat = server.client(secret_of("pat"))
    for path in ("/runs", "/cases"):
        for query in ("label=version=7", "search=main", "search=m", "since=1h"):
            assert ids(ok(pat.get(f"{path}?{query}"))) == ["billing-0"]
        assert ids(ok(pat.get(f"{path}?search=main&app=helpdesk"))) == []
    with Ledger(Catalog("billing"), server.address, token=secret_of("bot"), worker=False) as ledger:
        assert [run.run_id for run in ledger.runs(search="main")] == ["billing-0"]
        assert [case.run_id for case in ledger.cases(search="main")] == ["billing-0"]
    with (
        Ledger(Catalog("billing"), server.address, token=secret_of("agent"), worker=False) as ledger,
        pytest.raises(AccessDenied),
    ):
        list(ledger.runs(search="main"))


def test_a_server_builds_the_index_before_anyone_searches(server, tmp_path):
    record(server.url, 1)
    path = tmp_path / "ledger.db-search" / "index.db"
    until(path.exists)
    with closing(SearchFile(path)) as file:
        until(lambda: file.of_runs(["helpdesk-0"]))


def test_the_consoles_links_keep_every_label(server):
    record(server.url)
    sign_in(server.browser, "dana")
    page = server.browser.get("/runs?label=version%3D7&label=team%3Dit&label=&search=&since=1h&limit=1").text
    assert "/bulk/preview?label=version%3D7&label=team%3Dit&since=1h" in map(unescape, re.findall('href="(.*?)"', page))
    second = server.browser.get(unescape(re.search('rel="next" href="(.*?)"', page)[1])).text
    assert "helpdesk-1" in second
    assert 'rel="next"' not in second
    assert "Roll these back" not in server.browser.get("/runs?zone=UTC&search=").text
    sign_in(viewer := server.new_browser(), "viewer")
    assert "Roll these back" not in viewer.get("/runs?search=main").text


def test_a_person_filters_in_their_own_zone_and_can_correct_a_time(server, visit):
    record(server.url)
    page = visit(server, "/runs", timezone_id="Asia/Tokyo", viewport={"width": 375, "height": 740})
    page.get_by_role("link", name="team=it").first.click()
    expect(page.locator("tbody tr")).to_have_count(2)
    page.get_by_label("Search for text").fill('2 main <b>"')
    page.get_by_label("Since").fill("01/02/2026")
    page.get_by_role("button", name="Filter").click()
    expect(page.locator("main").get_by_role("alert")).to_contain_text("could have the day or the month first")
    expect(page.get_by_label("Search for text")).to_have_value('2 main <b>"')
    page.get_by_label("Search for text").fill("2 main")
    page.get_by_label("Since").fill("2026-01-02 09:00")
    page.get_by_role("button", name="Filter").click()
    expect(page.locator(".reading")).to_contain_text("2026-01-02 09:00:00 UTC+09:00, for the zone Asia/Tokyo")
    expect(page.locator("tbody tr")).to_have_count(1)
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_a_mismatch_that_a_check_finds_shows_in_the_list_of_runs(either_server, visit):
    server, desk = either_server, Helpdesk(settle=0)
    with Ledger(desk.catalog, server.url) as ledger:
        with ledger.run("r"):
            desk.assign_policy("LT-1")
        row = visit(server, "/runs").locator("tbody tr")
        expect(row).to_contain_text("1 applied")
        desk.policies.clear()
        ok(server.dana.post("/steps/r:1/check"), 202)
        expect(row).to_contain_text("Mismatch in step 1")
        assert ok(server.viewer.get("/runs"))["items"][0]["mismatches"] == [1]

        desk.policies.add("LT-1")
        ok(server.dana.post("/steps/r:1/check"), 202)
        expect(row).not_to_contain_text("Mismatch")
