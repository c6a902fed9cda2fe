import json

import pytest

from rollback_ledger import EXTERNAL, Catalog, Ledger
from rollback_schemas.envelope import SCHEMA_VERSION
from tests.support.helpdesk import Helpdesk, failing, outcome
from tests.support.http import HttpRun, cloud_event, ok
from tests.support.waiting import until


def test_an_agent_does_a_whole_run_over_http_and_a_worker_undoes_it(either_server):
    server, app = either_server, Helpdesk()
    with Ledger(app.catalog, server.url) as ledger:
        run = HttpRun(server.agent, "onboard-42")
        app.policies.add("LT-1")
        run.step("assign_policy", "stateful_external", args={"device": "LT-1"}, terms={"settle": 0}, conditional=True)
        run.step(next_steps=["Intercept the parcel."])
        assert ok(run.publish("run.completed")) == {
            "counted": True,
            "refusal": None,
            "status": "completed",
            "duplicate": False,
        }
        preview = ok(server.viewer.get("/runs/onboard-42/preview"))
        assert [(step["number"], step["plan"]) for step in preview] == [(2, "case"), (1, "reverse")]
        assert app.policies == {"LT-1"}

        ok(server.dana.post("/runs/onboard-42/rollback", json={"reason": "wrong person"}), 202)
        assert outcome(ledger, run) == ["reversed", "needs_human/irreversible"]
    assert app.policies == set()
    report = ok(server.agent.get("/runs/onboard-42"))
    assert (report["status"], report["failure"]) == ("needs_human", "dana asked for a rollback: wrong person")
    assert "Read reversed" in " ".join(entry["text"] for entry in ok(server.viewer.get("/runs/onboard-42/timeline")))


def test_an_agent_learns_when_its_event_does_not_count(either_server):
    server = either_server
    run = HttpRun(server.agent, "r")
    rival = ok(server.agent.post("/events", json=cloud_event("run.started", "r", owner="other", app="a")), 409)
    assert (rival["counted"], rival["refusal"], rival["status"]) == (False, "the run id is already used", "running")

    ok(server.dana.post("/runs/r/rollback"), 202)
    late = run.publish("step.started", step=1, action="ship", reversibility="true_side_effect", conditional=True)
    assert ok(late, 409)["refusal"] == "dana asked for a rollback."
    assert ok(run.publish("run.completed"), 409)["status"] == "rolled_back"
    assert ok(server.agent.post("/events", json=cloud_event("run.renewed", "nope", owner="o")), 409)["status"] is None


def test_an_event_may_be_sent_twice_but_its_id_not_reused(either_server):
    server = either_server
    run = HttpRun(server.agent, "r")
    intent = {"owner": run.owner, "action": "ship", "reversibility": "true_side_effect"}
    first = cloud_event("step.started", "r", step=1, args={"note": None}, **intent)
    assert not ok(server.agent.post("/events", json=first))["duplicate"]
    assert ok(server.agent.post("/events", json=first))["duplicate"]

    second = {**cloud_event("step.started", "r", step=2, **intent), "id": first["id"]}
    assert "id of its own" in ok(server.agent.post("/events", json=second), 409)["refusal"]
    assert len(ok(server.viewer.get("/runs/r"))["steps"]) == 1


def test_an_outside_poller_lists_its_probes_and_answers_them(either_server):
    server, members, catalog = either_server, set(), Catalog("directory")

    @catalog.stateful_external(reverse=lambda step: members.clear(), probe=EXTERNAL, creates=True, settle=0)
    def add_member(user: str) -> None:
        members.add(user)

    answers = []

    def poll():
        assert ok(server.poller.get("/probes", params={"app": "another"}))["items"] == []
        for command in ok(server.poller.get("/probes", params={"app": "directory"}))["items"]:
            seen = "applied" if command["args"]["user"] in members else "reversed"
            answers.append({"run_id": command["run_id"], "step": command["step"], "command": command["id"]})
            assert (
                "seen: "
                in ok(server.poller.post("/confirmations", json={**answers[-1], "seen": "gone"}), 422)["detail"]
            )
            ok(server.poller.post("/confirmations", json={**answers[-1], "seen": seen}))
        return ok(server.viewer.get("/runs/r"))["status"] == "rolled_back"

    with Ledger(catalog, server.url) as ledger:
        with failing(ledger, "r"):
            add_member("u1")
        until(poll)
    reads = [fact["outcome"] for fact in ok(server.viewer.get("/runs/r"))["steps"][0]["evidence"]]
    assert reads == ["applied", "returned", "reversed", "reversed"]
    stale = cloud_event("confirmation", "r", step=1, command=answers[0]["command"], seen="applied")
    assert "answers no open probe" in ok(server.poller.post("/events", json=stale), 409)["refusal"]


@pytest.mark.parametrize(
    ("result", "prior", "said", "verdict"),
    [
        ("applied", "reversed", {"needs_result": False}, "needs_human/unconfirmed"),
        ("in_doubt", None, {}, "needs_human/unconfirmed"),
        ("in_doubt", None, {"needs_result": False}, "reversed"),
        ("in_doubt", "reversed", {}, "reversed"),
        ("in_doubt", "reversed", {"needs_result": True}, "needs_human/unconfirmed"),
    ],
)
def test_what_a_poller_proves_when_it_never_saw_the_change(server, result, prior, said, verdict):
    members, catalog = set(), Catalog("helpdesk")
    catalog.stateful_external(name="add", reverse=lambda step: members.clear(), probe=EXTERNAL)(lambda: None)
    run = HttpRun(server.agent, "r")
    intent = {"action": "add", "reversibility": "stateful_external", "method": "external", "terms": {"settle": 0}}
    ok(run.publish("step.started", step=1, prior=prior, **intent))
    ok(run.publish("step.finished", step=1, outcome=result))
    run.fail()

    def poll():
        for command in ok(server.poller.get("/probes"))["items"]:
            answer = {"run_id": "r", "step": 1, "command": command["id"], "seen": "applied" if members else "reversed"}
            server.poller.post("/confirmations", json=answer | said)
        return ledger.report("r").status.settled

    with Ledger(catalog, server.url, drain=0) as ledger:
        until(poll)
        assert outcome(ledger, "r") == [verdict]


def test_an_agent_can_see_who_else_is_at_a_resource(server):
    def use():
        return ok(server.agent.get("/resource-use", params={"resource": "device/1"}))

    assert use() == {"next_turn": 1, "rolling_back": [], "reversed": []}
    HttpRun(server.agent, "r").step("assign", "stateful_external", resource="device/1", turn=1).fail()
    assert use() == {"next_turn": 2, "rolling_back": [{"run_id": "r", "step": 1}], "reversed": []}


def test_a_malformed_event_is_refused_by_field_and_leaves_no_trace(server):
    def step(**changes):
        data = {"owner": "o", "step": 1, "action": "a", "reversibility": "file_state", **changes}
        return cloud_event("step.started", "r", **data)

    nested = json.loads("[" * 70 + "]" * 70)
    for event, named in [
        (step(reversibility="file-state"), "data.reversibility: it must be one of file_state, "),
        (step(prior="REVERSED"), "data.prior"),
        (step(method="prob"), "data.method"),
        (step(terms={"setle": 60}), "data.terms.setle: there is no such field"),
        (step(terms={"settle": -1}), "data.terms.settle"),
        (step(step="1"), "data.step"),
        (step(step=10_001), "data.step"),
        (step(action="a\x1b[2J"), "data.action"),
        (step(args={"deep": nested}), "64 levels"),
        (cloud_event("step.finished", "r", owner="o", step=1, outcome="aplied"), "data.outcome"),
        (cloud_event("run.begun", "r"), "type: it must be one of rollback.run.started"),
        ({**step(), "subject": "a\nb"}, "subject"),
        ({**step(), "time": "2026-01-01T00:00:00"}, "time"),
        ({**step(), "schemaversion": SCHEMA_VERSION + 1}, "schemaversion"),
        ([step()], "JSON object"),
    ]:
        assert named in ok(server.agent.post("/events", json=event), 422)["detail"]
    for body in (b"", b"{", b"\xff", b'{"data": NaN}', b'{"id": "\\ud800"}', b"[" * 100_000):
        assert "event" in ok(server.agent.post("/events", content=body), 422)["detail"]

    huge = json.dumps(step(args={"blob": "x" * 300_000})).encode()
    for content in (huge, iter([huge[:200_000], huge[200_000:]])):
        assert "body: the limit is 256 KiB" in ok(server.agent.post("/events", content=content), 413)["detail"]
    assert list(server.log.queries.events()) == []
