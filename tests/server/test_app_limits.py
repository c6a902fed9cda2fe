import re
from pathlib import Path

import pytest

import rollback_processors
from rollback_ledger import Catalog, Ledger
from rollback_ledger.server.masking import mask_model
from tests.support.http import PEOPLE, HttpRun, cloud_event, ok, secret_of, sign_in, tokens_for
from tests.support.scenes import outage
from tests.support.waiting import until

TOKENS = tokens_for(PEOPLE | {"our-worker": "worker@ours", "our-operator": "operator@ours"})


@pytest.fixture
def server(sqlite_url, serve):
    server = serve(sqlite_url, tokens=TOKENS)
    server.ours, server.our_operator = (server.client(secret_of(name)) for name in ("our-worker", "our-operator"))
    sign_in(server.browser, "our-operator")
    return server


def test_a_run_starts_only_in_the_tokens_apps_and_under_a_free_id(direct_url, serve):
    server = serve(direct_url, tokens=TOKENS)
    ours = server.client(secret_of("our-worker"))
    theirs = cloud_event("run.started", "taken", owner="o", app="theirs")
    assert "limited to ours" in ok(ours.post("/events", json=theirs), 403)["detail"]
    ok(server.agent.post("/events", json=theirs))

    used = {"counted": False, "refusal": "the run id is already used", "status": None, "duplicate": False}
    assert ok(ours.post("/events", json={**theirs, "data": {"owner": "o", "app": "ours"}}), 409) == used
    assert ok(ours.post("/events", json=cloud_event("run.failed", "taken", owner="o")), 409)["status"] is None
    assert len(server.log.queries.rows_of("taken")) == 1

    run = HttpRun(ours, "free", "ours").step()
    assert ok(run.publish("run.started", app="ours"), 409) == {**used, "status": "running"}


def test_filters_cursors_and_counts_stay_within_the_apps(server):
    for number in range(3):
        HttpRun(server.agent, f"theirs-{number}", "theirs").step().fail()
    HttpRun(server.ours, "ours-0", "ours").step().fail()
    until(lambda: len(ok(server.viewer.get("/cases"))["items"]) == 4)

    for path in ("/runs", "/cases"):
        assert ok(server.our_operator.get(path, params={"app": "theirs"})) == {"items": [], "next": None}
        assert ok(server.our_operator.get(path, params={"limit": 1}))["next"] is None
    their_cursor = ok(server.viewer.get("/runs", params={"limit": 2}))["next"]
    assert "cursor" in ok(server.our_operator.get("/runs", params={"cursor": their_cursor}), 422)["detail"]
    assert "theirs-" not in server.browser.get("/?app=theirs").text + server.browser.get("/runs?search=-").text
    assert until(lambda: re.search(r'class="count">(\d+)<', server.browser.get("/").text))[1] == "1"


def test_another_apps_step_on_a_shared_resource_has_no_name(server):
    catalog = Catalog("ours")

    @catalog.stateful_external(reverse=lambda step: None, probe=lambda step: True)
    def grant() -> None: ...

    HttpRun(server.ours, "older", "ours").step("grant", "stateful_external", resource="door", turn=1)
    HttpRun(server.agent, "their run: 7", "theirs").step("grant", "stateful_external", resource="door", turn=2)
    with Ledger(catalog, server.url):
        ok(server.our_operator.post("/runs/older/rollback"), 202)
        until(lambda: server.viewer.get("/cases/older:1").is_success)
    assert "Step their run: 7:1 has since used" in server.viewer.get("/cases/older:1").text

    answers = [
        server.our_operator.get(path) for path in ("/cases", "/cases/older:1", "/runs/older", "/runs/older/timeline")
    ]
    answers += [server.browser.get(path) for path in ("/", "/case?id=older:1", "/run?id=older")]
    for response in (*answers, server.our_operator.post("/cases/older:1/claim")):
        assert "A step of another app has since used the same resource" in response.text
        assert "their run" not in response.text


def test_a_resource_shows_only_that_another_app_is_rolling_back_there(server):
    for client, app in ((server.agent, "theirs"), (server.ours, "ours")):
        HttpRun(client, app, app).step("grant", "stateful_external", resource="door").fail()
    listed = ok(server.ours.get("/resource-use?resource=door"))["rolling_back"]
    assert sorted(tuple(step.values()) for step in listed) == [("", 0), ("ours", 1)]


def test_another_apps_outage_is_not_shown(server):
    sign_in(everything := server.new_browser(), "viewer")
    with outage(server.url) as scene:
        until(lambda: "Held through an outage" in everything.get("/overview").text)
        assert "Held through an outage" not in server.browser.get("/overview").text
        scene.end()


def test_every_sentence_of_the_core_that_names_another_step_is_masked():
    root = Path(rollback_processors.__file__).parent
    sources = "".join(path.read_text() for path in [*root.glob("core/resource/*.py"), root / "timeline.py"])
    sentences = re.findall(r'f"([^"]*[Ss]tep) \{[\w.]+\}( [^"]*)"', sources)
    assert len(sentences) >= 10
    for before, after in sentences:
        sentence = f"{before} some run:12{after}"
        assert "some run" not in mask_model(sentence, lambda run_id: False)
        assert mask_model(sentence, lambda run_id: run_id == "some run") == sentence
