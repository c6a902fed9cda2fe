"""Going back to a savepoint, and the tree of parts and children: in the API, and in the console without its script."""

import re
from contextlib import ExitStack
from contextvars import Context

import pytest

from rollback_ledger import Ledger, NotRolledBack
from rollback_ledger.server import histories
from tests.server.scenes import hire
from tests.server.test_pages import words
from tests.support.http import PEOPLE, HttpRun, form_key, ok, secret_of, sign_in, tokens_for
from tests.support.notes import Notes
from tests.support.waiting import PATIENCE, until

TOKENS = tokens_for(PEOPLE | {"ours": "operator@notes", "theirs": "operator@facilities"})


@pytest.fixture
def server(sqlite_url, serve):
    return serve(sqlite_url, tokens=TOKENS)


@pytest.fixture
def app():
    return Notes()


@pytest.fixture
def ledger(server, app):
    with Ledger(app.catalog, server.url) as ledger:
        yield ledger


def tree(response):
    """Each row's words, indented by its level."""
    assert response.status_code == 200, response.text
    rows = re.findall(r'<li [^>]*aria-level="(\d+)"[^>]*>(.*?)</li>', response.text, re.DOTALL)
    return ["  " * (int(level) - 1) + " ".join(re.sub(r"<[^>]+>", "", row).split()) for level, row in rows]


def test_the_api_previews_and_rewinds_and_then_goes_further(either_server, app):
    server = either_server

    def planned(to):
        return [(step["child"], step["number"]) for step in ok(server.viewer.get(f"/runs/hire/preview?to={to}"))]

    def go_back(to):
        asked = ok(server.dana.post("/runs/hire/rollback", json={"to": to, "reason": "Not yet."}), 202)["rewinds"][-1]
        assert (asked["savepoint"], asked["cause"]) == (to, "dana asked for it: Not yet.")
        until(lambda: ok(server.viewer.get("/runs/hire"))["rewinds"][-1]["status"] == "rolled_back")

    with Ledger(app.catalog, server.url) as ledger, Ledger(hire(ledger, app, server.url).catalog, server.url):
        assert planned("seated") == [(None, 4)]
        assert planned("ordered") == [(None, 4), ("chair", 1), ("desk", 1)]
        go_back("seated")
        assert app.undone == ["vendor a", "badge"]
        go_back("ordered")
        assert (ok(server.viewer.get("/runs/hire"))["status"], app.notes) == ("completed", ["account", "vendor b"])


def test_a_rewind_that_cannot_be_is_refused_and_records_nothing(server):
    runs = {name: HttpRun(server.agent, name) for name in ("done", "running", "failed")}
    for run in runs.values():
        for name in ("early", "late"):
            ok(run.publish("savepoint.set", name=name))
    ok(runs["done"].publish("rewind.started", to="early"))
    ok(runs["done"].publish("run.completed"))
    runs["failed"].fail()
    sign_in(server.browser, "dana")
    key, before = form_key(server.browser.get("/")), list(server.log.queries.events())

    for run, to, status, message in [
        ("done", "typo", 409, "no savepoint 'typo'. Its savepoints are: 'early'"),
        ("done", "late", 409, "the savepoint 'late' is gone"),
        ("running", "early", 409, "the run is running"),
        ("failed", "early", 409, "the whole run has failed"),
        ("nobody", "early", 404, "no run 'nobody'"),
        ("done", "", 422, ""),
        ("done", "a\nb", 422, "control character"),
    ]:
        assert message in ok(server.dana.post(f"/runs/{run}/rollback", json={"to": to}), status)["detail"]
        assert message in ok(server.dana.get(f"/runs/{run}/preview", params={"to": to}), status)["detail"]
        assert message in words(server.browser.get("/rewind", params={"id": run, "to": to}), status)
        assert message in words(server.browser.post("/rewind", data={"form_key": key, "run": run, "to": to}), status)
    assert "JSON body" in ok(server.dana.post("/runs/done/rollback?to=early"), 422)["detail"]
    assert list(server.log.queries.events()) == before


def test_the_run_page_has_the_tree_and_a_form_goes_back(server, ledger, app):
    other = hire(ledger, app, server.url)
    sign_in(server.browser, "dana")
    page = server.browser.get("/run?id=hire")
    assert tree(page) == [
        "1. write applied",
        "Attempt 1",
        "  Attempt 2 rolled back OutOfStock",
        "    2. write reversed in a rewound part",
        "  3. write applied",
        "Savepoint ordered Go back here…",
        "Child desk completed facilities · 1 applied",
        "  1. write applied",
        "  Child chair completed notes · 1 applied",
        "    1. write applied",
        "Savepoint seated Go back here…",
        "4. write applied",
        "Run metrics not covered independent, so a rollback leaves it alone",
    ]
    assert 'child of <a href="/run?id=hire">' in server.browser.get("/run?id=desk").text

    sign_in(viewer := server.new_browser(), "viewer")
    preview = viewer.get("/rewind?id=hire&to=ordered")
    assert "Child chair : 1. write undo" in words(preview)
    assert "leaves them alone: metrics" in words(preview)
    assert 'action="/rewind"' not in preview.text

    form = {"form_key": form_key(page), "run": "hire", "to": "ordered", "note": "Remote."}
    page = server.browser.post("/rewind", data=form, follow_redirects=True)
    assert "It completed, and a part of it is being rolled back." in words(page)
    assert tree(page)[-1] == "Rewind to ordered rolling back dana asked for it: Remote."
    with Ledger(other.catalog, server.url):
        ledger.wait("hire", PATIENCE)
    rows = tree(server.browser.get("/run?id=hire"))
    assert rows[6].startswith("Child desk rolled back facilities · 1 reversed Its parent, run hire, rolled it back.")
    assert rows[10] == "Savepoint seated gone: a rewind went back past it"
    assert rows[-1] == "Rewind to ordered rolled back dana asked for it: Remote."


def test_a_case_of_a_rewound_part_does_not_say_that_the_run_failed(server, ledger, app):
    with ledger.run("r") as run:
        run.savepoint("here")
        app.announce("sent")
    ok(server.dana.post("/runs/r/rollback", json={"to": "here"}), 202)
    ledger.wait("r", PATIENCE)
    sign_in(server.browser, "dana")
    for path in ("/", "/case?id=r:1"):
        text = words(server.browser.get(path))
        assert "Rewind of the part after savepoint 'here': dana asked for it." in text
        assert "failed" not in text
    assert tree(server.browser.get("/run?id=r"))[1:] == [
        "1. announce needs human Open case: irreversible in a rewound part",
        "Rewind to here needs human dana asked for it.",
    ]


def test_of_another_apps_child_or_parent_only_the_outside_shows(server, ledger, app):
    hire(ledger, app, server.url)
    ours, theirs = (server.client(secret_of(name)) for name in ("ours", "theirs"))
    sign_in(server.browser, "ours")
    answers = [ours.get(f"/runs/hire{path}") for path in ("", "/timeline", "/preview", "/preview?to=ordered")]
    answers += [page := server.browser.get("/run?id=hire"), server.browser.get("/rewind?id=hire&to=ordered")]
    for answer in (*answers, ours.post("/runs/hire/rollback", json={"to": "ordered"})):
        assert ("desk" in answer.text, "their secret" in answer.text, "chair" in answer.text) == (True, False, False)
    assert tree(page)[6:8] == [
        "Child desk completed facilities · its steps cannot be shown",
        "Savepoint seated Go back here…",
    ]
    assert "id=desk" not in page.text

    sign_in(browser := server.new_browser(), "theirs")
    for answer in (theirs.get("/runs/desk"), theirs.get("/runs/desk/timeline"), browser.get("/run?id=desk")):
        assert "hire" in answer.text
        assert not re.search("id=hire|ordered|account|dana|ours", answer.text)


def test_a_large_tree_is_folded_and_paged_and_says_where_a_page_begins(server, ledger, app, monkeypatch):
    with ledger.run("long") as run, ExitStack() as attempts:
        for number in range(60):
            app.write(f"note {number}.")
        with ledger.run("child", parent=run.handle):
            pass
        for _ in range(11):
            attempts.enter_context(run.attempt())
        for number in range(90):
            run.savepoint(f"s{number}")
    monkeypatch.setattr(histories, "_EVENTS_KEPT", 10)
    sign_in(server.browser, "dana")
    first, second = (server.browser.get(f"/run?id=long&rows={page}") for page in (1, 2))
    assert tree(first)[1:4] == ["2. write applied", "56 more steps applied", "59. write applied"]
    assert [row.strip() for row in tree(second)[9:12]] == [
        "Attempt 10 continued",
        "level 11 Attempt 11 continued",
        "level 12 Savepoint s83 Go back here…",
    ]
    link = re.search(r'href="([^"]*)#step-59"', first.text)[1].replace("&amp;", "&")
    assert 'id="step-59"' in server.browser.get(link).text

    until(lambda: "Child child is completed" in server.viewer.get("/runs/long/timeline").text)
    HttpRun(server.agent, "small")
    for run_id in ("long", "small", "child"):
        server.browser.get(f"/run?id={run_id}")
    folded = []
    monkeypatch.setattr(histories, "note_order", lambda orders, change: folded.append(change))
    assert (tree(server.browser.get("/run?id=long")), folded) == (tree(first), [])


def test_the_tree_tells_of_a_child_that_a_failed_attempt_left_standing(server, ledger, app):
    def elsewhere(handle):
        with ledger.run("whose", parent=handle):
            app.write("stands")

    with ledger.run("job") as run:
        early = run.handle
        with pytest.raises(NotRolledBack), run.attempt():
            Context().run(elsewhere, early)
            raise LookupError
    sign_in(server.browser, "dana")
    assert "Left standing: the child run whose joined" in tree(server.browser.get("/run?id=job"))[0]
