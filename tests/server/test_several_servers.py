"""Two servers of one ledger, asked in turn."""

import base64
import json
from contextlib import closing
from itertools import cycle

import httpx

from rollback_ledger.history.exporting import export_lines
from rollback_ledger.reaching.locations import locate
from rollback_ledger.server import sessions
from rollback_ledger.server.tokens import digest_of
from rollback_producers.errors import LedgerUnavailable
from rollback_schemas.envelope import decode
from tests.support.http import HttpRun, cloud_event, form_key, ok, secret_of, shipped_box, sign_in
from tests.support.waiting import PATIENCE, until


class InTurn(httpx.HTTPTransport):
    """What a round-robin proxy does."""

    def __init__(self, servers):
        super().__init__()
        self._ports = cycle(httpx.URL(server.address).port for server in servers)

    def handle_request(self, request):
        request.url = request.url.copy_with(port=next(self._ports))
        return super().handle_request(request)


def in_turn(servers, path="", **headers):
    transport = InTurn(servers)
    return httpx.Client(base_url=f"http://127.0.0.1{path}", transport=transport, headers=headers, timeout=PATIENCE)


def api_in_turn(servers, name):
    return in_turn(servers, "/api/v1", Authorization=f"Bearer {secret_of(name)}")


def with_cookie(server, cookie):
    return server.new_browser().get("/", headers={"Cookie": f"{sessions.SESSION_COOKIE}={cookie}"}).status_code


def test_forms_sessions_and_sign_outs_hold_on_every_server_and_after_a_restart(direct_url, serve):
    servers = [serve(direct_url), serve(direct_url)]
    shipped_box(servers[0])
    with in_turn(servers, Accept="text/html") as browser:
        assert sign_in(browser, "dana").status_code == 303
        form = {"form_key": form_key(browser.get("/")), "case": "onboard-42:1", "act": "comment"}
        for number in range(5):
            assert browser.post("/case", data={**form, "note": f"note {number}"}).status_code == 303
            assert f"note {number}" in browser.get("/case?id=onboard-42:1").text
            assert browser.get("/live").json()["problem"] is None
        until(lambda: browser.get("/live").json() == browser.get("/live").json())

        cookie, restarted = browser.cookies[sessions.SESSION_COOKIE], serve(direct_url)
        assert with_cookie(restarted, cookie) == 200
        sign_in(servers[0].browser, "dana")
        assert browser.post("/sign-out", data=form).status_code == 303
    assert [with_cookie(server, cookie) for server in (*servers, restarted, serve(direct_url))] == [303] * 4
    assert servers[0].browser.get("/").status_code == 200
    assert [run["run_id"] for run in ok(restarted.viewer.get("/runs"))["items"]] == ["onboard-42"]
    assert not any(b"sign-out" in line for line in export_lines(restarted.log.queries))


def test_forms_work_in_turn_without_tokens_too(sqlite_url, serve):
    servers = [serve(sqlite_url, with_tokens=False) for _ in range(2)]
    shipped_box(servers[0])
    with in_turn(servers, Accept="text/html") as browser:
        form = {"form_key": form_key(browser.get("/")), "case": "onboard-42:1", "act": "claim"}
        assert browser.post("/case", data=form).status_code == 303


def test_lists_are_paged_in_turn_though_the_stores_differ(direct_url, serve, tmp_path, monkeypatch):
    first, ids = serve(direct_url), [f"run-{number}" for number in range(12)]
    for run_id in ids:
        shipped_box(first, run_id)
    # On Kafka this copy reads the partitions one after the other, and the first read them as they grew.
    monkeypatch.setenv("ROLLBACK_LEDGER_KAFKA_STATE_DIR", str(tmp_path / "another-machine"))
    servers = [first, serve(direct_url)]
    with api_in_turn(servers, "viewer") as viewer:
        for path, expected in (("/runs", ids[::-1]), ("/cases", ids)):
            pages = [ok(viewer.get(path, params={"limit": 2}))]
            while pages[-1]["next"]:
                pages.append(ok(viewer.get(path, params={"limit": 2, "cursor": pages[-1]["next"]})))
            assert [item["run_id"] for page in pages for item in page["items"]] == expected
    with api_in_turn(servers, "agent") as agent:
        run = HttpRun(agent, "in-turn")
        for count in range(1, 4):
            assert len(ok(run.step().client.get("/runs/in-turn"))["steps"]) == count


def test_a_page_waits_for_a_copy_that_is_behind(kafka_url, serve):
    server = serve(kafka_url)
    sign_in(server.browser, "dana")
    with closing(locate(kafka_url).open(decides=False)) as elsewhere:
        for number in range(20):
            event = decode(json.dumps(cloud_event("run.started", f"r{number}", owner="o", app="a")).encode())
            elsewhere.append(event).result()
            assert server.browser.get(f"/run?id=r{number}").status_code == 200


def test_a_cookie_needs_the_secret_and_does_not_show_it(server, monkeypatch):
    secret = secret_of("dana")
    cookie = sessions.new_cookie(secret)
    label, _, sealed = cookie.partition(".")
    assert with_cookie(server, cookie) == 200
    assert secret.encode() not in base64.urlsafe_b64decode(sealed + "==")
    assert digest_of(secret)[:12] not in cookie

    with monkeypatch.context() as patch:
        patch.setattr(sessions, "digest_of", lambda _: digest_of(secret))
        from_the_digest_alone = sessions.new_cookie(digest_of(secret))
    with monkeypatch.context() as patch:
        patch.setattr(sessions, "SESSION_SECONDS", -1)
        expired = sessions.new_cookie(secret)
    as_another = f"{label}.{sessions.new_cookie(secret_of('viewer')).partition('.')[2]}"
    an_agents = sessions.new_cookie(secret_of("agent"))
    for bad in (from_the_digest_alone, expired, as_another, an_agents, cookie[:-8], label, f"{label}.%%"):
        assert with_cookie(server, bad) == 303


def test_a_sign_out_that_the_log_did_not_take_says_so(server, monkeypatch):
    def unavailable(event):
        raise LedgerUnavailable("The disk is full.")

    sign_in(server.browser, "dana")
    cookie = server.browser.cookies[sessions.SESSION_COOKIE]
    monkeypatch.setattr(server.log, "append", unavailable)
    response = server.browser.post("/sign-out", data={"form_key": form_key(server.browser.get("/"))})
    assert (response.status_code, "would work on other servers" in response.text) == (503, True)
    assert sessions.SESSION_COOKIE not in server.browser.cookies
    assert with_cookie(server, cookie) == 303
