"""Who changed a resource, when, and what stands: in the API, and in the console without its script."""

import html
import json
import re

import pytest

from rollback_ledger import Ledger
from tests.server.test_pages import words
from tests.support.helpdesk import failing, outcome
from tests.support.http import PEOPLE, HttpRun, ok, sign_in, tokens_for
from tests.support.systems import Roles
from tests.support.waiting import until


def history(client, name="user", status=200, **query):
    return ok(client.get("/resource", params={"name": name, **query}), status)


def every_step(client, name="user", limit=2):
    ids, query = [], {}
    while True:
        page = history(client, name, limit=limit, **query)
        ids += [step["id"] for step in page["items"]]
        if page["next"] is None:
            return ids
        query = {"cursor": page["next"]}


def test_steps_come_newest_turn_first_whatever_their_stage(either_server):
    server, app = either_server, Roles()
    with Ledger(app.catalog, server.url) as ledger:
        with ledger.run("z"):
            app.set_role("editor")
        with failing(ledger, "bad"):
            app.set_role("admin")
            app.set_role("owner")
        assert outcome(ledger, "bad") == ["reversed", "reversed"]
        with ledger.run("a"):
            app.set_role("guest")
        with failing(ledger, "no-op"):
            app.set_role("guest")
        assert outcome(ledger, "no-op") == ["unchanged"]

    assert every_step(server.viewer) == ["no-op:1", "a:1", "bad:2", "bad:1", "z:1"]
    found = history(server.viewer)
    assert found["standing"]["steps"] == {"applied": 2, "reversed": 2, "unchanged": 1}
    assert (found["standing"]["newest"]["id"], found["standing"]["order_is_unknown"]) == ("a:1", False)
    undone = found["items"][2]
    assert (undone["app"], undone["action"], undone["args"]) == ("roles", "set_role", {"role": "owner"})
    assert undone["cause"] == "Cancelled: the hire was cancelled"
    assert [entry["type"] for entry in undone["events"]] == ["rollback.undo.reported", "rollback.verdict"]
    assert ok(server.viewer.get("/runs/a/comparison"))[0]["resource"] == "user"


def test_only_what_is_undone_is_said_not_to_stand(server):
    def standing(name):
        newest = history(server.viewer, name)["standing"]["newest"]
        return newest and (newest["status"], newest["meaning"])

    for name in ("waived", "compensated", "open"):
        HttpRun(server.agent, name).step(resource=name, turn=1).fail()
    until(lambda: len(ok(server.viewer.get("/cases"))["items"]) == 3)
    ok(server.dana.post("/cases/waived:1/waive", json={"reason": "Cheap."}))
    ok(server.omar.post("/cases/compensated:1/resolve", json={"note": "Sent back."}))
    for name in ("in_doubt", "not_applied", "started"):
        run = HttpRun(server.agent, name)
        ok(run.publish("step.started", step=1, action="add", reversibility="stateful_external", resource=name))
        if name != "started":
            ok(run.publish("step.finished", step=1, outcome=name))

    assert standing("waived") == ("waived", "A person waived it, so its change may still be there.")
    assert "The ledger has not confirmed an undo." in standing("compensated")[1]
    assert standing("open") == ("needs_human", "It cannot be undone, and waits for a person.")
    assert standing("in_doubt") == ("in_doubt", "It may or may not have happened, and is not undone.")
    assert standing("started")[0] == "started"
    assert standing("not_applied") is None
    sign_in(server.browser, "viewer")
    assert "omar closed the case as compensated: Sent back." in words(server.browser.get("/resource?name=compensated"))
    assert "No recorded change stands" in words(server.browser.get("/resource?name=not_applied"))


def test_a_read_that_contradicts_the_record_is_told_with_it(server):
    app = Roles()
    with Ledger(app.catalog, server.url) as ledger:
        with ledger.run("r"):
            app.set_role("editor")
        app.role.write("viewer")
        ok(server.dana.post("/steps/r:1/check"), 202)
        assert "not there" in until(lambda: history(server.viewer)["standing"]["newest"]["mismatch"])


def test_steps_that_took_one_turn_are_all_listed_and_their_order_is_not_claimed(server):
    for run_id in "abc":
        HttpRun(server.agent, run_id).step(resource="user").step(resource="user")
    assert every_step(server.viewer, limit=1) == ["c:2", "c:1", "b:2", "b:1", "a:2", "a:1"]
    assert history(server.viewer)["standing"]["order_is_unknown"]


@pytest.mark.parametrize(
    "name", ["", " a ", "..", "/a/../b?c=d&e#f+g%2F", "Zoë\n日本\x00", "'\"<b>", "é" * 4000], ids=len
)
def test_a_name_can_hold_anything(server, name):
    HttpRun(server.agent, "r").step(resource=name, turn=1).step(resource=f"{name[1:]}x", turn=1)
    assert every_step(server.viewer, name) == ["r:1"]
    sign_in(server.browser, "viewer")
    link = re.search(r'href="(/resource[^"]*)"', server.browser.get("/run?id=r").text)[1]
    assert re.findall(r"Step \d of run r\b", words(server.browser.get(html.unescape(link)))) == ["Step 1 of run r"]


def test_bad_input_is_named(server):
    HttpRun(server.agent, "r").step(resource="user", turn=1).step(resource="other", turn=1)
    assert "No step has used a resource called 'User'" in history(server.viewer, "User", 404)["detail"]
    assert history(server.viewer, "x" * 4001, 422)["detail"].startswith("name: ")
    for cursor in ("junk", "r:2", "r:9"):
        assert history(server.viewer, status=422, cursor=cursor)["detail"].startswith("cursor: ")


def test_a_limited_token_learns_only_that_another_app_has_been_there_since(sqlite_url, serve):
    server = serve(sqlite_url, tokens=tokens_for(PEOPLE | {"ours": "viewer@ours"}))
    ours = server.client("secret-of-ours-for-tests")
    sign_in(server.browser, "ours")

    def step(run_id, turn, resource="user"):
        HttpRun(server.agent, run_id, run_id.split("-")[0]).step(f"{run_id}-action", resource=resource, turn=turn)

    for turn, run_id in enumerate(["ours-1", "theirs-1", "ours-2"], 1):
        step(run_id, turn)
    assert every_step(ours, limit=1) == ["ours-2:1", "ours-1:1"]
    assert history(ours)["standing"]["steps"] == {"applied": 2}
    assert not history(ours)["standing"]["used_since_by_another_app"]

    step("theirs-2", 4)
    page = server.browser.get("/resource?name=user")
    assert "A step of another app has since used the resource." in words(page)
    assert "theirs" not in page.text + json.dumps(history(ours))
    assert history(ours, status=422, cursor="theirs-1:1") == history(ours, status=422, cursor="unused:1")

    before = history(ours, "private", 404), words(server.browser.get("/resource?name=private"), 404)
    step("theirs-3", 1, "private")
    assert (history(ours, "private", 404), words(server.browser.get("/resource?name=private"), 404)) == before
