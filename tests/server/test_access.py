import pytest

from rollback_ledger import Ledger
from rollback_ledger.reaching.client import local_user
from rollback_schemas import events
from rollback_schemas.handles import Handle
from tests.support.helpdesk import Helpdesk, failing, outcome
from tests.support.http import HttpRun, cloud_event, form_key, ok, secret_of, shipped_box, sign_in


@pytest.mark.parametrize("with_tokens", [True, False])
def test_nobody_can_publish_a_decision_a_workers_report_or_a_persons_act(sqlite_url, serve, with_tokens):
    server = serve(sqlite_url, with_tokens)
    run = HttpRun(server.agent, "r").step()
    data = {"step": 1, "status": "reversed", "by": "dana", "note": "n", "outcome": "compensated", "command": "c"}
    data |= {"worker": "w", "kind": "undo", "within": 1, "deadline": "lease", "seen": "reversed"}
    data |= {"to": "s", "child": "c", "parent": "p", "app": "a", "handle": str(Handle("r").signed_by(run.owner))}
    data |= {"undo": True, "failed": True, "has_acted": True, "revision": 1, "lists": 1}
    forbidden = [
        cloud_event(
            payload.TYPE.removeprefix("rollback."), "r", **data, runs=["r"] if payload is events.BulkListed else 1
        )
        for payload in set(events.LEDGER_EVENTS) - {*events.AGENT_EVENTS, events.Confirmation}
    ]
    renewal = cloud_event("run.renewed", "r", owner=run.owner)
    forbidden += [{**renewal, "causationid": "x"}, {**renewal, "source": "rollback-ledger/processor"}]
    for client in (server.agent, server.poller, server.dana):
        for event in forbidden:
            ok(client.post("/events", json=event), 403)
    if with_tokens:
        confirmation = cloud_event("confirmation", "r", step=1, command="c", seen="reversed")
        assert "needs the role poller" in ok(server.agent.post("/events", json=confirmation), 403)["detail"]
        assert "needs the role agent" in ok(server.poller.post("/events", json=renewal), 403)["detail"]
    assert len(list(server.log.queries.events())) == 3


def test_a_viewer_cannot_learn_a_runs_owner_token(server):
    app = Helpdesk()
    with Ledger(app.catalog, server.url) as ledger:
        with failing(ledger, "r"):
            app.provision()
        outcome(ledger, "r")
    owner = server.log.queries.state("r").agent.owner
    sign_in(server.browser, "viewer")
    routes = ["/runs", "/runs/r", "/runs/r/timeline", "/runs/r/comparison", "/runs/r/preview", "/cases", "/cases/r:3"]
    pages = ["/", "/runs", "/run?id=r&commands=1", "/case?id=r:3", "/overview", "/audit"]
    for response in [*map(server.viewer.get, routes), *map(server.browser.get, pages)]:
        assert response.status_code == 200
        assert owner[:12] not in response.text


def test_signing_in_and_out(server):
    browser = server.browser
    assert browser.get("/run?id=r").headers["location"] == "/sign-in?then=%2Frun%3Fid%3Dr"
    assert "not known" in sign_in(browser, "nobody").text
    assert sign_in(browser, "agent").status_code == 403
    assert browser.post("/sign-in", data={"token": secret_of("dana")}).status_code == 403
    assert "rollback_ledger_session" not in browser.cookies

    for then in ("//elsewhere.example", "/\\elsewhere.example", "https://elsewhere.example"):
        assert sign_in(browser, "dana", then=then).headers["location"] == "/"
    signed_in = sign_in(browser, "dana", then="/run?id=r")
    cookie = signed_in.headers["set-cookie"]
    assert signed_in.headers["location"] == "/run?id=r"
    assert "HttpOnly" in cookie
    assert secret_of("dana") not in cookie
    assert browser.get("/api/v1/runs").status_code == 401

    browser.post("/sign-out", data={"form_key": form_key(browser.get("/"))})
    assert browser.get("/", headers={"Cookie": cookie.partition(";")[0]}).status_code == 303


def test_a_viewer_sees_no_actions_and_cannot_send_them(server):
    case = shipped_box(server)
    sign_in(server.browser, "viewer")
    page = server.browser.get("/")
    assert "ship_laptop" in page.text
    assert 'action="/case"' not in page.text
    form = {"form_key": form_key(page), "case": "onboard-42:1", "act": "claim", "step": "r:1", "run": "onboard-42"}
    assert {server.browser.post(path, data=form).status_code for path in ("/case", "/check", "/rollback")} == {403}
    assert ok(server.viewer.get(case))["status"] == "open"


@pytest.mark.parametrize("with_tokens", [True, False])
def test_another_site_cannot_act_or_read(sqlite_url, serve, with_tokens):
    server = serve(sqlite_url, with_tokens)
    browser, case = server.browser, shipped_box(server)
    if with_tokens:
        sign_in(browser, "dana")
    form = {"form_key": form_key(browser.get("/")), "case": "onboard-42:1", "act": "claim"}

    for key in ("", "guess", "ünicode"):
        assert browser.post("/case", data={**form, "form_key": key}).status_code == 403
    for headers in ({"Origin": "https://elsewhere.example"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}):
        assert browser.post("/case", data=form, headers=headers).status_code == 403
        assert server.dana.post(f"{case}/claim", headers=headers).status_code == 403
    for host in ("elsewhere.example", "localhost.elsewhere.example", "elsewhere.example@localhost"):
        assert "--allow-host" in ok(browser.get("/", headers={"Host": host}), 421)["detail"]
        assert server.dana.get(case, headers={"Host": host}).status_code == 421
    assert ok(server.viewer.get(case))["status"] == "open"

    assert browser.post("/case", data=form, headers={"Origin": server.address}).status_code == 303
    assert ok(server.viewer.get(case))["claimed_by"] == ("dana" if with_tokens else local_user())
